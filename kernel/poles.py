"""The two ends of anything that values pass through, and channels, which have both."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol, TypeVar

import trio

from ._broadcast import Broadcast, open_broadcast
from ._channel import Channel, ChannelIn, ChannelOut, ChannelStatistics, open_channel
from ._ends import In, Out, Poles, prefix, suffix
from ._util import open_plain_nursery
from .policies import Linear
from .stm import Tx, atomically_nowait

__all__ = [
    "Broadcast",
    "Channel",
    "ChannelIn",
    "ChannelOut",
    "ChannelStatistics",
    "In",
    "Out",
    "Poles",
    "open_broadcast",
    "open_channel",
    "pipe",
    "prefix",
    "select",
    "suffix",
]

A = TypeVar("A")
B = TypeVar("B", covariant=True)
C = TypeVar("C")


class _Readable(Protocol[B]):
    def read(self, tx: Tx, /) -> B: ...


def select(tx: Tx, *outlets: _Readable[B]) -> tuple[int, B]:
    """Take one value from the first outlet that has one, and return `(index, value)`.

    It passes over outlets that have ended, and retries while the rest are empty. Raises
    `trio.EndOfChannel` once all have ended, `trio.ClosedResourceError` on reaching an outlet that
    was itself closed, and `TypeError` if an outlet has no `read(tx)`.
    """
    for outlet in outlets:
        if not hasattr(outlet, "read"):
            raise TypeError(
                f"select takes outlets that have `read(tx)`, not {outlet!r}: "
                "pass a channel's `.outlet`, and feed any other source into a channel"
            )
    ended = 0
    for index, outlet in enumerate(outlets):
        try:
            with tx.savepoint():
                taken = tx.or_else(partial(_take, outlet), lambda tx: None)
        except trio.EndOfChannel:
            ended += 1
        else:
            if taken is not None:
                return index, taken[0]
    tx.check(ended == len(outlets))
    raise trio.EndOfChannel


def _take(outlet: _Readable[B], tx: Tx) -> tuple[B]:
    return (outlet.read(tx),)


@asynccontextmanager
async def pipe(
    left: Poles[A, B], make_right: Callable[[ChannelOut[B]], Out[C]]
) -> AsyncIterator[Poles[A, C]]:
    """Pump `left` into a linear channel, and give that channel's outlet to `make_right`.

    The right side may read any number of values for each that it emits. Closing the inlet drains
    through. Leaving the block stops the pump, and abandons what is unread.

    Use it with `async with`. Entering does not block. An error in receiving from `left` cancels the
    block, and is raised from it.
    """
    between: Channel[B, Linear] = open_channel(name="pipe")
    right = make_right(between.outlet)

    async def pump() -> None:
        async for value in left.outlet:
            try:
                between.inlet.send_nowait(value)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                return  # the right side wants no more, or the block has ended
        await between.inlet.aclose()

    async with open_plain_nursery() as nursery:
        nursery.start_soon(pump)
        try:
            yield Poles(left.inlet, right)
        finally:
            nursery.cancel_scope.cancel()
            # A reader that outlives the block would otherwise wait for the pump for ever.
            atomically_nowait(between.inlet.close)
