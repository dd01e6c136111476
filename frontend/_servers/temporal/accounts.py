"""Which account a batch spends from in format 3: that of its name, or else of its whole input."""

from __future__ import annotations

import logging
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import trio

from kernel._util import open_plain_nursery
from kernel.errors import Suspended
from kernel.net import Batch, BatchIn

from .connection import Connection
from .messages import digest, workflow_id
from .migrations import stored_account

_SILENCE = 10  # seconds, after which a user is told why nothing has started


class AccountFinder:
    """Is shown a batch's inputs in order: all of them, unless the user has named the batch."""

    def __init__(self, connection: Connection, batch: str, *, is_named: bool) -> None:
        self._connection = connection
        self._batch = batch
        self._is_named = is_named
        self._first = ""  # the ID of the first input's workflow
        self._digests = array("Q", [0])  # of the first 0, 1, 2... inputs
        self._lock = trio.Lock()
        self._account = ""

    def see(self, number: int, value: object) -> None:
        self._first = self._first or workflow_id(self._batch, number, value)
        self._digests.append(int(digest(self._digests[-1], value)[:16], 16))

    async def find(self) -> str:
        async with self._lock:
            if not self._account:
                inputs = self._first, self._digests[:], not self._is_named
                connection = self._connection
                stored = await connection.loop.run(stored_account, connection.client, *inputs)
                whole = "" if self._is_named else f"-{self._digests[-1]:016x}"
                self._account = stored or f"{self._batch}-account{whole}"
            return self._account


@attrs.frozen(eq=False, repr=False)
class _Gathering(BatchIn):
    _inputs: list[tuple[int, Any]] = attrs.Factory(list)  # lines and values
    _closed: trio.Event = attrs.Factory(trio.Event)

    async def send_batch(self, values: Sequence[Any], lines: Sequence[int] = ()) -> None:
        await trio.lowlevel.checkpoint()
        if self._closed.is_set():
            raise trio.ClosedResourceError("this run's inlet is closed")
        start = len(self._inputs) + 1
        self._inputs.extend(zip(lines or range(start, start + len(values)), values, strict=True))

    async def aclose(self) -> None:
        self._closed.set()
        await trio.lowlevel.checkpoint()

    async def _pass_on(self, inlet: BatchIn, finder: AccountFinder) -> None:
        with trio.move_on_after(_SILENCE):
            await self._closed.wait()
        if not self._closed.is_set():
            logging.getLogger("plumb").warning(
                "a batch with a budget and no name starts when its input ends. To start each "
                "input as it comes, name the batch with --batch"
            )
            await self._closed.wait()
        for number, (_, value) in enumerate(self._inputs):
            finder.see(number, value)
        with suppress(Suspended):  # the outlet raises it too
            for line, value in self._inputs:
                await inlet.send_batch([value], [line])
        await inlet.aclose()


@asynccontextmanager
async def gathering(batch: Batch, finder: AccountFinder) -> AsyncIterator[Batch]:
    """The same batch, which starts no input before `finder` has seen them all."""
    inlet = _Gathering(batch.inlet.batch, batch.inlet.recorded)
    async with open_plain_nursery() as nursery:
        nursery.start_soon(inlet._pass_on, batch.inlet, finder)
        yield Batch(inlet, batch.outlet)
        nursery.cancel_scope.cancel()
