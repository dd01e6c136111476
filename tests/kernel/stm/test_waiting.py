import math

import pytest
import trio
from trio.testing import assert_checkpoints, assert_no_checkpoints

from kernel import Bounded, SingleSlot, TVar, after, atomically, atomically_nowait, open_channel


def take(tokens, n=1):
    def body(tx):
        tx.check(tokens.get(tx) >= n)
        tokens.modify(tx, lambda left: left - n)
        return "served"

    return body


async def test_waiters_are_served_oldest_first(start, settle):
    channel = open_channel()
    calls = [await start(channel.outlet.read) for _ in range(20)]
    for n in range(20):
        await channel.inlet.send(n)
    assert await settle(*calls) == list(range(20))


async def test_blocked_writers_are_served_oldest_first(start):
    channel = open_channel(Bounded(2))
    for n in range(20):
        await start(lambda tx, n=n: channel.inlet.write(tx, n))
    assert [await channel.outlet.receive() for _ in range(20)] == list(range(20))


async def test_not_even_a_call_that_never_waits_overtakes_a_waiter(start, settle):
    channel = open_channel()
    calls = [await start(channel.outlet.read) for _ in range(3)]
    channel.inlet.send_nowait(1)
    with pytest.raises(trio.WouldBlock):
        channel.outlet.receive_nowait()
    assert await settle(*calls) == [1, "blocked", "blocked"]
    assert [call.attempts for call in calls] == [2, 1, 1]


async def test_a_waiter_that_cannot_go_on_lets_the_next_by_and_keeps_its_place(start, settle):
    tokens = TVar(0)
    calls = [await start(take(tokens, n)) for n in (2, 1, 2)]
    await atomically(tokens.set, 1)
    assert await settle(*calls) == ["blocked", "served", "blocked"]
    await atomically(tokens.set, 2)
    assert await settle(*calls) == ["served", "served", "blocked"]


async def test_a_busy_variable_does_not_starve_a_waiter_behind_many_that_cannot_go_on(start):
    counter = TVar(0)
    for _ in range(30):
        await start(lambda tx: tx.check(counter.get(tx) < 0))
    last = await start(lambda tx: tx.check(counter.get(tx) > 0))
    for n in range(1, 60):
        await atomically(counter.set, n)
    assert last.outcome is None


@pytest.mark.parametrize("cancel_first", [True, False])
async def test_of_a_commit_and_a_cancellation_in_one_turn_the_first_counts(
    cancel_first, start, settle
):
    channel = open_channel()
    calls = [await start(channel.outlet.read) for _ in range(3)]
    if cancel_first:
        calls[0].scope.cancel()
    channel.inlet.send_nowait(1)
    calls[0].scope.cancel()
    expected = ["cancelled", 1, "blocked"] if cancel_first else [1, "blocked", "blocked"]
    assert await settle(*calls) == expected


async def test_a_cancelled_waiter_does_not_let_a_younger_one_past_an_older(start, settle):
    channel = open_channel()
    calls = [await start(channel.outlet.read) for _ in range(3)]
    channel.inlet.send_nowait(1)
    calls[1].scope.cancel()
    assert await settle(*calls) == [1, "cancelled", "blocked"]
    assert calls[2].attempts == 1


async def test_a_waiter_that_is_woken_and_raises_passes_the_value_on(start, settle):
    channel = open_channel()
    calls = await start(lambda tx: 1 / channel.outlet.read(tx)), await start(channel.outlet.read)
    channel.inlet.send_nowait(0)
    assert await settle(*calls) == [ZeroDivisionError, 0]


async def test_a_select_passes_on_the_wake_up_of_the_branch_that_it_did_not_take(start, settle):
    a, b = open_channel(), open_channel()
    select = await start(lambda tx: tx.or_else(a.outlet.read, b.outlet.read))
    reader = await start(b.outlet.read)
    atomically_nowait(lambda tx: (b.inlet.write(tx, "b"), a.inlet.write(tx, "a")))
    assert await settle(select, reader) == ["a", "b"]


async def test_only_a_committed_change_to_what_was_read_wakes(start, settle):
    x, other = TVar(False), TVar(False)
    call = await start(lambda tx: tx.check(x.get(tx)))
    await atomically(other.set, True)
    await atomically(lambda tx: x.set(tx, True) or x.set(tx, False))
    with pytest.raises(ZeroDivisionError):
        await atomically(lambda tx: x.set(tx, True) or 1 / 0)
    assert (await settle(call), call.attempts) == (["blocked"], 1)


@pytest.mark.parametrize("blocked", [10, 1000])
@pytest.mark.parametrize("side", ["readers", "writers"])
async def test_a_message_costs_one_attempt_however_many_are_blocked(side, blocked, nursery, settle):
    channel = open_channel(SingleSlot())
    wait, serve = channel.outlet.read, lambda tx: channel.inlet.write(tx, 0)
    if side == "writers":
        wait, serve = serve, wait
        channel.inlet.send_nowait(0)
    attempts = []
    for _ in range(blocked):
        nursery.start_soon(atomically, lambda tx: attempts.append(None) or wait(tx))
    await settle()
    for _ in range(5):
        await atomically(serve)
        await settle()
    assert len(attempts) == blocked + 5


async def test_atomically_is_a_checkpoint_even_if_it_raises_and_its_twin_is_none():
    x = TVar(0)
    with assert_checkpoints():
        await atomically(x.get)
    with assert_checkpoints(), pytest.raises(ZeroDivisionError):
        await atomically(lambda tx: 1 / 0)
    with assert_no_checkpoints():
        atomically_nowait(x.get)


async def test_cancelled_means_that_the_transaction_did_not_happen():
    x = TVar(0)
    with trio.CancelScope() as scope:
        await atomically(lambda tx: scope.cancel() or x.set(tx, 1))
        returned = True
        await atomically(x.set, 2)
    assert (returned, scope.cancelled_caught, x.value) == (True, True, 1)


async def test_a_timer_starts_at_once_and_stays_due(autojump_clock):
    timer = after(5)
    await trio.sleep(2)
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(timer.wait)
    await atomically(timer.wait)
    await atomically(timer.wait)
    assert trio.current_time() == 5


async def test_the_earliest_timer_of_a_select_ends_it(autojump_clock):
    branches = [lambda tx, t=t: t.wait(tx) or t for t in map(after, (9, 3, math.inf))]
    assert (await atomically(lambda tx: tx.or_else(*branches))).deadline == trio.current_time() == 3


async def test_a_select_that_times_out_takes_nothing_later(mock_clock, start, settle):
    channel, short, long = open_channel(), after(1), after(9)
    calls = [
        await start(lambda tx, timer=timer: tx.or_else(channel.outlet.read, timer.wait))
        for timer in (short, long)
    ]
    mock_clock.jump(1)
    assert await settle(*calls) == [None, "blocked"]
    channel.inlet.send_nowait("late")
    assert await settle(*calls) == [None, "late"]


async def test_an_outer_timeout_cancels_a_wait_for_a_timer(autojump_clock):
    with pytest.raises(trio.TooSlowError), trio.fail_after(1):
        await atomically(after(2).wait)


@pytest.mark.parametrize("seconds", [-1, math.nan])
async def test_a_timer_needs_a_duration(seconds):
    with pytest.raises(ValueError, match="zero or more"):
        after(seconds)
