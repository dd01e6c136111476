"""Uniform choice at every step."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import final

import attrs

from ._steps import Ready, Scheduler, Step, TaskId


@final
@attrs.frozen
class Random:
    """Picks a runnable task uniformly at each step.

    It is best at bugs that need many switches close together.
    """

    def _scheduler(self, seed: int) -> Scheduler:
        return Uniform(random.Random(seed))


@attrs.define
class Uniform(Scheduler):
    # `random()` is the one method whose sequence Python promises to keep.
    _rng: random.Random
    _haste: float | None = None  # the chance of taking a skip, in this run

    def begin(self) -> bool:
        self._haste = None
        return True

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
