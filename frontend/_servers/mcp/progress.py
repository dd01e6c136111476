"""Tells an MCP client that a run is alive, and how far it has come."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from typing import TypeAlias

import attrs
import trio

from kernel._doors import Watch
from kernel._events import Instrument
from kernel._util import open_plain_nursery
from kernel.door import CallWork, ModelWork, subscribe

_HEARTBEAT = 2.0  # seconds; many clients give up on a call that is silent for a minute

Report: TypeAlias = Callable[[float, float | None, str], Awaitable[None]]


@attrs.define(eq=False, repr=False)
class _Progress(Instrument):
    follows = ModelWork, CallWork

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

    @contextmanager
    def during(self, work: ModelWork | CallWork) -> Iterator[None]:
        self.working.append(work.site.name)
        yield
        self.working.remove(work.site.name)
        if isinstance(work, ModelWork):
            self.finished += 1
            self.changed.set()


@asynccontextmanager
async def reporting(report: Report) -> AsyncIterator[Watch]:
    """Report after each model call of the run that has this `Watch`, and between them."""
    progress = _Progress()
    async with open_plain_nursery() as nursery:
        nursery.start_soon(progress.keep_reporting, report)
        yield partial(subscribe, progress)
        nursery.cancel_scope.cancel()
