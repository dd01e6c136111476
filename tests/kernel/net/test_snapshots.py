"""A private instance's backlog is shared between its snapshots, and none can change another."""

from kernel.net import Barrier, Filter, Network


async def test_two_steps_from_one_state_each_keep_their_own_backlog():
    network = Network()
    barrier = network.add(Barrier(arrival=True))
    network.wire(network.input, network.add(Filter(lambda n: n > 0)), barrier["in0"])
    network.wire(network.input, network.add(Filter(lambda n: n < 0)), barrier["in1"])
    network.wire(barrier, network.output)
    async with network.open_agent() as agent:
        shared, _ = await agent.run(None, [1, 2])
        left, _ = await agent.step(shared, 3)
        right, _ = await agent.step(shared, 4)
        assert left.queues[0].contents[0][0] is shared.queues[0].contents[0][0]  # not copied
        assert (await agent.run(left, [-1] * 3))[1] == [[1, -1], [2, -1], [3, -1]]
        assert (await agent.run(right, [-1] * 3))[1] == [[1, -1], [2, -1], [4, -1]]
