"""Probabilistic concurrency testing, after Burckhardt, Kothari, Musuvathi and Nagarakatte."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import final

import attrs

from ._steps import Scheduler, Step, TaskId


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
        return _Priorities(random.Random(seed), self.depth)


@attrs.define
class _Priorities(Scheduler):
    _rng: random.Random
    _depth: int
    _longest: int = 8  # in real choices; a guess, until a run has been longer
    _choices: int = 0
    _priorities: dict[TaskId, float] = attrs.Factory(dict)
    _drops: set[int] = attrs.Factory(set)

    def begin(self) -> bool:
        self._longest = max(self._longest, self._choices)
        self._choices, self._priorities = 0, {}
        self._drops = {int(self._rng.random() * self._longest) for _ in range(self._depth - 1)}
        return True

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        if len(ready) == 1:
            return ready[0]
        for task in ready:
            if task not in self._priorities:
                self._priorities[task] = self._rng.random()
        chosen = max(ready, key=self._priorities.__getitem__)
        if self._choices in self._drops:
            self._priorities[chosen] = -1 - self._choices
        self._choices += 1
        return chosen

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        return options[int(self._rng.random() * len(options))]
