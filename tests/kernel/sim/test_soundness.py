"""The simulator finds all that a real run can give, in code that mixes the STM with plain trio."""

from contextlib import suppress
from functools import partial

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from benchmarks.bugs import together
from kernel import TVar, after, atomically, atomically_nowait, open_channel
from kernel.sim import Deadlock, Exhaustive, ScheduleFailure, explore, outcomes


class Shared:
    """What the tasks of a random program share, and all that they can do with it."""

    def __init__(self):
        self.x, self.y, self.channel = TVar(0), TVar(0), open_channel()
        self.lock, self.event, self.scope = trio.Lock(), trio.Event(), trio.CancelScope()
        self.sender, self.receiver = trio.open_memory_channel(1)
        self.plain = 0

    async def act(self, kind, me):
        match kind:
            case "get":
                return await atomically(self.x.get)
            case "modify":
                return await atomically(self.x.modify, lambda old: old * 5 + me)
            case "other":
                return await atomically(self.y.modify, lambda old: old * 5 + me)
            case "value":
                return self.x.value
            case "nowait":
                return atomically_nowait(self.x.set, self.y.value - me)
            case "write":
                return await self.channel.inlet.send(me)
            case "read":
                return await self.channel.outlet.receive()
            case "read_nowait":
                return self.channel.outlet.receive_nowait()
            case "timer":
                timer = after(1)
                return await atomically(lambda tx: tx.or_else(self.channel.outlet.read, timer.wait))
            case "lock":
                async with self.lock:
                    return self.x.value
            case "try_lock":
                self.lock.acquire_nowait()
                try:
                    return await atomically(self.y.get)
                finally:
                    self.lock.release()
            case "set":
                return self.event.set()
            case "is_set":
                return self.event.is_set()
            case "wait":
                return await self.event.wait()
            case "send":
                return await self.sender.send(me)
            case "send_nowait":
                return self.sender.send_nowait(me)
            case "receive":
                return await self.receiver.receive()
            case "cancel":
                return self.scope.cancel()
            case "sleep":
                return await trio.sleep(1)
            case "plain":
                self.plain = self.plain * 5 + me
                return self.plain
        raise AssertionError(kind)


KINDS = """get modify other value nowait write read read_nowait timer lock try_lock set is_set wait
send send_nowait receive cancel sleep""".split()  # noqa: SIM905


def plans(kinds):
    def tasks(count, length):
        plan = st.lists(st.sampled_from(kinds), min_size=1, max_size=length)
        return st.lists(plan, min_size=count, max_size=count)

    return tasks(2, 3) | tasks(3, 1)


async def follow(plans):
    shared, seen = Shared(), [[] for _ in plans]

    async def run(me):
        with shared.scope if me == 0 else trio.CancelScope():
            for kind in plans[me]:
                with trio.move_on_after(2 + me), suppress(trio.WouldBlock):
                    seen[me].append(await shared.act(kind, me + 1))

    await together(*(partial(run, me) for me in range(len(plans))))
    return shared.x.value, shared.y.value, *map(tuple, seen)


@settings(max_examples=40)
@given(plans([*KINDS, "plain"]))
def test_every_real_result_is_among_the_outcomes(plans):
    real = {trio.run(follow, plans, clock=MockClock(autojump_threshold=0)) for _ in range(12)}
    assert real <= outcomes(partial(follow, plans), reduce=False)


@settings(max_examples=40)
@given(plans(KINDS))
def test_the_reduction_loses_no_outcome(plans):
    assert outcomes(partial(follow, plans), reduce=True) == outcomes(partial(follow, plans))


@pytest.mark.parametrize("reduce", [True, False])
def test_a_write_just_behind_a_commit_races_with_it(reduce):
    async def main():
        x = TVar(0)

        async def add():
            atomically_nowait(x.set, await atomically(x.get) + 1)

        await together(add, add)
        return x.value

    assert outcomes(main, reduce=reduce) == {1, 2}


def test_plain_code_before_a_first_transaction_runs_in_any_order():
    async def main():
        order = []

        async def start(name):
            order.append(name)
            await atomically(TVar(0).get)

        await together(partial(start, "a"), partial(start, "b"))
        return "".join(order)

    assert outcomes(main, reduce=False) == {"ab", "ba"}


async def trio_locks_in_opposite_order():
    a, b = trio.Lock(), trio.Lock()

    async def hold(first, second):
        async with first:  # noqa: SIM117
            async with second:
                pass

    await together(partial(hold, a, b), partial(hold, b, a))


def test_the_reduced_search_finds_a_deadlock_in_plain_trio_and_shows_each_switch():
    with pytest.raises(ScheduleFailure) as caught:
        explore(trio_locks_in_opposite_order, strategy=Exhaustive(reduce=True))
    assert isinstance(caught.value.__cause__, Deadlock)
    line = trio_locks_in_opposite_order.__code__.co_firstlineno
    for task in range(2):
        assert f"hold[{task}] test_soundness.py:{line + 5} async with second:" in caught.value.trace


def test_the_reduced_search_finds_a_race_on_a_plain_variable_between_trios_checkpoints():
    async def main():
        count = 0

        async def add():
            nonlocal count
            seen = count
            await trio.lowlevel.checkpoint()
            count = seen + 1

        await together(add, add)
        return count

    assert outcomes(main, reduce=True) == {1, 2}


def test_a_system_task_takes_turns_like_any_other():
    async def main():
        x = TVar(0)
        trio.lowlevel.spawn_system_task(atomically, x.set, 1)
        await trio.lowlevel.checkpoint()
        return x.value

    assert outcomes(main, reduce=True) == {0, 1}


def test_errors_and_deadlocks_can_count_as_outcomes():
    async def main():
        x = TVar(0)

        async def divide():
            return 1 / await atomically(x.get)

        await together(divide, partial(atomically, x.set, 1))
        return "done"

    assert outcomes(main, errors=True) == {"done", ZeroDivisionError}
    assert outcomes(trio_locks_in_opposite_order, errors=True) == {None, Deadlock}


def test_the_order_in_which_tasks_first_block_is_searched():
    async def main():
        gates, prize = [TVar(False), TVar(False)], TVar(None)

        def claim(tx, me):
            tx.check(gates[me].get(tx) and prize.get(tx) is not None)
            if prize.get(tx) == "free":
                prize.set(tx, me)

        async with trio.open_nursery() as nursery:
            for me in range(2):
                nursery.start_soon(atomically, claim, me)
            for variable, value in (gates[0], True), (gates[1], True), (prize, "free"):
                await trio.sleep(1)
                await atomically(variable.set, value)
        return prize.value

    assert outcomes(main, reduce=True) == {0, 1}
