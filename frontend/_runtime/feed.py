"""A run's events, as a stream that holds the run back while its reader is behind."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from kernel._events import Audience, Event
from kernel._util import open_plain_nursery
from kernel.errors import RunError

_MANY = 256  # unread events that hold each speaker back


class Feed(Audience):
    """The `Audience` of a run, and the reader's end."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._changed = trio.Event()
        self._has_ended = False
        self._error: Exception | None = None

    def tell(self, event: Event) -> None:
        self._events.append(event)
        if len(self._events) == 1:
            self._wake()

    async def wait_for_room(self) -> None:
        while len(self._events) >= _MANY:
            await self._changed.wait()

    async def receive_batch(self) -> list[Event]:
        """Wait for events, and take them all. At the end it gives none, or raises the failure."""
        await trio.lowlevel.checkpoint()
        while not (self._events or self._has_ended):
            await self._changed.wait()
        events, self._events = self._events, []
        self._wake()
        if not events and (error := self._error) is not None:
            self._error = None
            raise error
        return events

    async def _fill(self, produce: Callable[[Audience], Awaitable[object]]) -> None:
        try:
            await produce(self)
        except Exception as error:
            self._error = error
        finally:
            self._has_ended = True
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


@asynccontextmanager
async def open_feed(produce: Callable[[Audience], Awaitable[object]]) -> AsyncIterator[Feed]:
    """Run `produce` during the block. An unread `RunError` is dropped, as unread events are."""
    feed = Feed()
    async with open_plain_nursery() as nursery:
        nursery.start_soon(feed._fill, produce)
        yield feed
        nursery.cancel_scope.cancel()
    if feed._error is not None and not isinstance(feed._error, RunError):
        raise feed._error
