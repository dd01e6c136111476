"""What a stage sees of the engine that runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import attrs

from .._queue import Queue
from ..stm import Tx
from ._context import Caller, Context, Trail

T = TypeVar("T")

START = -1  # the input, and the line, of values that depend on no input


@attrs.define(eq=False, repr=False)
class Origin:
    """Where a value comes from."""

    input: int  # the number of the latest input that it depends on, in its own instance
    line: int  # of the run's input that it descends from. A latest or seeded side adds none
    trail: Trail
    # The tracked queues that its delivery has entered. One delivery has one such list.
    reached: list[Any]


Entry: TypeAlias = tuple[Any, Origin]
Sends: TypeAlias = tuple[tuple[str, Any], ...]  # values by port, for one delivery


class Host(Caller):
    """Where a stage works. This one has no wires; the engine's is a node of a running network."""

    __slots__ = ("__weakref__", "inbox", "state", "waits_for")

    def __init__(self, context: Context, name: str, path: str) -> None:
        super().__init__(context, name, path)
        self.inbox: dict[str, Queue] = {}  # of entries, at each input port that is wired
        self.state: Any = None  # the stage's own. It is replaced, never mutated, so it can be saved
        self.waits_for = ""  # for the report of a stuck run

    def is_wired(self, output: str) -> bool:
        return False

    async def emit(self, *sends: tuple[str, Any]) -> None:
        """Deliver values from these ports, in one transaction."""
        await self.emit_or(sends, Tx.retry)

    async def emit_or(self, sends: Sends, fn: Callable[[Tx], T]) -> T | None:
        """Like `emit`, but if a queue is full and `fn` can commit, give its result instead."""
        return None

    async def until(self, fn: Callable[[Tx], T]) -> T:
        """Commit `fn`, which may retry until a value comes to the inbox."""
        return await self.commit(fn)
