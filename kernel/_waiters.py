"""Who sleeps on a variable, and who wakes next."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Awaitable, Iterable
from itertools import count
from operator import attrgetter
from typing import Any, Protocol

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled


class _Variable(Protocol):
    _value: Any
    _waiters: Waiters | None


_moments = count()
_ticket = attrgetter("ticket")

# What a waiter has "seen" if it gave way. No variable holds this, so any value is cause to wake.
_NOTHING = object()


class Waiter:
    """One blocked call. It keeps its ticket, and so its place, however often it retries."""

    __slots__ = ("_claims", "_places", "asleep", "followed", "task", "ticket", "tried")

    def __init__(self) -> None:
        self.ticket = self.tried = next(_moments)  # `tried` is the moment of its last retry
        self.task = current_task()
        self.asleep = False
        self.followed = False  # another call has given way to it
        self._places: list[tuple[Waiters, object]] = []  # holds each value, so its id stays unique
        self._claims: dict[int, Waiters] = {}  # of the variables that have woken it, by id

    def sleep(self, variables: Iterable[_Variable], deadline: float | None) -> Awaitable[object]:
        """Join the waiters of each variable, and sleep. Follow it with `leave`."""
        self.tried = next(_moments)
        for variable in variables:
            if (waiters := variable._waiters) is None:
                waiters = variable._waiters = Waiters()
            self._join(waiters, variable._value)
        return wait_task_rescheduled(self._abort) if deadline is None else self._doze(deadline)

    def give_way(self, waiters: Waiters) -> Awaitable[object]:
        """Sleep until the older ones among `waiters` have had their turn. Follow it with `leave`."""
        waiters.woken[0].followed = True
        self._join(waiters, _NOTHING)
        return wait_task_rescheduled(self._abort)

    def _join(self, waiters: Waiters, seen: object) -> None:
        self.asleep = True
        self._places.append((waiters, seen))
        if id(seen) in waiters:
            insort(waiters[id(seen)], self, key=_ticket)
        else:
            waiters[id(seen)] = [self]

    async def _doze(self, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await wait_task_rescheduled(self._abort)

    def _abort(self, _: object) -> Abort:
        self.asleep = False
        return Abort.SUCCEEDED

    def wake(self, by: Waiters) -> None:
        if id(by) not in self._claims:
            self._claims[id(by)] = by
            insort(by.woken, self, key=_ticket)
        if self.asleep:
            self.asleep = False
            reschedule(self.task)

    def leave(self) -> None:
        for waiters, seen in self._places:
            queue = waiters[id(seen)]
            if len(queue) == 1:
                del waiters[id(seen)]
            else:
                del queue[0 if queue[0] is self else bisect_left(queue, self.ticket, key=_ticket)]
        for waiters in self._claims.values():
            woken = waiters.woken
            del woken[0 if woken[0] is self else bisect_left(woken, self.ticket, key=_ticket)]
        self._places.clear()
        self._claims.clear()


class Waiters(dict[int, list[Waiter]]):
    """A variable's waiters, oldest first, grouped by the identity of the value that they saw in it.

    Without the groups, learning that none of a thousand readers has cause to wake takes a thousand
    comparisons.
    """

    __slots__ = ("woken",)

    def __init__(self) -> None:
        self.woken: list[Waiter] = []  # by this variable, and yet to run; oldest first

    def wake_next(self, value: object, behind: Waiter | None = None) -> None:
        """Wake the oldest waiter that saw something other than `value`.

        With `behind`, only younger waiters than that one count.
        """
        oldest = None
        for seen, queue in self.items():
            if seen != id(value):
                i = 0 if behind is None else bisect_left(queue, behind.ticket, key=_ticket)
                if i < len(queue) and (oldest is None or queue[i].ticket < oldest.ticket):
                    oldest = queue[i]
        if oldest is not None:
            oldest.wake(self)

    def wake_all(self, value: object) -> None:
        """Wake all that saw something other than `value`. Those that gave way go on one by one."""
        if not self.woken:  # or each of a crowd that woke together would walk the crowd again
            for seen, queue in self.items():
                if seen not in (id(value), id(_NOTHING)):
                    for waiter in queue:
                        waiter.wake(self)
        self.wake_next(value)

    def go_before(self, waiter: Waiter | None) -> bool:
        """Whether a woken one has the right of way over `waiter`, or else over a new call.

        One that has retried since `waiter` last did has used that right. Otherwise, waiters that
        can never go on would block a busy variable for good.
        """
        if waiter is None:
            return True
        for other in self.woken:
            if other.ticket > waiter.ticket:
                break
            if other.tried < waiter.tried:
                return True
        return False
