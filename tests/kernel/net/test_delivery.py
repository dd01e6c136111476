import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from kernel import Bounded, Latest, Newest, SingleSlot, SwapOne
from kernel.errors import SettingsError
from kernel.net import Barrier, Buffer, Filter, Function, Initial, Map, Network, Pass
from tests.kernel.net.running import chain, count_tasks, drive, worker


def countdown():
    network = Network()
    head, down = network.add(Pass()), network.add(Map(lambda n: n - 1))
    network.wire(network.input, head, network.add(Filter(lambda n: n != 0)), down, head)
    network.wire(head, network.output)
    return network


async def test_a_chain_of_ten_thousand_fused_stages_runs():
    assert await chain(*[Map(lambda n: n + 1)] * 10_000).call(0) == [10_000]


async def test_a_chain_of_workers_may_be_longer_than_the_stack_is_deep():
    async def step(n):
        return n + 1

    assert await chain(*[Function(step)] * 2000).call(0) == [2000]


async def test_a_cycle_of_fused_stages_goes_round_more_often_than_the_stack_is_deep():
    assert await countdown().call(2000) == list(range(2000, -1, -1))


async def test_an_endless_cycle_of_fused_stages_can_be_cancelled():
    network = Network()
    loop = network.add(Map(lambda n: n + 1))
    network.wire(network.input, loop, loop)
    network.wire(loop, network.add(Filter(lambda n: n == 500)), network.output)
    async with network.open() as run:
        assert await run.exchange(0) == 500
    assert count_tasks() == 1


async def test_a_cycle_takes_one_input_at_a_time_unless_they_may_overlap(autojump_clock):
    network = Network()
    step = network.add(worker(1, lambda n: n - 1))
    network.wire(network.input, step, network.add(Filter(lambda n: n % 10)), step)
    network.wire(step, network.output)
    assert (await drive(network, [12, 22])).outputs == [11, 10, 21, 20]
    assert (await drive(network, [12, 22], overlap=True)).outputs == [11, 21, 10, 20]


async def test_a_wire_stated_twice_is_one_wire():
    network = chain()
    network.wire(network.input, network.output)
    assert await network.call(1) == [1]


async def test_a_network_that_grows_after_a_run_is_planned_again():
    network = chain()
    assert await network.call(1) == [1]
    network.wire(network.input, network.add(Map(str)), network.output)
    assert await network.call(1) == [1, "1"]


def test_a_wire_to_a_foreign_node_or_an_unknown_port_is_refused():
    network = Network()
    with pytest.raises(ValueError, match="another network"):
        network.wire(network.input, Network().output)
    with pytest.raises(ValueError, match="no port 'in2'; its inputs are in0, in1"):
        network.wire(network.input, network.add(Barrier())["in2"])


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4), st.integers(1, 3))
def test_two_workers_fed_by_one_copy_see_the_same_order(delays, bound):
    network, first, second = Network(), [], []
    copy = network.add(Pass())
    for tag, delay in zip("ab", delays, strict=False):
        network.wire(network.input, network.add(worker(delay, lambda n, t=tag: (t, n))), copy)
    network.wire(copy, network.add(worker(delays[2], seen=first)))
    network.wire(
        copy, network.add(Buffer(Bounded(bound))), network.add(worker(delays[3], seen=second))
    )
    result = trio.run(drive, network, range(5), clock=MockClock(autojump_threshold=0))
    assert result.error is None
    assert first == second
    assert sorted(first, key=lambda pair: pair[0]) == [(t, n) for t in "ab" for n in range(5)]


async def test_a_value_held_back_by_one_full_queue_reaches_no_destination(autojump_clock):
    network = chain()
    network.wire(network.input, network.add(Buffer(SingleSlot())), network.add(worker(10)))
    assert (await drive(network, range(4))).times == [0, 0, 10, 20]


async def test_a_delivery_that_finds_one_free_place_commits_whole(autojump_clock):
    network = Network()
    buffer = network.add(Buffer(Bounded(1)))
    for tag in "abc":
        network.wire(network.input, network.add(Map(lambda n, t=tag: f"{t}{n}")), buffer)
    network.wire(buffer, network.add(worker(1)), network.output)
    result = await drive(network, [0, 1])
    assert (result.outputs, result.error) == (["a0", "b0", "c0", "a1", "b1", "c1"], None)


async def test_a_fast_branch_does_not_wait_for_a_slow_one(autojump_clock):
    network = chain(worker(1), worker(1), worker(1))
    network.wire(network.input, network.add(worker(100, str)), network.output)
    result = await drive(network, [0, 1])
    assert (result.outputs, result.times) == ([0, 1, "0", "1"], [3, 4, 100, 200])


async def test_a_barrier_after_unequal_branches_makes_one_pair_for_each_input(autojump_clock):
    network = Network()
    join = network.add(Barrier())
    network.wire(network.input, join["in0"])
    network.wire(network.input, network.add(worker(1)), network.add(worker(2, str)), join["in1"])
    network.wire(join, network.output)
    assert (await drive(network, range(200))).outputs == [[n, str(n)] for n in range(200)]


async def test_an_initial_value_seeds_a_running_total():
    network = Network()
    join, total = network.add(Barrier()), network.add(Map(sum))
    network.wire(network.input, join, total, network.output)
    network.wire(total, network.add(Initial(100)), join["in1"])
    result = await drive(network, [1, 2, 3])
    assert (result.outputs, result.error) == ([101, 103, 106], None)


async def test_a_latest_side_offers_the_value_of_the_same_delivery():
    network = Network()
    join, even = network.add(Barrier()), network.add(Filter(lambda n: n % 2 == 0))
    network.wire(network.input, join, network.output)
    network.wire(network.input, even, network.add(Buffer(Latest(0))), join["in1"])
    result = await drive(network, [1, 2, 3])
    assert (result.outputs, result.error) == ([[1, 0], [2, 2], [3, 2]], None)


async def test_a_latest_buffer_before_a_worker_is_refused():
    with pytest.raises(SettingsError, match="must lead to a barrier"):
        await chain(Buffer(Latest(0)), worker()).call(1)


@pytest.mark.parametrize(("policy", "kept"), [(Newest(2), [0, 3, 4]), (SwapOne(), [0, 4])])
async def test_a_lossy_buffer_drops_the_oldest(policy, kept, autojump_clock):
    result = await drive(chain(worker(1), Buffer(policy), worker(100)), range(5))
    assert (result.outputs, result.error) == (kept, None)


def test_a_new_node_never_takes_the_path_of_another():
    network = Network()
    nodes = [network.add(Map(str), name) for name in ("a#4", "a", "a")]
    assert len({node.path for node in nodes}) == 3
