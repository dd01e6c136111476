"""Eight concurrency bugs, each with a correct twin, and how many runs find them.

`python benchmarks/bugs.py` prints the table in docs/performance.md. It exits with 1 if the default
strategy misses a bug, or if a twin fails.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from kernel import Channel, Linear, TVar, Tx, atomically, open_channel
from kernel.sim import PCT, Exhaustive, Random, ScheduleFailure, explore

RUNS = 1000
SEEDS = range(20)


async def together(*tasks: Callable[[], Awaitable[object]]) -> None:
    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(task)


def acquire(tx: Tx, lock: TVar[bool]) -> None:
    tx.check(not lock.get(tx))
    lock.set(tx, True)


async def hold_both(first: TVar[bool], second: TVar[bool]) -> None:
    await atomically(acquire, first)
    await atomically(acquire, second)
    await atomically(second.set, False)
    await atomically(first.set, False)


async def lost_update(buggy: bool) -> None:
    count = TVar(0, "count")

    async def add_twice() -> None:
        for _ in range(2):
            if buggy:
                await atomically(count.set, await atomically(count.get) + 1)
            else:
                await atomically(count.modify, lambda n: n + 1)

    await together(add_twice, add_twice)
    assert count.value == 4


async def use_before_initialisation(buggy: bool) -> None:
    ready, address = TVar(False, "ready"), TVar("", "address")

    async def initialise() -> None:
        steps = [partial(address.set, value="here"), partial(ready.set, value=True)]
        for step in reversed(steps) if buggy else steps:
            await atomically(step)

    async def use() -> None:
        await atomically(lambda tx: tx.check(ready.get(tx)))
        assert await atomically(address.get)

    await together(initialise, use)


async def cleared_between_check_and_use(buggy: bool) -> None:
    session = TVar("open", "session")

    async def use() -> None:
        if checked := await atomically(session.get):
            assert await atomically(session.get) if buggy else checked

    await together(use, lambda: atomically(session.set, ""))


async def locks_in_opposite_order(buggy: bool) -> None:
    a, b = TVar(False, "a"), TVar(False, "b")
    await together(partial(hold_both, a, b), partial(hold_both, *((b, a) if buggy else (a, b))))


async def dining_philosophers(buggy: bool) -> None:
    forks = [TVar(False, f"fork {n}") for n in range(5)]
    pairs = [[n, (n + 1) % 5] for n in range(5)]
    if not buggy:
        pairs[-1].reverse()
    await together(*(partial(hold_both, forks[left], forks[right]) for left, right in pairs))


async def wake_one_wakes_the_wrong_side(buggy: bool) -> None:
    """A monitor around one slot. Producers and consumers share a condition, or have one each."""
    lock, full = TVar(False, "lock"), TVar(False, "full")
    conditions = [TVar[tuple[object, ...]]((), f"condition {n}") for n in range(2)]

    async def flip(to: bool) -> None:
        me = object()
        mine, theirs = conditions[to and not buggy], conditions[not to and not buggy]
        await atomically(acquire, lock)
        while await atomically(full.get) == to:
            await atomically(mine.modify, lambda waiters: (*waiters, me))
            await atomically(lock.set, False)
            await atomically(lambda tx: tx.check(me not in mine.get(tx)))
            await atomically(acquire, lock)
        await atomically(full.set, to)
        await atomically(theirs.modify, lambda waiters: waiters[1:])
        await atomically(lock.set, False)

    await together(*[partial(flip, True), partial(flip, False)] * 2)


async def stop_overtakes_the_last_line(buggy: bool) -> None:
    lines: Channel[int, Linear] = open_channel(name="lines")
    stop = TVar(False, "stop")
    written: list[object] = []

    async def work() -> None:
        for line in range(3):
            await lines.inlet.send(line)
        await atomically(stop.set, True)

    async def write() -> None:
        branches = [lines.outlet.read, lambda tx: tx.check(stop.get(tx))]
        if buggy:
            branches.reverse()
        while (line := await atomically(lambda tx: tx.or_else(*branches))) is not None:
            written.append(line)

    await together(work, write)
    assert written == [0, 1, 2]


async def twenty_steps_ahead(buggy: bool) -> None:
    position, watched = TVar(0, "position"), TVar(False, "watched")

    def advance(tx: Tx) -> None:
        position.modify(tx, lambda n: n + 1)
        tx.check(buggy or position.get(tx) < 20 or watched.get(tx))

    def watch(tx: Tx) -> None:
        assert position.get(tx) < 20
        watched.set(tx, True)

    async def run_ahead() -> None:
        for _ in range(20):
            await atomically(advance)

    await together(lambda: atomically(watch), run_ahead)


BUGS = [
    lost_update,
    use_before_initialisation,
    cleared_between_check_and_use,
    locks_in_opposite_order,
    dining_philosophers,
    wake_one_wakes_the_wrong_side,
    stop_overtakes_the_last_line,
    twenty_steps_ahead,
]
STRATEGIES: dict[str, Random | PCT | Exhaustive | None] = {
    "default": None,
    "`Random()`": Random(),
    "`PCT(1)`": PCT(1),
    "`PCT(2)`": PCT(2),
    "`PCT(3)`": PCT(3),
    "`Exhaustive(reduce=True)`": Exhaustive(reduce=True),
}


def runs_needed(
    fn: Callable[[], Awaitable[None]], seed: int, strategy: Random | PCT | Exhaustive | None
) -> int | None:
    try:
        explore(fn, RUNS, seed, strategy)
    except ScheduleFailure as failure:
        return failure.runs
    return None


def cell(needed: list[int | None]) -> str:
    found = [runs for runs in needed if runs is not None]
    if not found:
        return "missed"
    if len(needed) == 1:
        return str(found[0])
    misses = f", missed from {len(needed) - len(found)}" if None in needed else ""
    return f"{statistics.median_high(found)} / {max(found)}{misses}"


def main() -> int:
    print(f"| Bug | {' | '.join(STRATEGIES)} | Twin fails |\n{'|---' * (len(STRATEGIES) + 2)}|")
    passed = True
    for bug in BUGS:
        needed = {
            name: [
                runs_needed(partial(bug, True), seed, strategy)
                for seed in ([0] if isinstance(strategy, Exhaustive) else SEEDS)
            ]
            for name, strategy in STRATEGIES.items()
        }
        alarms = sum(runs_needed(partial(bug, False), seed, None) is not None for seed in SEEDS)
        passed = passed and not alarms and None not in needed["default"]
        cells = [bug.__name__.replace("_", " "), *map(cell, needed.values()), str(alarms)]
        print(f"| {' | '.join(cells)} |", flush=True)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
