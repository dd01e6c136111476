"""Tells an MCP client that a run is alive, and how far it has come."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from typing import Any, TypeAlias

import attrs
import trio

from kernel._doors import Watch
from kernel._util import open_plain_nursery
from kernel.door import Door, InFront, ModelCall, Request, Site

_HEARTBEAT = 2.0  # seconds; many clients give up on a call that is silent for a minute

Report: TypeAlias = Callable[[float, float | None, str], Awaitable[None]]


@attrs.define(eq=False, repr=False)
class _Progress:
    finished: int = 0
    working: list[str] = attrs.Factory(list)
    changed: trio.Event = attrs.Factory(trio.Event)

    async def keep_reporting(self, report: Report) -> None:
        for number in count(1):  # the protocol wants each report to be higher than the last
            with trio.move_on_after(_HEARTBEAT):
                await self.changed.wait()
            self.changed = trio.Event()
            waits = f"; waiting for {', '.join(dict.fromkeys(self.working))}" * bool(self.working)
            await report(number, None, f"model calls finished: {self.finished}{waits}")


class _Counting(InFront):
    def __init__(self, inner: Door, progress: _Progress) -> None:
        super().__init__(inner)
        self._progress = progress

    async def call(self, site: Site, request: Request) -> Any:
        progress = self._progress
        progress.working.append(site.name)
        try:
            return await self.inner.call(site, request)
        finally:
            progress.working.remove(site.name)
            if isinstance(request, ModelCall):
                progress.finished += 1
                progress.changed.set()


@asynccontextmanager
async def reporting(report: Report) -> AsyncIterator[Watch]:
    """Report after each model call of the run that has this `Watch`, and between them."""
    progress = _Progress()
    async with open_plain_nursery() as nursery:
        nursery.start_soon(progress.keep_reporting, report)
        yield lambda door: _Counting(door, progress)
        nursery.cancel_scope.cancel()
