import itertools
import weakref

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from kernel import SingleSlot
from kernel.errors import Stuck
from kernel.net import Barrier, Buffer, Filter, Map, Network, Pass
from tests.kernel.net.running import chain, drive, worker


def pairing(*left, right):
    network = Network()
    join = network.add(Barrier(arrival=True), "pair", where="a.plumb:4")
    network.wire(network.input, *map(network.add, left), join, network.output)
    network.wire(network.input, network.add(Filter(right)), join["in1"])
    return network


async def test_a_run_ends_the_moment_its_last_call_does(autojump_clock):
    result = await drive(chain(worker(86_400), Filter(bool)), [1, 0])
    assert (result.outputs, result.error, trio.current_time()) == ([1], None, 2 * 86_400)


async def test_a_run_with_no_input_ends():
    result = await drive(chain(worker()), [])
    assert (result.outputs, result.error) == ([], None)


async def test_a_quiet_run_waits_while_its_inlet_is_open(autojump_clock):
    async with chain(worker(1)).open() as run:
        assert await run.exchange(1) == 1
        with trio.move_on_after(1e6) as scope:
            await run.outlet.receive()
        assert scope.cancelled_caught
        await run.inlet.aclose()
        with pytest.raises(trio.EndOfChannel):
            await run.outlet.receive()
        with pytest.raises(trio.ClosedResourceError):
            await run.inlet.send(2)


async def test_unpaired_values_are_reported_after_the_outputs():
    result = await drive(pairing(right=lambda n: n == 0), range(3))
    assert result.outputs == [[0, 0]]
    assert isinstance(result.error, Stuck)
    assert "stuck: barrier pair (a.plumb:4) holds 2 unpaired values" in str(result.error)


async def test_a_crowded_barrier_lets_in_the_input_that_it_waits_for():
    result = await drive(pairing(Filter(lambda n: n < 500), right=lambda n: n >= 500), range(1000))
    assert (result.outputs, result.error) == ([[n, n + 500] for n in range(500)], None)


async def test_a_worker_that_can_never_deliver_is_stuck():
    result = await drive(pairing(worker(), Buffer(SingleSlot()), right=lambda n: False), range(3))
    assert isinstance(result.error, Stuck)
    assert "function waits for room in a full buffer, with 2 values" in str(result.error)


async def test_an_input_that_can_never_be_delivered_is_stuck():
    result = await drive(pairing(Buffer(SingleSlot()), right=lambda n: False), range(3))
    assert isinstance(result.error, Stuck)
    assert "the input waits for room" in str(result.error)


@pytest.mark.parametrize(
    "stages", [[Map(str)], [worker()], [worker(), worker(1e9)]], ids=["fused", "worker", "slow"]
)
async def test_input_stops_when_nothing_drains_the_network(stages):
    sent = 0

    async def feed():
        nonlocal sent
        for sent in range(10_000):
            await run.inlet.send(sent)

    async with chain(*stages).open() as run, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    assert 1 < sent < 1000


async def test_a_slow_consumer_slows_an_endless_loop_and_loses_nothing():
    network, made = Network(), itertools.count()
    loop = network.add(worker(0, lambda n: next(made)))
    network.wire(network.input, loop, loop, network.output)
    async with network.open() as run:
        await run.inlet.send(0)
        await wait_all_tasks_blocked()
        first = await run.outlet.receive_batch()
        assert first == list(range(len(first)))
        assert len(first) < 1000
        assert await run.outlet.receive() == len(first)


async def test_a_run_keeps_no_value_that_has_left_it():
    class Value:
        pass

    alive = weakref.WeakSet()
    async with chain(Pass(), worker(), Barrier(1), worker()).open() as run:
        for _ in range(200):
            alive.update(await run.exchange(Value()))
        assert len(alive) < 5
