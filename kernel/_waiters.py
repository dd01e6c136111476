"""Who sleeps on a variable, and who wakes next."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Awaitable, Iterable
from itertools import count
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled


class _Variable(Protocol):
    _value: Any
    _waiters: Waiters | None


# A variable's waiters, oldest first, grouped by the identity of the value that they saw in it.
# Without the groups, learning that none of a thousand readers has cause to wake takes a thousand
# comparisons.
Waiters: TypeAlias = "dict[int, list[Waiter]]"

_tickets = count()
_ticket = attrgetter("ticket")


class Waiter:
    """One blocked call. It keeps its ticket, and so its place, however often it retries."""

    __slots__ = ("_places", "asleep", "task", "ticket")

    def __init__(self) -> None:
        self.ticket = next(_tickets)
        self.task = current_task()
        self.asleep = False
        self._places: list[tuple[Waiters, object]] = []  # holds each value, so its id stays unique

    def sleep(self, variables: Iterable[_Variable], deadline: float | None) -> Awaitable[object]:
        """Join the waiters of each variable, and sleep. Follow it with `leave`."""
        for variable in variables:
            waiters, seen = variable._waiters, variable._value
            if waiters is None:
                waiters = variable._waiters = {}
            self._places.append((waiters, seen))
            if id(seen) in waiters:
                insort(waiters[id(seen)], self, key=_ticket)
            else:
                waiters[id(seen)] = [self]
        self.asleep = True
        return wait_task_rescheduled(self._abort) if deadline is None else self._doze(deadline)

    async def _doze(self, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await wait_task_rescheduled(self._abort)

    def leave(self) -> None:
        for waiters, seen in self._places:
            queue = waiters[id(seen)]
            if len(queue) == 1:
                del waiters[id(seen)]
            else:
                del queue[0 if queue[0] is self else bisect_left(queue, self.ticket, key=_ticket)]
        self._places.clear()

    def _abort(self, _: object) -> Abort:
        self.asleep = False
        return Abort.SUCCEEDED


def wake(waiters: Waiters, value: object, behind: Waiter | None = None) -> None:
    """Wake the oldest waiter that saw something other than `value`, unless it is awake already.

    With `behind`, only younger waiters than that one count.
    """
    oldest = None
    for seen, queue in waiters.items():
        if seen != id(value):
            i = 0 if behind is None else bisect_left(queue, behind.ticket, key=_ticket)
            if i < len(queue) and (oldest is None or queue[i].ticket < oldest.ticket):
                oldest = queue[i]
    if oldest is not None and oldest.asleep:
        oldest.asleep = False
        reschedule(oldest.task)
