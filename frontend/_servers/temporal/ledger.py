"""A whole batch's budget: a workflow keeps the account, and each worker's door asks it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import attrs
import trio
from msgspec import msgpack
from temporalio import workflow
from temporalio.client import WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from kernel._doors import Account, Amounts, Ask, Budget, Grant
from kernel._providers import Prices
from kernel._util import open_plain_nursery
from kernel.door import Door, ModelCall, Site

from .connection import GRACE_SECONDS, Connection
from .messages import Limits

_KEPT = timedelta(days=30)  # at least, after the last call
_MOST_UPDATES = 500  # in one run of the workflow; Temporal allows 2,000
# Seconds that others wait for a hold, unless it is renewed. A dead worker's holds cannot be left to
# its inputs' next attempts: those need slots, which the inputs that wait may have filled.
_LEASE = 60.0


@attrs.define
class _Account:
    account: Account = attrs.Factory(Account)
    # When each hold's lease ends: the amounts then stay held, but nobody waits for them.
    due: dict[str, float] = attrs.Factory(dict)

    def reserve(self, ask: Ask, lease: float, now: float) -> Grant:
        self.account, grant = self.account.reserve(ask, may_wait=self.last_due() > now)
        if ask.key in self.account.holds:
            self.due[ask.key] = now + lease
        return grant

    def settle(self, key: str, amounts: Amounts) -> None:
        self.account = self.account.settle(key, amounts)
        self.due.pop(key, None)

    def last_due(self) -> float:
        return max(self.due.values(), default=0)


@workflow.defn(name="plumb.budget", sandboxed=False)
class Ledger:
    @workflow.init
    def __init__(self, account: bytes) -> None:
        self._account = msgpack.decode(account, type=_Account)
        self._updates = self._settled = 0

    @workflow.run
    async def run(self, account: bytes) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(self._is_full, timeout=_KEPT)
        await workflow.wait_condition(workflow.all_handlers_finished)
        if self._updates:
            workflow.continue_as_new(msgpack.encode(self._account))

    def _is_full(self) -> bool:
        return self._updates >= _MOST_UPDATES

    @workflow.update
    async def reserve(self, data: bytes) -> bytes:
        self._updates += 1
        now, settled = workflow.time(), self._settled
        grant = self._account.reserve(*msgpack.decode(data, type=tuple[Ask, float]), now)
        if grant.verdict == "wait":  # wait, but grant nothing: the asker may be gone by then
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._settled != settled or self._is_full(),
                    timeout=self._account.last_due() - now,
                )
        return msgpack.encode(grant)

    @workflow.signal
    def settle(self, key: str, amounts: dict[str, float]) -> None:
        self._account.settle(key, amounts)
        self._settled += 1

    @workflow.signal
    def renew(self, call: str, lease: float) -> None:
        self._updates += 1  # it lengthens the history too
        for key in self._account.due:
            if key.startswith(call):
                self._account.due[key] = workflow.time() + lease

    @workflow.signal
    def refund(self) -> None:
        self._account.account = self._account.account.refund()

    @workflow.signal
    def write_off(self, id: str) -> None:
        """Charge the holds of this input's earlier attempts in full, as their cost is unknown."""
        for key, hold in list(self._account.account.holds.items()):
            if key.startswith(f"{id} "):
                self.settle(key, hold)


class SharedBudget(Budget):
    """The door of one attempt at the input whose workflow is `id`."""

    def __init__(
        self, inner: Door, limits: Limits, connection: Connection, id: str, attempt: str
    ) -> None:
        calls, tokens, cost = limits.max_calls, limits.max_tokens, limits.max_cost
        super().__init__(inner, calls, tokens, cost, Prices.load(limits.prices))
        self._connection = connection
        self._ledger = connection.client.get_workflow_handle(limits.ledger)
        self._id = id
        self._attempt = attempt

    async def write_off(self) -> None:
        with suppress(RPCError):  # there is no ledger until a call has been made
            await self._tell(Ledger.write_off, self._id)

    def _key(self, site: Site) -> str:
        return f"{self._id} {self._attempt} {site.path} {site.index} "

    async def _call_model(self, site: Site, request: ModelCall) -> Any:
        renewing = trio.CancelScope(shield=True)  # or its cancellation would drop a paid reply
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._keep_renewing, site, renewing)
            try:
                return await super()._call_model(site, request)
            finally:
                renewing.cancel()

    async def _keep_renewing(self, site: Site, scope: trio.CancelScope) -> None:
        with scope:
            while self._limits:
                await trio.sleep(_LEASE / 2)
                with suppress(RPCError):  # a hold whose lease lapses is still counted
                    await self._tell(Ledger.renew, self._key(site), _LEASE)

    async def _reserve(self, site: Site, ask: Ask) -> Grant:
        if ask.max_calls is None and not ask.claims:
            return Grant("go", ask.wanted)
        shared, grant = attrs.evolve(ask, key=self._key(site) + ask.key), Grant("wait")
        try:
            while grant.verdict == "wait":
                answer = await self._connection.loop.run(self._update, shared)
                grant = msgpack.decode(answer, type=Grant)
        except trio.Cancelled:  # it may have been granted all the same
            with suppress(RPCError):
                await self._settle(site, ask.key, {})
            raise
        return grant

    async def _settle(self, site: Site, key: str, amounts: Amounts) -> None:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await self._tell(Ledger.settle, self._key(site) + key, amounts)

    async def _refund(self, site: Site) -> None:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await self._tell(Ledger.refund)

    async def _tell(self, signal: Callable[..., None], *args: object) -> None:
        await self._connection.loop.run(lambda: self._ledger.signal(signal, args=args))

    async def _update(self, ask: Ask) -> bytes:
        opening = WithStartWorkflowOperation(
            Ledger.run,
            msgpack.encode(_Account()),
            id=self._ledger.id,
            task_queue=self._connection.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        return await self._connection.client.execute_update_with_start_workflow(
            Ledger.reserve, msgpack.encode((ask, _LEASE)), start_workflow_operation=opening
        )
