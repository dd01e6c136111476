"""A worker's budget: the local one, with its account in the batch's ledger."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import count

import attrs
import trio
from temporalio.service import RPCError

from kernel._doors import Account, Amounts, Ask, Budget, Grant
from kernel._providers import Prices
from kernel.door import Door, Site

from .connection import GRACE_SECONDS, Connection
from .ledger import Ledger, Request, open_ledger
from .mailbox import Answer, Mailbox, Slot
from .messages import Limits

_LEASE = 45.0  # seconds. Holds are renewed, and waiting requests repeated, three times as often
_MOST_WAITING = 8  # of one attempt's requests at the ledger, whose state must fit in a payload


class SharedBudget(Budget):
    """The door of one attempt at the input whose workflow is `id`."""

    def __init__(
        self,
        inner: Door,
        limits: Limits,
        connection: Connection,
        mailbox: Mailbox,
        id: str,
        attempt: str,
    ) -> None:
        calls, tokens, cost = limits.max_calls, limits.max_tokens, limits.max_cost
        super().__init__(inner, calls, tokens, cost, Prices.load(limits.prices))
        self._connection = connection
        self._mailbox = mailbox
        self._ledger = limits.ledger
        self._id = id
        self._attempt = attempt
        self._waiting = trio.Semaphore(_MOST_WAITING)
        self._holds: dict[str, str] = {}  # the ledger's key, by this budget's

    async def write_off(self) -> None:
        await self._tell(Ledger.write_off, f"{self._id} ")

    async def keep_renewing(self) -> None:
        while True:
            await trio.sleep(_LEASE / 3)
            if self._holds:
                await self._tell(Ledger.renew, list(self._holds.values()), _LEASE)

    async def _reserve(self, site: Site, ask: Ask) -> Grant:
        if ask.max_calls is None and not ask.claims:
            return Grant("go", ask.wanted)
        name = f"{self._id} {self._attempt} {ask.key}"
        slot = Slot()
        try:
            async with self._waiting:
                with self._mailbox.expecting(name, slot):
                    answer = await self._ask(name, ask, slot)
        except BaseException:  # the ledger itself takes back an answer that comes after this
            if slot.answer is not None:
                await self._tell_surely(Ledger.settle, slot.answer.key, {})
                if slot.answer.is_call:
                    await self._refund(site)
            raise
        if answer.grant.verdict == "go" and ask.claims:
            self._holds[ask.key] = answer.key
        return answer.grant

    async def _settle(self, site: Site, key: str, amounts: Amounts) -> None:
        if (held := self._holds.pop(key, None)) is not None:
            await self._tell_surely(Ledger.settle, held, amounts)

    async def _refund(self, site: Site) -> None:
        await self._tell_surely(Ledger.refund)

    async def _ask(self, name: str, ask: Ask, slot: Slot) -> Answer:
        """Repeating a request shows that its worker lives, and has the ledger check the leases."""
        connection, repeats = self._connection, count()
        while slot.answer is None:
            keyed = attrs.evolve(ask, key=f"{name} {next(repeats)}")
            request = Request(keyed, name, self._mailbox.task_queue, _LEASE)
            await connection.loop.run(open_ledger, connection, self._ledger, Account(), request)
            with trio.move_on_after(_LEASE / 3):
                await slot.filled.wait()
        return slot.answer

    async def _tell_surely(self, signal: Callable[..., None], *args: object) -> None:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await self._tell(signal, *args)

    async def _tell(self, signal: Callable[..., None], *args: object) -> None:
        """A signal that is refused loses nothing: what it would have released stays counted."""
        ledger = self._connection.client.get_workflow_handle(self._ledger)
        with suppress(RPCError):
            await self._connection.loop.run(lambda: ledger.signal(signal, args=args))
