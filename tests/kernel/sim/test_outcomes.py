import random
from functools import partial
from itertools import permutations
from math import comb

import pytest
import trio

from benchmarks.bugs import together
from kernel import TVar, after, atomically, atomically_nowait, open_channel
from kernel.sim import Exhaustive, Exploration, SimulationError, explore, outcomes


async def appenders(tasks, steps, shared=True):
    log = TVar(())

    async def append(name):
        variable = log if shared else TVar(())
        for _ in range(steps):
            await atomically(variable.modify, lambda names: (*names, name))

    await together(*(partial(append, name) for name in range(tasks)))
    return log.value


# Unreduced, a task has a fourth step: from its last commit to its end.
@pytest.mark.parametrize(("reduce", "runs"), [(True, comb(6, 3)), (False, comb(8, 4))])
def test_two_tasks_of_three_transactions_have_twenty_interleavings(reduce, runs):
    fn = partial(appenders, 2, 3)
    assert outcomes(fn, reduce=reduce) == set(permutations([0, 0, 0, 1, 1, 1]))
    assert explore(fn, strategy=Exhaustive(reduce)) == Exploration(runs, complete=True)


def test_six_tasks_of_five_steps_on_separate_variables_need_one_run():
    fn = partial(appenders, 6, 5, shared=False)
    assert explore(fn, strategy=Exhaustive(reduce=True)) == Exploration(runs=1, complete=True)


async def connect_once():
    made = []

    async def client():
        await atomically(TVar(0).get)
        if not made:
            await atomically(TVar(0).get)
            made.append(1)
        await atomically(TVar(0).get)

    await together(client, client)
    return len(made)


def test_the_default_assumes_nothing_and_a_reduced_result_names_its_assumption():
    assert repr(outcomes(connect_once)) == "{1, 2}"
    assert explore(connect_once, strategy=Exhaustive()).assumption is None
    for reduced in (
        outcomes(connect_once, reduce=True),
        explore(connect_once, 9, 0, Exhaustive(True)),
    ):
        assert "shares no Python object" in reduced.assumption
        assert reduced.assumption in repr(reduced)


def test_a_search_that_cannot_finish_says_so():
    fn = partial(appenders, 2, 3)
    assert len(outcomes(fn, reduce=True, runs=20)) == 20
    with pytest.raises(SimulationError, match="more than 19 schedules"):
        outcomes(fn, reduce=True, runs=19)
    assert not explore(fn, runs=19, strategy=Exhaustive(reduce=True)).complete


def random_program(seed):
    rng = random.Random(seed)
    tasks = rng.choice([2, 2, 3])
    kinds = "get set modify value nowait take select timer sleep cancel".split()  # noqa: SIM905
    plans = [
        [(rng.choice(kinds), rng.randrange(2)) for _ in range(rng.randint(1, 5 - tasks))]
        for _ in range(tasks)
    ]

    def take(variable, tx):
        tx.check(value := variable.get(tx))
        variable.set(tx, 0)
        return value

    async def act(kind, me, x, y, scope):
        match kind:
            case "get":
                return await atomically(x.get)
            case "set":
                await atomically(x.set, me)
            case "modify":
                await atomically(x.modify, lambda value: value * 5 + me)
            case "value":
                return x.value
            case "nowait":
                atomically_nowait(x.set, -me)
            case "take":
                with trio.move_on_after(1):
                    return await atomically(partial(take, x))
            case "select":
                with trio.move_on_after(2):
                    return await atomically(lambda tx: tx.or_else(*map(taker, (x, y))))
            case "timer":
                timer = after(1)
                return await atomically(lambda tx: tx.or_else(taker(x), timer.wait))
            case "sleep":
                await trio.sleep(1)
            case "cancel":
                await atomically(x.get)
                scope.cancel()
        return None

    def taker(variable):
        return partial(take, variable)

    async def main():
        variables, seen = [TVar(0), TVar(0)], [[] for _ in plans]

        async def follow(me):
            for kind, n in plans[me]:
                x, y = variables[n], variables[1 - n]
                seen[me].append(await act(kind, me + 1, x, y, nursery.cancel_scope))

        async with trio.open_nursery() as nursery:
            for me in range(tasks):
                nursery.start_soon(follow, me)
        return *(variable.value for variable in variables), *map(tuple, seen)

    return main


def test_reduction_loses_no_outcome_of_a_random_program():
    for seed in range(30):
        fn = random_program(seed)
        assert outcomes(fn, reduce=True) == outcomes(fn), seed


def test_without_reduction_the_order_at_a_trio_lock_is_searched_too():
    async def main():
        lock, order = trio.Lock(), []

        async def enter(name):
            async with lock:
                order.append(name)

        await together(partial(enter, "a"), partial(enter, "b"))
        return "".join(order)

    assert outcomes(main, reduce=False) == {"ab", "ba"}


async def by_timer(outlet):
    timer = after(1)
    return await atomically(lambda tx: tx.or_else(outlet.read, timer.wait))


async def by_scope(outlet):
    with trio.move_on_after(1):
        return await outlet.receive()
    return None


@pytest.mark.parametrize("receive", [by_timer, by_scope])
@pytest.mark.parametrize(("delay", "expected"), [(0.9, {"x"}), (1, {"x", None}), (1.1, {None})])
def test_equal_deadlines_are_a_choice_and_unequal_ones_are_not(receive, delay, expected):
    async def main():
        channel = open_channel()

        async def send():
            await trio.sleep(delay)
            await channel.inlet.send("x")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            result = await receive(channel.outlet)
            assert trio.current_time() == min(delay, 1)
        return result

    assert outcomes(main, slack=0) == expected  # exact time is the point


def test_a_timeout_beats_an_equal_sleep_inside_it():
    async def main():
        with trio.move_on_after(1) as scope:
            await trio.sleep(1)
        return scope.cancelled_caught

    assert outcomes(main) == {True}


def test_a_deadline_that_is_moved_at_the_last_moment_holds():
    async def main():
        scope = trio.move_on_at(1)

        async def extend():
            await trio.sleep(1)
            scope.deadline = 5

        async with trio.open_nursery() as nursery:
            nursery.start_soon(extend)
            with scope:
                await trio.sleep_forever()
            return trio.current_time()

    assert outcomes(main) == {1, 5}


def test_state_that_outlives_a_run_is_reported():
    sizes = iter(range(2, 99))
    with pytest.raises(SimulationError, match="make all state inside"):
        outcomes(lambda: appenders(next(sizes), 2))


def test_a_result_must_be_hashable():
    async def main():
        return 1, [2]

    with pytest.raises(TypeError, match="tuples for lists"):
        outcomes(main)
