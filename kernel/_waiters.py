"""Blocked transactions: which of them a commit must run again, and in what order."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Awaitable, Callable, Iterable
from contextvars import copy_context
from itertools import count
from typing import Any

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

PENDING: Any = object()
_tickets = count()


class Waiter:
    """One blocked call, under trio. It keeps its ticket, and so its place, as it retries."""

    is_cancelled = False
    # A reader that keeps pace with its writer finds the channel empty, and blocks, again and again.
    # So the first in every 16th queue of a variable returns a turn late, and the writer gets ahead.
    lags = False

    def __init__(self, run: object, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.run, self.fn, self.args = run, fn, args
        self.ticket = next(_tickets)
        self.context = copy_context()
        self.result = PENDING
        self.error: BaseException | None = None
        self.deadline: float | None = None
        self.seen: dict[Any, object] = {}  # by variable. It keeps each value's `id` unique
        self.task: Any = None
        self.is_due = self._is_asleep = False  # due: the commit being served has it in line

    def join(self, variables: Iterable[Any]) -> None:
        """Wait on these variables as they are now, with the others that saw the same objects."""
        for variable in variables:
            value = self.seen[variable] = variable._value
            if (queues := variable._waiters) is None:
                queues = variable._waiters = {}
            if (queue := queues.get(id(value))) is None:
                queues[id(value)] = [(self.ticket, self)]
                variable._queues += 1
                self.lags = not variable._queues % 16
            else:
                insort(queue, (self.ticket, self))

    def leave(self) -> dict[Any, object]:
        """Stop waiting, and return what it had seen."""
        seen, self.seen = self.seen, {}
        for variable, value in seen.items():
            if len(queue := variable._waiters[id(value)]) == 1:
                del variable._waiters[id(value)]
            else:
                del queue[0 if queue[0][1] is self else bisect_left(queue, (self.ticket,))]
        return seen

    def sleep(self) -> Awaitable[object]:
        """Sleep until `wake` or the deadline. `Cancelled` is raised only if there is no result."""
        self.task, self._is_asleep = current_task(), True
        if self.deadline is None:
            return wait_task_rescheduled(self._abort)
        return self._doze(self.deadline)

    async def _doze(self, deadline: float) -> None:
        try:
            with trio.move_on_at(deadline):
                await wait_task_rescheduled(self._abort)
        except trio.Cancelled:
            if self.result is PENDING:
                raise

    def _abort(self, _: object) -> Abort:
        # One whose timer has fired keeps its place, so a commit may yet finish its transaction.
        self.is_cancelled = self.deadline is None or trio.current_time() < self.deadline
        self._is_asleep = False
        return Abort.SUCCEEDED

    def fail(self, error: BaseException, handled: BaseException | None) -> None:
        """Keep `error`, without the link that Python gave it to what the committer is handling."""
        self.result, self.error, link = None, error, error
        while link.__context__ not in (None, handled):
            link = link.__context__
        link.__context__ = None

    def wake(self) -> None:
        if self._is_asleep:
            self._is_asleep = False
            reschedule(self.task)


def oldest_stale(variable: Any) -> Any:
    """The oldest waiter that saw another object in the variable than it holds now.

    Without the queues by object, to learn that a channel is empty again for each of a thousand
    readers would take a thousand comparisons.
    """
    oldest, current = None, id(variable._value)
    for seen, queue in variable._waiters.items():
        if seen != current and (oldest is None or queue[0] < oldest):
            oldest = queue[0]
    return oldest and oldest[1]
