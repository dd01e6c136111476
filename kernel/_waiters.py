"""Blocked transactions: which of them a commit must run again, and in what order."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from contextvars import copy_context
from itertools import count
from typing import Any

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

PENDING: Any = object()

_tickets = count()


class _Queue(OrderedDict["Waiter", int]):
    """Waiters, with their tickets, that saw the same object in a variable."""

    is_sorted = True  # only a waiter that has come to read other variables joins out of turn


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
        self.is_due = False  # the commit that is being served has it in line
        self._is_asleep = False

    def join(self, variables: Iterable[Any]) -> None:
        """Wait on just these variables, as they are now."""
        before, self.seen = self.seen, {}
        for variable in variables:
            value = self.seen[variable] = variable._value
            if before and before.get(variable, PENDING) is value:
                continue
            if (queues := variable._waiters) is None:
                queues = variable._waiters = {}
            if (queue := queues.get(key := id(value))) is None:
                queue = queues[key] = _Queue()
                variable._queues += 1
                self.lags = not (before or variable._queues % 16)
            elif self.ticket < next(reversed(queue)).ticket:
                queue.is_sorted = False
            queue[self] = self.ticket
        for variable, value in before.items():
            if not self.seen or self.seen.get(variable, PENDING) is not value:
                del (queue := variable._waiters[key := id(value)])[self]
                if not queue:
                    del variable._waiters[key]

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

    def wake(self) -> None:
        if self._is_asleep:
            self._is_asleep = False
            reschedule(self.task)


def oldest_stale(variable: Any) -> Waiter | None:
    """The oldest waiter that saw another object in the variable than it holds now.

    Without the queues by object, to learn that a channel is empty again for each of a thousand
    readers would take a thousand comparisons.
    """
    oldest, current = None, id(variable._value)
    for seen, queue in variable._waiters.items():
        if seen != current:
            if not queue.is_sorted:
                for waiter in sorted(queue, key=queue.get):
                    queue.move_to_end(waiter)
                queue.is_sorted = True
            first: Waiter = next(iter(queue))
            if oldest is None or first.ticket < oldest.ticket:
                oldest = first
    return oldest
