import math

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import Bounded, Linear, SingleSlot, atomically, atomically_nowait, open_channel
from kernel.sim import ScheduleFailure, explore, outcomes
from tests.kernel.poles.calls import settled, start
from tests.kernel.poles.cancelling import run

CLOSED = trio.ClosedResourceError
commands = st.tuples(
    st.sampled_from(["use", "use", "use", "clone", "clone", "close"]),
    st.sampled_from([0, 1]),
    st.integers(0, 3),
)


@given(st.sampled_from([1, 2, math.inf]), st.lists(commands, min_size=8, max_size=30))
def test_clones_behave_as_those_of_a_trio_channel(capacity, script):
    async def play(inlet, outlet):
        ends, results = ([inlet], [outlet]), {}

        async def record(n, call, *args):
            try:
                results[n] = await call(*args)
            except (CLOSED, trio.BrokenResourceError, trio.EndOfChannel) as error:
                results[n] = type(error)

        async def clone(handles, handle):
            handles.append(handle.clone())

        history = []
        async with trio.open_nursery() as nursery:
            for n, (verb, side, which) in enumerate(script):
                handle = ends[side][which % len(ends[side])]
                if verb == "use":
                    nursery.start_soon(record, n, *([handle.receive] if side else [handle.send, n]))
                elif verb == "clone":
                    await record(n, clone, ends[side], handle)
                else:
                    await handle.aclose()
                await settled()
                history.append(dict(results))
            nursery.cancel_scope.cancel()
        return history

    ours = open_channel(Linear() if capacity == math.inf else Bounded(capacity))
    assert run(play, ours.inlet, ours.outlet) == run(play, *trio.open_memory_channel(capacity))


async def test_tasks_that_blocked_before_the_first_clone_learn_that_their_handle_closed(nursery):
    empty, full = open_channel(), open_channel(SingleSlot())
    await full.inlet.send(0)
    readers = [await start(nursery, empty.outlet.read) for _ in range(3)]
    writers = [await start(nursery, full.inlet.write, 1) for _ in range(3)]
    outlet, inlet = empty.outlet.clone(), full.inlet.clone()
    others = await start(nursery, outlet.read), await start(nursery, inlet.write, 2)
    await empty.outlet.aclose()
    await full.inlet.aclose()
    assert await settled(*readers, *writers, *others) == [CLOSED] * 6 + ["blocked"] * 2
    await empty.inlet.send("x")
    assert [await full.outlet.receive() for _ in range(2)] == [0, 2]
    assert await settled(*others) == ["x", None]


async def test_a_clone_made_while_a_message_is_on_its_way_misses_no_blocked_reader(nursery):
    channel = open_channel()
    readers = [await start(nursery, channel.outlet.read) for _ in range(3)]
    channel.inlet.send_nowait("x")
    channel.outlet.clone()
    await settled()
    await channel.outlet.aclose()
    assert await settled(*readers) == ["x", CLOSED, CLOSED]


async def test_one_message_wakes_one_of_the_tasks_that_wait_on_clones(nursery):
    empty, full = open_channel(), open_channel(SingleSlot())
    await full.inlet.send(0)
    readers = [await start(nursery, empty.outlet.clone().read) for _ in range(5)]
    writers = [await start(nursery, full.inlet.clone().write, n) for n in range(5)]
    for n in range(2):
        await empty.inlet.send(n)
        await full.outlet.receive()
        await settled()
    assert [call.attempts for call in readers + writers] == [2, 2, 1, 1, 1] * 2


@pytest.mark.parametrize("verb", ["read", "peek", "size", "drain"])
async def test_a_closed_clone_refuses_use_and_takes_nothing(verb):
    channel = open_channel()
    await channel.inlet.send(1)
    async with channel.outlet.clone() as clone:
        assert await atomically(clone.is_closed) is False
    with pytest.raises(CLOSED, match="outlet is closed"):
        await atomically(getattr(clone, verb))
    assert [await atomically(end.is_closed) for end in (clone, channel.outlet)] == [True, False]
    assert await channel.outlet.receive() == 1


def test_closing_a_clone_is_undone_with_its_transaction():
    channel = open_channel()
    clone = channel.inlet.clone()
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(lambda tx: clone.close(tx) or channel.inlet.close(tx) or tx.retry())
    atomically_nowait(channel.inlet.close)
    clone.send_nowait(1)
    assert channel.statistics().closed is False
    atomically_nowait(clone.close)
    assert channel.statistics().closed is True


@pytest.mark.parametrize("end", ["inlet", "outlet"])
async def test_is_closed_wakes_at_both_ends(end, nursery):
    channel = open_channel()
    await channel.inlet.send(1)
    calls = [
        await start(nursery, lambda tx, end: tx.check(end.is_closed(tx)), end)
        for end in (channel.inlet, channel.outlet)
    ]
    assert await settled(*calls) == ["blocked", "blocked"]
    await getattr(channel, end).aclose()
    assert await settled(*calls) == [None, None]


def test_the_stream_ends_after_its_last_producer_in_every_schedule():
    async def produce(inlet, value):
        async with inlet:
            await inlet.send(value)

    async def main():
        channel = open_channel()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(produce, channel.inlet.clone(), "a")
            nursery.start_soon(produce, channel.inlet, "b")
            return "".join([value async for value in channel.outlet])

    assert outcomes(main) == {"ab", "ba"}


@pytest.mark.parametrize("end", ["inlet", "outlet"])
def test_a_clone_inside_a_transaction_is_told_to_come_before_it(end):
    handle = getattr(open_channel(), end)
    with pytest.raises(RuntimeError, match=r"`clone\(\)` .* call it before the transaction"):
        atomically_nowait(lambda tx: handle.clone())


def test_a_simulated_trace_shows_a_cloned_inlet_as_not_writable():
    async def main():
        inlet = open_channel(SingleSlot(), name="jobs").inlet.clone()
        await inlet.send(1)
        await inlet.send(2)

    with pytest.raises(ScheduleFailure) as failure:
        explore(main)
    assert "jobs.writable=False" in failure.value.trace
