"""The iterators that `stream` gives."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import attrs

from kernel._events import Audience, Event

from .._runtime import Feed, open_feed
from .bridge import Portal, SyncPortal


@attrs.frozen(eq=False, repr=False)
class _Events:
    """It takes events by the batch, as each crossing between threads costs more than many do."""

    _feed: Feed
    _portal: Portal
    _taken: deque[Event] = attrs.Factory(deque)

    def __aiter__(self) -> _Events:
        return self

    async def __anext__(self) -> Event:
        if not self._taken:
            self._taken.extend(await self._portal.run(self._feed.receive_batch, self._taken.extend))
        if not self._taken:
            raise StopAsyncIteration
        return self._taken.popleft()


@asynccontextmanager
async def open_events(
    portal: Portal, produce: Callable[[Audience], Awaitable[object]]
) -> AsyncIterator[AsyncIterator[Event]]:
    """For a `Block`."""
    async with open_feed(produce) as feed:
        yield _Events(feed, portal)


@contextmanager
def open_events_sync(
    portal: SyncPortal, produce: Callable[[Audience], Awaitable[object]]
) -> Iterator[Iterator[Event]]:
    def events() -> Iterator[Event]:
        while batch := portal.run(feed.receive_batch):
            yield from batch

    with portal.enter(open_feed(produce)) as feed:
        yield events()
