"""Barriers keep the values of one input together, unless they are asked not to."""

import gc
import logging
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel import Bounded, Latest, Linear, Newest, SingleSlot
from kernel.errors import Stuck
from kernel.net import Barrier, Buffer, Each, Filter, Initial, Map, Network, Pass, Race, Try
from kernel.net._context import Origin
from kernel.sim import simulate

from .running import chain, drive, worker


def joined(*sides, **kind):
    """Each side is a list of chains, which merge."""
    network = Network()
    barrier = network.add(Barrier(len(sides), **kind))
    for place, chains in enumerate(sides):
        for stages in chains:
            network.wire(network.input, *map(network.add, stages), barrier[f"in{place}"])
    network.wire(barrier, network.output)
    return network


def overtaking(**kind):
    slow, fast = [Filter(lambda n: n == 1), worker(5, str)], [Filter(lambda n: n > 1), Map(str)]
    return joined([[Pass()]], [slow, fast], **kind)


def only(test, *before, **kind):
    return joined([[*before, Pass()]], [[Filter(test)]], **kind)


@pytest.mark.parametrize("matched", [False, True])
async def test_values_that_overtake_each_other_stay_with_their_input(matched, autojump_clock):
    result = await drive(overtaking(matched=matched), [1, 2, 3])
    assert (result.outputs, result.times) == ([[2, "2"], [3, "3"], [1, "1"]], [0, 0, 5])
    assert result.error is None


async def test_arrival_pairs_across_inputs_in_silence(autojump_clock, caplog):
    result = await drive(overtaking(arrival=True), [1, 2, 3])
    assert (result.outputs, caplog.messages) == ([[1, "2"], [2, "3"], [3, "1"]], [])


def test_a_barrier_is_of_one_kind():
    with pytest.raises(ValueError, match="both"):
        Barrier(matched=True, arrival=True)


async def test_try_catches_a_value_with_no_partner():
    network = Network()
    node = network.add(Try(only(lambda n: n == 1)))
    network.wire(network.input, node, network.output)
    network.wire(node["failed"], network.add(Map(lambda f: f["message"][:5])), network.output)
    result = await drive(network, range(3))
    assert (result.outputs, result.error) == (["stuck", [1, 1], "stuck"], None)


@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: chain(Race((n,)))])
async def test_values_with_no_partner_are_counted_as_stuck_and_the_rest_go_on(wrap):
    result = await drive(wrap(only(lambda n: n % 100 == 0)), range(300))
    assert result.outputs == [[0, 0], [100, 100], [200, 200]]
    stuck, remedy = str(result.error).splitlines()
    assert stuck == "stuck: barrier holds 297 unpaired values at in0, starting with 1 from line 2"
    assert "barrier(matched)" in remedy
    assert "barrier(arrival)" in remedy


async def test_several_stuck_values_of_one_input_do_not_fill_a_buffer():
    ways = [[worker(), Buffer(SingleSlot())] for _ in range(3)]
    result = await drive(joined(ways, [[Filter(bool)]]), [0, 1])
    assert result.outputs == [[1, 1]]
    assert "5 unpaired values" in str(result.error)


async def test_a_value_is_stuck_although_its_input_has_another_that_may_stay():
    network = only(lambda n: False)
    delay = network.add(Barrier(arrival=True))
    network.wire(network.input, delay["in0"])
    network.wire(network.input, network.add(Initial(0)), delay["in1"])
    assert "from line 1" in str((await drive(network, [7])).error)


async def test_a_step_that_leaves_a_value_with_no_partner_is_stuck():
    async with only(bool).open_agent() as agent:
        state, _ = await agent.step(None, 1)
        with pytest.raises(Stuck, match="with 0 from line 2"):
            await agent.step(state, 0)
        assert (await agent.step(state, 3))[1] == [[3, 3]]


@pytest.mark.parametrize("after", [[], [Map(int)], [worker(1)], [Pass(), worker(3), Filter(float)]])
async def test_a_seeded_side_is_one_input_behind(after, autojump_clock):
    result = await drive(joined([[worker(2)]], [[Initial(9), *after]]), [1, 2, 3])
    assert result.outputs == [[1, 9], [2, 1], [3, 2]]


async def test_a_seed_reaches_a_side_through_a_barrier_that_it_fires(autojump_clock):
    network = Network()
    seed, inner, outer = map(network.add, [Initial(0), Barrier(), Barrier()])
    network.wire(network.input, seed, inner["in0"])
    network.wire(seed, network.add(worker(1)), inner["in1"])
    network.wire(network.input, outer["in0"])
    network.wire(inner, outer["in1"])
    network.wire(outer, network.output)
    assert (await drive(network, [1, 2])).outputs == [[1, [0, 0]], [2, [1, 1]]]


async def test_a_seed_before_the_fork_is_only_one_more_input(autojump_clock):
    network = Network()
    seed, barrier = network.add(Initial(1)), network.add(Barrier())
    network.wire(network.input, seed, barrier, network.output)
    network.wire(seed, *map(network.add, [Filter(lambda n: n == 1), worker(5)]), barrier["in1"])
    network.wire(seed, network.add(Filter(lambda n: n > 1)), barrier["in1"])
    result = await drive(network, [2, 3])
    assert (result.outputs, result.error) == ([[2, 2], [3, 3], [1, 1]], None)


