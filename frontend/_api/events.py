"""The iterators that `stream` gives."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

import attrs
import msgspec
import trio

from kernel._events import Audience, Event, Output
from kernel._util import open_plain_nursery
from kernel.errors import RunError

from .._loops import soon
from .bridge import Portal, SyncPortal

_MANY = 256  # unread events that hold each speaker back


@attrs.define(eq=False, repr=False)
class Feed(Audience):
    """A run's events, on their way to a reader in any thread.

    A channel belongs to one loop, and to cross to that costs several times what a token does. Here
    each side signs up to be woken and then looks again, so it needs no lock and misses no change.
    """

    events: deque[Event] = attrs.Factory(deque)
    readers: deque[Callable[[], object]] = attrs.Factory(deque)
    has_ended: bool = False
    error: BaseException | None = None
    _speakers: deque[Callable[[], object]] = attrs.Factory(deque)
    _wake_giver: Callable[[], object] | None = None  # until the first output is read

    def tell(self, event: Event) -> None:
        self.events.append(event)
        _wake(self.readers)

    async def wait_for_room(self) -> None:
        while len(self.events) >= _MANY:
            room = trio.Event()
            self._speakers.append(partial(soon, trio.lowlevel.current_trio_token(), room.set))
            if len(self.events) >= _MANY:
                await room.wait()

    async def send(self, values: list[Any]) -> None:
        for value in msgspec.to_builtins(values):
            self.tell(Output(value))
        await self.wait_for_room()

    async def hand_over(self, outputs: list[Any]) -> None:
        """Tell the outputs, and wait until the reader has come to them."""
        taken = trio.Event()
        self._wake_giver = partial(soon, trio.lowlevel.current_trio_token(), taken.set)
        for output in outputs:
            self.tell(Output(output))
        try:
            if outputs:
                await taken.wait()
        except trio.Cancelled:  # the reader may leave as soon as it has one
            if self._wake_giver is not None:
                raise

    async def fill(self, produce: Callable[[Feed], Awaitable[object]]) -> None:
        try:
            await produce(self)
        except Exception as error:
            self.error = error
        except BaseException:  # so that a stream which is cut short never passes for a whole one
            self.error = trio.ClosedResourceError("the run has been cancelled")
            raise
        finally:
            self.has_ended = True
            _wake(self.readers)

    @property
    def is_ready(self) -> bool:
        return bool(self.events) or self.has_ended

    def take(self, end: type[Exception]) -> Event:
        """After the last event, raise the run's failure once, and then `end`."""
        if not self.events:
            error, self.error = self.error, None
            raise error or end
        event = self.events.popleft()
        if (wake := self._wake_giver) and isinstance(event, Output):
            self._wake_giver = None
            wake()
        if len(self.events) <= _MANY // 2:
            _wake(self._speakers)
        return event


def _wake(sleepers: deque[Callable[[], object]]) -> None:
    while sleepers:
        sleepers.popleft()()


@attrs.frozen(eq=False, repr=False)
class _Events:
    """An async iterator, or with a `SyncPortal` a plain one."""

    _feed: Feed
    _portal: Any

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._feed.is_ready:
            wake, wait = self._portal.signal()
            self._feed.readers.append(wake)
            if not self._feed.is_ready:
                await wait()
        return self._feed.take(StopAsyncIteration)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not self._feed.is_ready:
            wake, wait = self._portal.signal()
            self._feed.readers.append(wake)
            if not self._feed.is_ready:
                wait()
        return self._feed.take(StopIteration)


@asynccontextmanager
async def open_events(
    portal: Portal | SyncPortal, produce: Callable[[Feed], Awaitable[object]]
) -> AsyncIterator[_Events]:
    """Run `produce` during the block. An unread `RunError` is dropped, as unread events are."""
    async with open_plain_nursery() as nursery:
        nursery.start_soon((feed := Feed()).fill, produce)
        yield _Events(feed, portal)
        nursery.cancel_scope.cancel()
    if feed.error is not None and not isinstance(feed.error, RunError | trio.ClosedResourceError):
        raise feed.error
