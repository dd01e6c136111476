"""Who sleeps on a variable, and who wakes next."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Awaitable, Iterable
from itertools import count
from math import inf
from operator import attrgetter
from typing import Any, Protocol

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled


class _Variable(Protocol):
    _value: Any
    _waiters: Waiters | None


_tickets = count()
_ticket = attrgetter("ticket")

# What a waiter has "seen" if it gave way. No variable holds this, so any value is cause to wake.
_NOTHING = object()


class Waiter:
    """One blocked call. It keeps its ticket, and so its place, however often it retries."""

    __slots__ = ("_places", "asleep", "followed", "misses", "task", "ticket")

    def __init__(self) -> None:
        self.ticket = next(_tickets)
        self.task = current_task()
        self.followed = False  # another call came while it was woken, and yet to run
        self.misses: dict[Waiters, int] = {}  # how often each variable has woken it in vain

    def sleep(
        self, variables: Iterable[_Variable], deadline: float | None, gives_way: bool
    ) -> Awaitable[object]:
        """Join the waiters of each variable, and sleep. Follow it with `leave`.

        One that gives way sleeps until the older waiters have had their turn.
        """
        self._places: list[tuple[Waiters, object]] = []  # holds each value, so its id stays unique
        for variable in variables:
            if (waiters := variable._waiters) is None:
                waiters = variable._waiters = Waiters()
            seen = variable._value
            if gives_way:
                seen, waiters.woken[0].followed = _NOTHING, True
            self._places.append((waiters, seen))
            if not (queue := waiters.by_seen.get(id(seen))):
                waiters.by_seen[id(seen)] = [self]
            elif queue[-1].ticket < self.ticket:
                queue.append(self)
            else:
                insort(queue, self, key=_ticket)
        self.asleep = True
        return wait_task_rescheduled(self._abort) if deadline is None else self._doze(deadline)

    def count_misses(self, variables: Iterable[_Variable]) -> None:
        """It has slept on these variables, and has retried although some of them had changed."""
        for variable, (waiters, seen) in zip(variables, self._places, strict=True):
            if variable._value is not seen:
                self.misses[waiters] = self.misses.get(waiters, 0) + 1

    async def _doze(self, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await wait_task_rescheduled(self._abort)

    def _abort(self, _: object) -> Abort:
        self.asleep = False
        return Abort.SUCCEEDED

    def leave(self) -> None:
        for waiters, seen in self._places:
            queue = waiters.by_seen[id(seen)]
            if len(queue) == 1:
                del waiters.by_seen[id(seen)]
            else:
                del queue[0 if queue[0] is self else bisect_left(queue, self.ticket, key=_ticket)]
            if not (woken := waiters.woken):
                continue
            i = 0 if woken[0] is self else bisect_right(woken, self.ticket, key=_ticket) - 1
            if woken[i] is self:
                del woken[i]


class Waiters:
    """A variable's waiters."""

    __slots__ = ("by_seen", "woken")

    def __init__(self) -> None:
        # Oldest first, and grouped by the identity of the value that they saw. Without the groups,
        # learning that none of a thousand readers has cause to wake takes a thousand comparisons.
        self.by_seen: dict[int, list[Waiter]] = {}
        self.woken: list[Waiter] = []  # by this variable, and yet to run; oldest first

    def wake_next(self, value: object, behind: Waiter | None = None) -> None:
        """Wake the oldest waiter that saw something other than `value`.

        With `behind`, only younger waiters than that one count.
        """
        oldest, current = None, id(value)
        for seen, queue in self.by_seen.items():
            if seen == current:
                continue
            if behind is None:
                first = queue[0]
            elif (i := bisect_left(queue, behind.ticket, key=_ticket)) < len(queue):
                first = queue[i]
            else:
                continue
            if oldest is None or first.ticket < oldest.ticket:
                oldest = first
        if oldest is None:
            return
        if not (woken := self.woken):
            woken.append(oldest)
        elif woken[bisect_right(woken, oldest.ticket, key=_ticket) - 1] is not oldest:
            insort(woken, oldest, key=_ticket)
        if oldest.asleep:
            oldest.asleep = False
            reschedule(oldest.task)

    def wake_all(self, value: object) -> None:
        """Wake all that saw something other than `value`. Those that gave way go on one by one."""
        if not self.woken:  # or each of a crowd that woke together would walk the crowd again
            for seen, queue in self.by_seen.items():
                if seen not in (id(value), id(_NOTHING)):
                    self.woken += queue
            self.woken.sort(key=_ticket)
            for waiter in self.woken:
                if waiter.asleep:
                    waiter.asleep = False
                    reschedule(waiter.task)
        self.wake_next(value)

    def go_before(self, waiter: Waiter | None, spare: float) -> bool:
        """Whether a woken one has the right of way over `waiter`, or else over a new call.

        A new call that leaves enough for `spare` waiters robs nobody, if there are no more.
        A waiter has the right after 0, 1, 2, 4, 8... misses only. Otherwise, waiters that cannot go
        on would hold up every write to a busy variable.
        """
        if spare == inf:  # a second write, before the reader of the first has run
            self.woken[0].followed = True
            return False
        if waiter is None and spare >= sum(map(len, self.by_seen.values())):
            return False
        for other in self.woken:
            if waiter is not None and other.ticket > waiter.ticket:
                break
            if other.misses.get(self, 0).bit_count() <= 1:
                return True
        return False