@pytest.mark.parametrize(
    ("middle", "values"), [(Initial(0), [0, 1, 2]), (Buffer(Latest(0)), [2, 3, 3])]
)
async def test_the_sides_beside_a_seeded_one_stay_on_one_input(middle, values, autojump_clock):
    slow, fast = [Filter(lambda n: n == 1), worker(5, str)], [Filter(lambda n: n > 1), Map(str)]
    result = await drive(joined([[Pass()]], [[middle]], [slow, fast]), [1, 2, 3])
    assert result.outputs == [[n, m, str(n)] for n, m in zip([2, 3, 1], values, strict=True)]
    assert result.error is None


async def test_a_latest_side_is_exempt_and_leaves_the_pair_with_its_own_input(autojump_clock):
    network = Network()
    inner, outer = (network.add(Barrier(2, matched=True)) for _ in range(2))
    network.wire(network.input, network.add(worker(1)), inner["in0"])
    network.wire(network.input, network.add(Buffer(Latest(0))), inner["in1"])
    network.wire(inner, outer["in0"])
    network.wire(network.input, outer["in1"])
    network.wire(outer, network.output)
    assert (await drive(network, [1, 2])).outputs == [[[1, 2], 1], [[2, 2], 2]]


SIDE = st.lists(
    st.tuples(st.sets(st.integers(0, 4)), st.lists(st.integers(0, 3), min_size=5, max_size=5)),
    min_size=1,
    max_size=2,
)


@settings(max_examples=30)
@given(st.lists(SIDE, min_size=2, max_size=3), st.sampled_from([3, 90]), st.integers(0, 99))
def test_every_pair_is_of_one_input_and_every_other_value_is_counted(sides, count, seed):
    def stages(passes, delays):
        return [Filter(lambda n: n % 5 in passes), worker(lambda n: delays[n % 5])]

    network = joined(*([stages(*way) for way in side] for side in sides), matched=True)
    arrivals = [[sum(n % 5 in way[0] for way in side) for side in sides] for n in range(count)]
    records = []
    logging.getLogger("plumb").addFilter(records.append)
    try:
        result = simulate(lambda: drive(network, range(count)), seed)
    finally:
        logging.getLogger("plumb").removeFilter(records.append)
    expected = +Counter({(n,) * len(sides): min(each) for n, each in enumerate(arrivals)})
    assert (Counter(map(tuple, result.outputs)), result.error) == (expected, None)
    dropped = sum(map(sum, arrivals)) - expected.total() * len(sides)
    said = [record.getMessage() for record in records]
    assert said == [f"barrier dropped values that had no partner: {dropped}"] * bool(dropped)


@pytest.mark.parametrize("policy", [Linear(), Bounded(2), SingleSlot(), Newest(1)], ids=repr)
async def test_a_buffer_neither_blocks_nor_loses_the_values_of_other_inputs(policy, autojump_clock):
    network = joined(
        [[Buffer(policy)]], [[worker(1), Filter(lambda n: n % 100 == 99)]], matched=True
    )
    result = await drive(network, range(300))
    assert (result.outputs, result.error) == ([[99, 99], [199, 199], [299, 299]], None)


@pytest.mark.parametrize("matched", [False, True])
async def test_values_with_no_partner_do_not_pile_up(matched):
    async with joined([[Pass()]], [[Filter(lambda n: False)]], matched=matched).open() as run:
        for start in range(0, 5000, 100):
            await run.inlet.send_batch(range(start, start + 100))
        gc.collect()
        assert sum(type(thing) is Origin for thing in gc.get_objects()) < 300


async def test_a_value_waits_through_many_sweeps_for_a_slow_partner(autojump_clock):
    slow = [Filter(lambda n: n == 0), worker(1), worker(1000)]
    assert (await drive(joined([[Pass()]], [slow]), range(500))).outputs == [[0, 0]]


async def test_a_private_instance_drops_what_is_unpaired_when_it_is_quiet(caplog):
    inner = joined([[Pass()]], [[Filter(lambda n: n > 5)]], matched=True)
    result = await drive(chain(Each(inner)), [[1, 9], [7, 2]])
    assert (result.outputs, result.error) == ([[[9, 9]], [[7, 7]]], None)
    assert caplog.messages == ["barrier dropped values that had no partner: 2"]


async def test_two_futures_of_one_saved_state_do_not_disturb_each_other():
    pairs = joined([[Filter(lambda n: n > 0)]], [[Filter(lambda n: n < 0)]], arrival=True)
    async with pairs.open_agent() as agent:
        start, _ = await agent.step(None, 1)
        futures = [(await agent.step(start, n))[0] for n in (2, 3)]
        for state, n in zip(futures, (2, 3), strict=True):
            assert (await agent.run(state, [-1, -2]))[1] == [[1, -1], [n, -2]]
