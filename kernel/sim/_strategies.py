"""The strategies that sample schedules, and the default mix of them."""

from __future__ import annotations

import heapq
import random
from collections.abc import Sequence
from itertools import cycle
from typing import TypeAlias, final

import attrs

from ._steps import SKIP, Ready, Scheduler, Step, TaskId

# A task, and how many steps it takes before the one that cancels another. Or else `SKIP`.
_Cause: TypeAlias = tuple[TaskId, int]

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, however many are taken


@final
@attrs.frozen
class Random:
    """Picks a runnable task uniformly at each step.

    It is best at bugs that need many switches close together.
    """

    def _scheduler(self, seed: int) -> Scheduler:
        return _Uniform(random.Random(seed))


@attrs.define
class _Uniform(Scheduler):
    # `random()` is the one method whose sequence Python promises to keep.
    _rng: random.Random
    _haste: float | None = None  # the chance of taking a skip, in this run

    def begin(self) -> Scheduler | None:
        self._haste = None
        return self

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        if ready.may_skip and self._skips():
            return ready.size
        return int(self._rng.random() * ready.size)

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> int:
        return int(self._rng.random() * len(options))

    def _skips(self) -> bool:
        """As one option among the tasks, a timeout would always fire within a few steps.

        So a third of runs never skip, and each of the others has a pace of its own.
        """
        if self._haste is None:
            self._haste = (
                0 if self._rng.random() < 1 / 3 else 0.5 ** (1 + 8 * self._rng.random() ** 2)
            )
        return self._rng.random() < self._haste


@final
@attrs.frozen
class PCT:
    """Tasks get random priorities, and at `depth - 1` random steps the running one drops to last.

    With n tasks and k steps, a run finds a bug that needs `depth` things in a certain order with a
    chance of at least 1 / (n * k ** (depth - 1)), however far apart they are. Raises `ValueError`
    if `depth` is below 1.
    """

    depth: int = attrs.field(default=3, validator=attrs.validators.ge(1))

    def _scheduler(self, seed: int) -> Scheduler:
        return _Priorities(random.Random(seed), depth=self.depth)


@attrs.define
class _Priorities(_Uniform):
    """Probabilistic concurrency testing, after Burckhardt, Kothari, Musuvathi and Nagarakatte."""

    _depth: int = attrs.field(kw_only=True)
    _longest: int = 8  # in real choices; a guess, until a run has been longer
    _choices: int = 0
    _priorities: dict[TaskId, float] = attrs.Factory(dict)
    _heap: list[tuple[float, TaskId]] = attrs.Factory(list)  # it may hold stale entries
    _drops: set[int] = attrs.Factory(set)

    def begin(self) -> Scheduler | None:
        self._longest = max(self._longest, self._choices)
        self._choices, self._priorities, self._heap = 0, {}, []
        self._drops = {int(self._rng.random() * self._longest) for _ in range(self._depth - 1)}
        return super().begin()

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        for task in ready.arrivals:
            if task not in self._priorities:
                self._priorities[task] = self._rng.random()
            heapq.heappush(self._heap, (-self._priorities[task], task))
        if ready.may_skip and self._skips():
            return ready.size
        if ready.size == 1:
            return 0
        while True:
            priority, task = heapq.heappop(self._heap)
            if -priority == self._priorities[task] and (rank := ready.rank_of(task)) is not None:
                break
        if self._choices in self._drops:
            self._priorities[task] = -1 - self._choices
        self._choices += 1
        return rank


@attrs.define
class _Window:
    longest: int = 0  # the most steps for which the cause has been put off
    tries: int = 0


@attrs.define
class _Interrupting(_Uniform):
    """Takes one cancel or timeout a run, which earlier runs have shown, and puts it off a while.

    A task that cancels is first rushed up to that step, so that it can land early too.
    """

    _windows: dict[_Cause, _Window] = attrs.Factory(dict)
    _runs: int = 0
    _cause: _Cause | None = None
    _delay: float = 0
    _taken: int = 0  # steps, by the task that cancels
    _waited: int = 0

    def begin(self) -> Scheduler | None:
        if not self._windows:
            return None
        self._cause = list(self._windows)[self._runs % len(self._windows)]
        window = self._windows[self._cause]
        # One try in sixteen puts it off for as long as can be, which measures the window.
        point = int(window.tries * _GOLDEN % 1 * (window.longest + 1))
        self._delay = point if window.tries % 16 else float("inf")
        self._runs, window.tries = self._runs + 1, window.tries + 1
        self._taken = self._waited = 0
        return super().begin()

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        if self._cause is None:
            return super().choose(ready, steps)
        task, before = self._cause
        rank = ready.rank_of(task)
        if rank is None:
            return self._any_but(ready.size, ready)
        if self._taken < before:
            self._taken += 1
        elif self._waited < self._delay and (task == SKIP or ready.size > 1):
            self._waited += 1
            window = self._windows[self._cause]
            window.longest = max(window.longest, self._waited)
            return self._any_but(rank, ready)
        else:
            self._cause = None
        return rank

    def _any_but(self, rank: int, ready: Ready) -> int:
        other = int(self._rng.random() * (ready.size - (rank < ready.size)))
        return other + (other >= rank)

    def end(self, steps: Sequence[Step]) -> None:
        """Learn from a run, of any strategy."""
        for step in steps:
            if step.cancels_after is not None:
                self._windows.setdefault((step.task, step.cancels_after), _Window())
            if step.may_skip:
                self._windows.setdefault((SKIP, 0), _Window())


class Mix(Scheduler):
    """`Random` and `PCT` in turn, with an interrupted run after each."""

    def __init__(self, seed: int) -> None:
        mix: list[Random | PCT] = [Random(), PCT(2), PCT(1), Random(), PCT(3)]
        self._turns = cycle([s._scheduler(seed * len(mix) + n) for n, s in enumerate(mix)])
        self._interrupting = _Interrupting(random.Random(f"interrupt {seed}"))
        self._interrupts = False

    def begin(self) -> Scheduler | None:
        self._interrupts = not self._interrupts and self._interrupting.begin() is not None
        return self._interrupting if self._interrupts else next(self._turns).begin()

    def end(self, steps: Sequence[Step]) -> None:
        self._interrupting.end(steps)
