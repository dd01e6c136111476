"""Virtual time, and the three ways in which it moves.

It *jumps* to the next deadline when no task can run. The schedule may *skip* to a deadline that is
near, as real steps take time. And it *creeps* once tasks have been busy for long, so that a
polling loop ends.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from itertools import count

import attrs
import trio
from attrs.validators import and_, ge, lt

from . import _trio
from ._steps import Tracked

SLACK = 0.1

# In a round, each runnable task takes one step.
_FREE_ROUNDS = 1000
_ROUND = 1e-4  # seconds, for each later one
_SHARE = 0.1  # of its length that a long timeout may lose to skips


@attrs.define(on_setattr=attrs.setters.NO_OP)
class Clock:
    slack: float = attrs.field(validator=and_(ge(0.0), lt(math.inf)))
    now: float = 0.0
    _rounds: float = 0  # since no task could run
    _skipped: float = 0  # seconds, in all
    # A heap of the far deadlines, each under the most that `_skipped` may reach while it stands.
    _limits: list[tuple[float, int, float, trio.CancelScope]] = attrs.Factory(list)
    _ties: Iterator[int] = attrs.Factory(count)
    _prune_at: int = 100

    def protect(self, deadline: float, scope: trio.CancelScope) -> None:
        """Keep many short skips from adding up to a new deadline that is far."""
        if not self.slack or deadline <= self.now + self.slack:
            return
        limit = self._skipped + max(self.slack, (deadline - self.now) * _SHARE) * (1 + 1e-9)
        heapq.heappush(self._limits, (limit, next(self._ties), deadline, scope))
        if len(self._limits) > self._prune_at:
            self._limits = sorted(entry for entry in self._limits if _trio.is_pending(*entry[2:]))
            self._prune_at = 2 * len(self._limits) + 100

    def is_near(self, deadline: float) -> bool:
        return self.now < deadline <= self.now + self.slack

    def may_skip_to(self, deadline: float) -> bool:
        if not self.is_near(deadline) or deadline == _just_after(self.now):
            return False  # one that is held back has a step of its own
        while self._limits and not _trio.is_pending(*self._limits[0][2:]):
            heapq.heappop(self._limits)
        return not self._limits or self._skipped + deadline - self.now <= self._limits[0][0]

    def skip_to(self, deadline: float) -> None:
        self._skipped += deadline - self.now
        self.now = deadline

    def jump_to(self, deadline: float) -> None:
        self.now, self._rounds = deadline, 0

    def creep(self, runnable: int) -> bool:
        """Count a step, of so many tasks that could take one. True if time has moved."""
        self._rounds += 1 / runnable
        if self._rounds <= _FREE_ROUNDS or not self.slack:
            return False
        self.now += _ROUND / runnable
        return True

    def is_creeping_to(self, deadline: float, within_rounds: int) -> bool:
        creeps = self.slack > 0 and self._rounds > _FREE_ROUNDS
        return creeps and deadline <= self.now + within_rounds * _ROUND


def hold_back_timeouts(deadline: float, tasks: dict[trio.lowlevel.Task, Tracked]) -> None:
    """Make a step of each timeout that is due along with a deadline of a task outside it.

    trio fires all that are due before it runs any task, so a timeout would win every tie. The task
    that fires one is added to `tasks`.
    """
    if not _trio.is_shared(deadline):
        return
    scopes = _trio.scopes_due(deadline)
    inside = {s: [tasks[task] for task in _trio.tasks_in(s) if task in tasks] for s in scopes}
    due = {tracked for members in inside.values() for tracked in members}
    timeouts = [s for s in scopes if 0 < len(inside[s]) < len(due) and not _trio.is_a_sleep(s)]
    first = {scope: min(inside[scope], key=lambda tracked: tracked.id) for scope in timeouts}

    def place(scope: trio.CancelScope) -> tuple[object, int]:  # the same in every run
        return first[scope].id, list(_trio.scopes_around(first[scope].task)).index(scope)

    async def fire(scope: trio.CancelScope) -> None:
        if scope.deadline == _just_after(deadline):
            scope.deadline = deadline

    for scope in sorted(timeouts, key=place):
        scope.deadline = _just_after(deadline)
        task = trio.lowlevel.spawn_system_task(fire, scope, name=_trio.TIMEOUT)
        tasks[task] = first[scope].child(task)


def _just_after(time: float) -> float:
    return math.nextafter(time, math.inf)
