"""A search for bugs in cancellation: each cancel and each timeout is made to land everywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from ._random import Uniform
from ._steps import SKIP, Ready, Step, TaskId

# A task, and how many steps it takes before the one that cancels another. Or else `SKIP`.
_Cause: TypeAlias = tuple[TaskId, int]

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, however many are taken


@attrs.define
class _Window:
    longest: int = 0  # the most steps for which the cause has been put off
    tries: int = 0


@attrs.define
class Interrupting(Uniform):
    """Takes one cause a run, which earlier runs have shown, and puts it off for some steps.

    A task that cancels is first rushed up to that step, so that it can land early too.
    """

    _windows: dict[_Cause, _Window] = attrs.Factory(dict)
    _runs: int = 0
    _cause: _Cause | None = None
    _delay: float = 0
    _taken: int = 0  # steps, by the task that cancels
    _waited: int = 0

    def begin(self) -> bool:
        if not self._windows:
            return False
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
            if step.may_skip and (SKIP, 0) not in self._windows:
                self._windows[SKIP, 0] = _Window()
