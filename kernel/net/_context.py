"""What a network's tasks share with the run around them, and how they reach it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, TypeVarTuple

import attrs
import trio

from ..door import Door, Request, Site
from ..errors import RunError
from ..stm import Tx, _simulated, atomically, atomically_nowait

T = TypeVar("T")
Args = TypeVarTuple("Args")

_STREAK = 64  # commits that a task may make before it lets others run


class Order(Protocol):
    """Records the order of a run's commits, or enforces a recorded one."""

    def take_turn(self, tx: Tx, path: str, failure: RunError | None) -> None:
        """Called in each commit, with the failure that it acts on. Retries to hold it back."""


@attrs.define
class Notices:
    """Warnings. They go to the logger "plumb", and so to standard error unless it is set up."""

    _said: set[str] = attrs.Factory(set)
    _counts: Counter[str] = attrs.Factory(Counter)

    def once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("plumb").warning("%s", message)

    def count(self, what: str) -> None:
        self._counts[what] += 1

    def report_counts(self) -> None:
        for what, count in self._counts.items():
            self.once(f"{what}: {count}")


@attrs.frozen
class Context:
    door: Door
    notices: Notices = attrs.Factory(Notices)
    order: Order | None = None
    prefix: str = ""  # of the paths in this instance
    # By path. Unlike a node's state these never go back: a cancelled call keeps its number.
    counters: Counter[str] = attrs.Factory(Counter)

    def within(self, path: str, *, fresh: bool) -> Context:
        """For a private instance. A fresh one is never gone back to, so its counters go with it."""
        counters = Counter[str]() if fresh else self.counters
        return Context(self.door, self.notices, self.order, f"{path}/", counters)

    def number(self, path: str) -> int:
        number = self.counters[path]
        self.counters[path] = number + 1
        return number


class Caller:
    """One task's way to commit, and to call outside. Nothing else in a network does either."""

    __slots__ = ("_streak", "context", "name", "path")

    def __init__(self, context: Context, name: str, path: str) -> None:
        self.context = context
        self.name = name
        self.path = path
        self._streak = 0

    async def commit(
        self, fn: Callable[[Tx, *Args], T], *args: *Args, failure: RunError | None = None
    ) -> T:
        """Like `atomically`, but lets other tasks run only now and then, and never afterwards.

        So what the caller does next, up to its next `await`, has the commit's place in the order.
        """
        body = fn
        if (order := self.context.order) is not None:

            def body(tx: Tx, /, *args: *Args) -> T:
                order.take_turn(tx, self.path, failure)
                return fn(tx, *args)

        if not _simulated():
            self._streak += 1
            if self._streak < _STREAK:
                await trio.lowlevel.checkpoint_if_cancelled()
            else:
                self._streak = 0
                await trio.lowlevel.checkpoint()
            try:
                return atomically_nowait(body, *args)
            except trio.WouldBlock:
                self._streak = 0
        return await atomically(body, *args)

    async def mark(self, what: str, *, failure: RunError | None = None) -> None:
        """Give the caller's next act a place in the order: to start a call, or to cancel others."""
        marker = Caller(self.context, self.name, f"{self.path} {what}")
        await marker.commit(lambda tx: None, failure=failure)

    async def call(self, request: Request) -> Any:
        context = self.context
        if context.order is not None:
            await self.mark("call")
        site = Site(self.name, self.path, context.number(self.path))
        try:
            return await context.door.call(site, request)
        except RunError as error:
            error.args = (f"{self}: {error}",)
            raise

    def __str__(self) -> str:
        return self.name
