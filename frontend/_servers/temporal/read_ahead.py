"""A batch's inlet that takes inputs early, for as long as they are needed to find its account."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import trio

from kernel._util import open_plain_nursery
from kernel.errors import Suspended
from kernel.net._batch import Batch, BatchIn
from kernel.stm import TVar, Tx, atomically, atomically_nowait

from .batches import AccountFinder


@attrs.frozen(eq=False, repr=False)
class _ReadAhead(BatchIn):
    _finder: AccountFinder
    _ahead: deque[tuple[int, Any]] = attrs.Factory(deque)  # lines and values
    _is_empty: TVar[bool] = attrs.Factory(lambda: TVar(True, "batch.nothing_ahead"))

    async def send_batch(self, values: Sequence[Any], lines: Sequence[int] = ()) -> None:
        await atomically(self._require_open)
        for place, value in enumerate(values):
            count = self._finder.see(value)
            self._ahead.append((lines[place] if lines else count, value))
        atomically_nowait(self._is_empty.set, not self._ahead)
        await atomically(self._wants_more)

    async def aclose(self) -> None:
        atomically_nowait(self._finder.closed.set, True)
        await trio.lowlevel.checkpoint()

    def _require_open(self, tx: Tx) -> None:
        if (stop := self._batch.stop.get(tx)) is not None:
            raise stop
        if self._finder.closed.get(tx):
            raise trio.ClosedResourceError("this run's inlet is closed")

    def _wants_more(self, tx: Tx) -> None:
        if not self._is_empty.get(tx) and not self._finder.needs_input.get(tx):
            self._require_open(tx)
            tx.check(False)

    def _has_more(self, tx: Tx) -> bool:
        tx.check(not self._is_empty.get(tx) or self._finder.closed.get(tx))
        return not self._is_empty.get(tx)

    async def _pass_on(self, inlet: BatchIn) -> None:
        with suppress(Suspended):  # the sender and the outlet raise it too
            while await atomically(self._has_more):
                line, value = self._ahead[0]
                await inlet.send_batch([value], [line])
                self._ahead.popleft()
                atomically_nowait(self._is_empty.set, not self._ahead)
            await inlet.aclose()


@asynccontextmanager
async def reading_ahead(batch: Batch, finder: AccountFinder) -> AsyncIterator[Batch]:
    inlet = _ReadAhead(batch.inlet._batch, batch.inlet._recorded, finder)
    async with open_plain_nursery() as nursery:
        nursery.start_soon(inlet._pass_on, batch.inlet)
        yield Batch(inlet, batch.outlet)
        nursery.cancel_scope.cancel()
