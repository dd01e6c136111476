"""What a stage sees of the engine that runs it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar

import attrs

from .._events import Voice
from ..door import Request, Site
from ..stm import Tx
from ._context import Context, Trail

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


class Inbox(Protocol):
    """The queue at one input port. None of these retries."""

    def size(self, tx: Tx) -> int: ...

    def peek(self, tx: Tx) -> Entry | None: ...

    def take(self, tx: Tx) -> Entry | None: ...


class Host(Protocol):
    """One node of a running network. Its `str` names the node for a message."""

    name: str
    path: str
    context: Context
    state: Any  # the stage's own. It is replaced, never mutated, so that it can be saved
    trail: Trail  # of the value in hand, and of the calls made for it
    site: Site | None  # of the last call
    waits_for: str  # for the report of a stuck run

    @property
    def inbox(self) -> Mapping[str, Inbox]:
        """The input ports that are wired."""

    @property
    def input(self) -> int:
        """The line of the run's input that the value in hand descends from, or `START`."""

    def is_wired(self, output: str) -> bool: ...

    def call(self, request: Request, *, voice: Voice | None = None) -> Awaitable[Any]:
        """Ask the door. `voice` hears a model's reply as it is written."""

    def emit(self, *sends: tuple[str, Any]) -> Awaitable[None]:
        """Deliver values from these ports, in one transaction."""

    def emit_or(self, send: tuple[str, Any], fn: Callable[[Tx], T]) -> Awaitable[T | None]:
        """Like `emit`, but if a queue is full and `fn` can commit, give its result instead."""

    def until(self, fn: Callable[[Tx], T]) -> Awaitable[T]:
        """Commit `fn`, which may retry until a value comes to the inbox."""

    def mark(self, what: str) -> Awaitable[None]:
        """Give the next act a place in a journal's order."""

    def within(self, path: str, *, fresh: bool) -> Context:
        """The context for a private instance."""
