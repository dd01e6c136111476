"""Composition with a pump, for a right-hand side that keeps its own pace."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from .._util import open_plain_nursery
from ..policies import Linear
from ..stm import atomically_nowait
from ._channel import Channel, ChannelOut, open_channel
from ._ends import Out
from ._poles import Poles

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")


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
