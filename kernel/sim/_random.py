"""Uniform choice at every step."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import final

import attrs

from ._steps import Scheduler, Step, TaskId


@final
@attrs.frozen
class Random:
    """Picks a runnable task uniformly at each step.

    It is best at bugs that need many switches close together.
    """

    def _scheduler(self, seed: int) -> Scheduler:
        return _Uniform(random.Random(seed))


@attrs.frozen
class _Uniform(Scheduler):
    _rng: random.Random

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        # `random()` is the one method whose sequence Python promises to keep.
        return ready[int(self._rng.random() * len(ready))]
