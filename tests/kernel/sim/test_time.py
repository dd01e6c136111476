"""Real steps take time: a near deadline may pass, a far one may not, and a polling loop ends."""

import math
from functools import partial
from itertools import product

import pytest
import trio
from trio.lowlevel import checkpoint

from benchmarks.bugs import together
from kernel import TVar, after, atomically
from kernel.sim import (
    PCT,
    Exhaustive,
    Random,
    ScheduleFailure,
    SimulationError,
    explore,
    outcomes,
    replay,
    simulate,
)


async def work(steps):
    for _ in range(steps):
        await checkpoint()


async def steps_within(seconds, steps):
    done = 0
    with trio.move_on_after(seconds):
        while done < steps:
            await checkpoint()
            done += 1
    return done


@pytest.mark.parametrize("reduce", [False, True])
@pytest.mark.parametrize(
    ("seconds", "options", "expected"),
    [
        (0.1, {}, {0, 1, 2, 3}),
        (0.11, {}, {3}),
        (0.001, {"slack": 0}, {3}),
        (2, {"slack": 2}, {0, 1, 2, 3}),
    ],
)
def test_a_timeout_within_slack_lands_at_each_checkpoint(seconds, options, expected, reduce):
    assert outcomes(partial(steps_within, seconds, 3), reduce=reduce, **options) == expected


@pytest.mark.parametrize("strategy", [None, Random(), PCT(), Exhaustive()])
def test_a_token_carries_its_slack(strategy):
    async def main():
        assert await steps_within(3, 4) != 2

    with pytest.raises(ScheduleFailure, match="1 preemption") as caught:
        explore(main, strategy=strategy, slack=5)
    with pytest.raises(AssertionError, match="2 != 2"):
        replay(main, caught.value.token)


def test_two_deadlines_may_pass_at_once():
    async def main():
        with trio.move_on_after(0.02) as scope:
            await trio.sleep(0.01)
        return scope.cancelled_caught

    assert outcomes(main) == {False, True}


def test_the_reduction_loses_no_outcome_of_a_skip():
    async def main(kinds):
        x, seen = TVar(0), {}

        async def act(me, kind):
            await atomically(TVar(0).get)
            if kind == "timer":
                await atomically(after(0.01).wait)
            elif kind == "timeout":
                with trio.move_on_after(0.02):
                    await atomically(lambda tx: tx.check(x.get(tx)))
            seen[me] = await atomically(x.modify, lambda old: 3 * old + me + 1), trio.current_time()

        await together(*(partial(act, *pair) for pair in enumerate(kinds)))
        return x.value, seen[0][1] > 0, seen[1][1] > 0

    for kinds in product(["timer", "timeout"], ["plain", "timer"]):
        fn = partial(main, kinds)
        assert outcomes(fn, reduce=True) == outcomes(fn), kinds


async def beside_a_heartbeat(steps):
    async def beat():
        while True:
            await trio.sleep(0.09)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(beat)
        await work(steps)
        nursery.cancel_scope.cancel()


def test_short_skips_never_add_up_to_a_generous_timeout():
    async def main():
        with trio.fail_after(1):
            await beside_a_heartbeat(100)
        times.append(trio.current_time())

    times = []
    explore(main, runs=40)
    assert set(times) == {0, 0.09}


def test_a_heartbeat_leaves_the_schedules_finite():
    assert explore(partial(beside_a_heartbeat, 2), strategy=Exhaustive()).complete


def test_a_generous_timeout_leaves_room_for_many_short_ones():
    async def main():
        with trio.fail_after(60):
            return sum([await steps_within(0.1, 1) for _ in range(4)])

    assert outcomes(main) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("seconds", [0.01, 0.3])
@pytest.mark.parametrize("strategy", [Random(), PCT(1)])
def test_a_polling_loop_ends_even_past_max_steps(seconds, strategy):
    async def main():
        await steps_within(seconds, math.inf)
        raise ValueError(round(trio.current_time(), 2))

    with pytest.raises(ScheduleFailure) as caught:
        explore(main, strategy=strategy, max_steps=1500, shrink=0)
    with pytest.raises(ValueError, match=str(seconds)):
        replay(main, caught.value.token)


def test_a_loop_that_polls_the_clock_ends_unless_slack_is_zero():
    async def main():
        while trio.current_time() < 0.01:
            await checkpoint()

    simulate(main)
    with pytest.raises(SimulationError, match="not ended"):
        explore(main, slack=0, max_steps=1500)


def test_many_tasks_do_not_make_the_clock_creep():
    async def main():
        await together(*[partial(work, 3)] * 500)
        return trio.current_time()

    assert simulate(main) == 0


async def cancelled_at(steps):
    done, scope = 0, trio.CancelScope()

    async def victim():
        nonlocal done
        with scope:
            while done < steps:
                await checkpoint()
                done += 1

    async def canceller():
        await work(5)
        scope.cancel()

    await together(victim, canceller)
    return done


@pytest.mark.parametrize("fn", [partial(cancelled_at, 40), partial(steps_within, 0.05, 40)])
def test_the_default_strategy_lands_a_cancellation_at_every_checkpoint(fn):
    seen = set()

    async def main():
        seen.add(await fn())

    explore(main, runs=200)  # half of them sweep, at about two tries a place
    assert seen == set(range(41))


@pytest.mark.parametrize("slack", [-1, math.inf, math.nan])
def test_slack_is_a_finite_time(slack):
    with pytest.raises(ValueError, match="slack"):
        simulate(checkpoint, slack=slack)
