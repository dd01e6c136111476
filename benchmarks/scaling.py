"""Ten times the size should take about ten times as long. Run: python benchmarks/scaling.py"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial, reduce

import trio

from kernel import TSemaphore
from kernel.agents import Agent, Bag, Log, Meeting, Member, Post, post, synthesis, tape

SMALL, LARGE = 10_000, 100_000
REPEATS = 3


def meeting(posts: int) -> Callable[[], object]:
    """Two members count down to each other."""

    def count_down(state: None, input: Post[int]) -> tuple[None, list[int]]:
        return state, [input.body - 1] if input.body > 1 else []

    roster = [Member(name, Agent(count_down), None) for name in ("a", "b")]
    return lambda: trio.run(Meeting(roster, [post("a", ["b"], posts)]).run)


def relay(members: int) -> Callable[[], object]:
    """One post goes up the roster, so each pass has one turn."""
    agent = Agent(lambda n, input: (n, [post(str(n), str(n - 1), None)]))
    roster = [Member(str(n), agent, n) for n in range(members)]
    return lambda: trio.run(Meeting(roster, [post("a", str(members - 1), None)]).run)


def bag(items: int) -> Callable[[], object]:
    return lambda: reduce(Bag.add, range(items), Bag())


def trim(posts: int) -> Callable[[], object]:
    """A log is trimmed one post at a time."""
    whole = [post("a", ["b"], n) for n in range(posts)]
    return lambda: list(map(Log(whole).trim, range(posts)))


def permits(size: int) -> Callable[[], object]:
    """A tenth as many tasks wait for one permit."""

    async def hold(semaphore: TSemaphore) -> None:
        async with semaphore:
            await trio.lowlevel.checkpoint()

    async def main() -> None:
        semaphore = TSemaphore(1)
        async with trio.open_nursery() as nursery:
            for _ in range(size // 10):
                nursery.start_soon(hold, semaphore)

    return partial(trio.run, main)


def taped(posts: int) -> Callable[[], object]:
    """An agent reads both ends of its history at every step."""
    agent = tape(lambda history: [(history[0], history[-1])])
    return partial(agent.run, (), [post("a", ["b"], n) for n in range(posts)])


def cone(posts: int) -> Callable[[], object]:
    """Each post has the two before it as parents, so the paths are exponentially many."""
    log = Log(synthesis(f"agent{n % 100}", [], [n - 1, n - 2], n) for n in range(posts))
    return partial(log.cone, posts - 1)


def seconds(work: Callable[[], object]) -> float:
    """The least processor time of a few runs."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    print(f"{'size':8}{SMALL:>12,}{LARGE:>12,}{'ratio':>8}")
    for prepare in meeting, relay, bag, trim, permits, taped, cone:
        name = prepare.__name__
        small, large = seconds(prepare(SMALL)), seconds(prepare(LARGE))
        print(f"{name:8}{small * 1e3:9.1f} ms{large * 1e3:9.1f} ms{large / small:8.1f}")


if __name__ == "__main__":
    main()
