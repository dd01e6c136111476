"""Barriers keep the values of one input together, or say that they did not."""

import gc
import logging
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel import Bounded, Latest, Linear, Newest, SingleSlot
from kernel.net import Barrier, Buffer, Each, Filter, Initial, Map, Network, Pass, Try
from kernel.net._host import Origin
from kernel.sim import simulate

from .running import chain, drive, worker


def joined(*sides, matched=True):
    """Each side is a list of chains, which merge."""
    network = Network()
    barrier = network.add(Barrier(len(sides), matched=matched))
    for place, chains in enumerate(sides):
        for stages in chains:
            network.wire(network.input, *map(network.add, stages), barrier[f"in{place}"])
    network.wire(barrier, network.output)
    return network


def overtaking(**options):
    slow, fast = [Filter(lambda n: n == 1), worker(5, str)], [Filter(lambda n: n > 1), Map(str)]
    return joined([[Pass()]], [slow, fast], **options)


async def test_a_matched_barrier_pairs_values_that_overtake_each_other(autojump_clock, caplog):
    result = await drive(overtaking(), [1, 2, 3])
    assert (result.outputs, result.times) == ([[2, "2"], [3, "3"], [1, "1"]], [0, 0, 5])
    assert (result.error, caplog.messages) == (None, [])


async def test_a_plain_barrier_warns_once_and_names_both_lines(autojump_clock, caplog):
    result = await drive(overtaking(matched=False), [1, 2, 3])
    assert result.outputs == [[1, "2"], [2, "3"], [3, "1"]]
    (message,) = caplog.messages
    assert "different inputs, from line 1 and line 2" in message


@pytest.mark.parametrize("side", [[Initial(0)], [Initial(0), worker(1)], [Buffer(Latest(0))]])
async def test_a_seeded_or_latest_side_crosses_in_silence(side, autojump_clock, caplog):
    result = await drive(joined([[worker(2)]], [side], matched=False), [1, 2, 3])
    assert [first for first, _ in result.outputs] == [1, 2, 3]
    assert caplog.messages == []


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

    network = joined(*([stages(*way) for way in side] for side in sides))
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
    network = joined([[Buffer(policy)]], [[worker(1), Filter(lambda n: n % 100 == 99)]])
    result = await drive(network, range(300))
    assert (result.outputs, result.error) == ([[99, 99], [199, 199], [299, 299]], None)


async def test_values_with_no_partner_do_not_pile_up():
    async with joined([[Pass()]], [[Filter(lambda n: False)]]).open() as run:
        for start in range(0, 5000, 100):
            await run.inlet.send_batch(range(start, start + 100))
        gc.collect()
        assert sum(type(thing) is Origin for thing in gc.get_objects()) < 300


async def test_a_value_waits_through_many_sweeps_for_a_slow_partner(autojump_clock):
    slow = [Filter(lambda n: n == 0), worker(1), worker(1000)]
    assert (await drive(joined([[Pass()]], [slow]), range(500))).outputs == [[0, 0]]


async def test_a_private_instance_drops_what_is_unpaired_when_it_is_quiet(caplog):
    inner = joined([[Pass()]], [[Filter(lambda n: n > 5)]])
    result = await drive(chain(Each(inner)), [[1, 9], [7, 2]])
    assert (result.outputs, result.error) == ([[[9, 9]], [[7, 7]]], None)
    assert caplog.messages == ["barrier dropped values that had no partner: 2"]


async def test_a_plain_barrier_in_a_private_instance_warns_with_the_runs_lines(caplog):
    inner = joined([[Filter(lambda n: n > 0)]], [[Filter(lambda n: n < 0)]], matched=False)
    assert (await drive(chain(Try(inner)), [0, 1, -1])).outputs == [[1, -1]]
    assert "from line 2 and line 3" in caplog.text


async def test_two_futures_of_one_saved_state_do_not_disturb_each_other():
    pairs = joined([[Filter(lambda n: n > 0)]], [[Filter(lambda n: n < 0)]], matched=False)
    async with pairs.open_agent() as agent:
        start, _ = await agent.step(None, 1)
        futures = [(await agent.step(start, n))[0] for n in (2, 3)]
        for state, n in zip(futures, (2, 3), strict=True):
            assert (await agent.run(state, [-1, -2]))[1] == [[1, -1], [n, -2]]
