"""Probabilistic concurrency testing, after Burckhardt, Kothari, Musuvathi and Nagarakatte."""

from __future__ import annotations

import heapq
import random
from collections.abc import Sequence
from typing import final

import attrs

from ._random import Uniform
from ._steps import Ready, Scheduler, Step, TaskId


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
class _Priorities(Uniform):
    _depth: int = attrs.field(kw_only=True)
    _longest: int = 8  # in real choices; a guess, until a run has been longer
    _choices: int = 0
    _priorities: dict[TaskId, float] = attrs.Factory(dict)
    _heap: list[tuple[float, TaskId]] = attrs.Factory(list)  # it may hold stale entries
    _drops: set[int] = attrs.Factory(set)

    def begin(self) -> bool:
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
        if ready.size < len(ready.tasks):
            return 0  # one has waited too long
        while True:
            priority, task = heapq.heappop(self._heap)
            if -priority == self._priorities[task] and (rank := ready.rank_of(task)) is not None:
                break
        if ready.size > 1:
            if self._choices in self._drops:
                self._priorities[task] = -1 - self._choices
            self._choices += 1
        return rank
