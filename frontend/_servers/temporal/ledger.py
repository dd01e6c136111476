"""A whole batch's budget: a workflow keeps the account, and each worker's door asks it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

import attrs
import trio
from msgspec import msgpack
from temporalio import workflow
from temporalio.client import WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from kernel._doors import Budget, Claim, Meter, out_of_calls, out_of_room
from kernel._providers import Prices
from kernel._util import open_plain_nursery
from kernel.door import Door, ModelCall, Site
from kernel.stm import atomically_nowait

from .connection import GRACE_SECONDS, Connection
from .messages import Limits

_KEPT = timedelta(days=30)  # at least, after the last call
_MOST_UPDATES = 500  # in one run of the workflow; Temporal allows 2,000
# Seconds that others wait for a hold, unless it is renewed. A dead worker's holds cannot be left to
# its inputs' next attempts: those need slots, which the inputs that wait may have filled.
_LEASE = 60.0


@attrs.frozen
class _Ask:
    key: tuple[str, str]  # the input's workflow, and the call
    max_calls: float
    meters: dict[str, tuple[float, Claim]]  # by flag: the limit, and what this call needs
    least: int = 0  # tokens of reply
    wanted: int = 0
    lease: float = 0


@attrs.frozen
class _Grant:
    verdict: Literal["go", "ask again", "no calls", "no room"]
    length: int = 0
    tightest: str = ""
    spent: float = 0  # on that meter


@attrs.define
class _Hold:
    amounts: dict[str, float]
    due: float  # when its lease ends: the amounts then stay held, but nobody waits for them


@attrs.define
class _Account:
    calls: int = 0
    spent: dict[str, float] = attrs.Factory(dict)
    holds: dict[tuple[str, str], _Hold] = attrs.Factory(dict)

    def reserve(self, ask: _Ask, now: float) -> _Grant:
        if self.calls >= ask.max_calls:
            return _Grant("no calls")
        if not ask.meters:
            self.calls += 1
            return _Grant("go")
        room, flag = min(
            (claim.room(most - self._taken(flag)), flag)
            for flag, (most, claim) in ask.meters.items()
        )
        if room < ask.wanted:
            if self.last_due() > now:
                return _Grant("ask again")
            if room < ask.least:
                return _Grant("no room", 0, flag, self._taken(flag))
        length = int(min(room, ask.wanted))
        amounts = {flag: claim.amount(length) for flag, (_, claim) in ask.meters.items()}
        self.calls += 1
        self.holds[ask.key] = _Hold(amounts, now + ask.lease)
        return _Grant("go", length, flag, self.spent.get(flag, 0))

    def settle(self, key: tuple[str, str], amounts: dict[str, float]) -> None:
        if self.holds.pop(key, None) is not None:
            for flag, amount in amounts.items():
                self.spent[flag] = self.spent.get(flag, 0) + amount

    def last_due(self) -> float:
        return max((hold.due for hold in self.holds.values()), default=0)

    def _taken(self, flag: str) -> float:
        return self.spent.get(flag, 0) + sum(h.amounts.get(flag, 0) for h in self.holds.values())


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
    async def reserve(self, ask: bytes) -> bytes:
        self._updates += 1
        now, settled = workflow.time(), self._settled
        grant = self._account.reserve(msgpack.decode(ask, type=_Ask), now)
        if grant.verdict == "ask again":  # wait, but grant nothing: the asker may be gone by then
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._settled != settled or self._is_full(),
                    timeout=self._account.last_due() - now,
                )
        return msgpack.encode(grant)

    @workflow.signal
    def settle(self, id: str, call: str, amounts: dict[str, float]) -> None:
        self._account.settle((id, call), amounts)
        self._settled += 1

    @workflow.signal
    def renew(self, id: str, call: str, lease: float) -> None:
        self._updates += 1  # it lengthens the history too
        if (hold := self._account.holds.get((id, call))) is not None:
            hold.due = workflow.time() + lease

    @workflow.signal
    def write_off(self, id: str) -> None:
        """Charge the holds of this input's earlier attempts in full, as their cost is unknown."""
        for key, hold in list(self._account.holds.items()):
            if key[0] == id:
                self.settle(*key, hold.amounts)


class SharedBudget(Budget):
    """The door of one attempt at the input whose workflow is `id`."""

    def __init__(
        self, inner: Door, limits: Limits, connection: Connection, id: str, attempt: str
    ) -> None:
        calls, tokens, cost = limits.max_calls, limits.max_tokens, limits.max_cost
        super().__init__(inner, calls, tokens, cost, Prices.load(limits.prices))
        self._most = float("inf") if calls is None else calls
        self._connection = connection
        self._ledger = connection.client.get_workflow_handle(limits.ledger)
        self._id = id
        self._attempt = attempt

    async def write_off(self) -> None:
        with suppress(RPCError):  # there is no ledger until a call has been made
            await self._tell(Ledger.write_off, self._id)

    def _key(self, site: Site) -> tuple[str, str]:
        return self._id, f"{self._attempt} {site.path} {site.index}"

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
            while self._meters:
                await trio.sleep(_LEASE / 2)
                with suppress(RPCError):  # a hold whose lease lapses is still counted
                    await self._tell(Ledger.renew, *self._key(site), _LEASE)

    async def _take_call(self, site: Site) -> None:
        await self._ask(_Ask(self._key(site), self._most, {}))

    async def _hold(self, site: Site, request: ModelCall, claims: list[Claim]) -> tuple[int, Meter]:
        model, meters = request.model, {meter.flag: meter for meter in self._meters}
        needs = {m.flag: (m.most, claim) for m, claim in zip(self._meters, claims, strict=True)}
        lengths = 1 + (model.thinking_budget or 0), model.max_tokens
        try:
            grant = await self._ask(_Ask(self._key(site), self._most, needs, *lengths, _LEASE))
        except trio.Cancelled:  # it may have been granted all the same
            with suppress(RPCError):
                await self._release(site, [], [0.0 for _ in claims])
            raise
        tightest = meters[grant.tightest]
        atomically_nowait(tightest.spent.set, grant.spent)
        if grant.verdict == "no room":
            raise out_of_room(tightest)
        return grant.length, tightest

    async def _release(self, site: Site, held: list[float], spent: list[float]) -> None:
        amounts = {meter.flag: amount for meter, amount in zip(self._meters, spent, strict=True)}
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await self._tell(Ledger.settle, *self._key(site), amounts)

    async def _tell(self, signal: Callable[..., None], *args: object) -> None:
        await self._connection.loop.run(lambda: self._ledger.signal(signal, args=args))

    async def _ask(self, ask: _Ask) -> _Grant:
        grant = _Grant("ask again")
        while grant.verdict == "ask again":
            grant = msgpack.decode(await self._connection.loop.run(self._update, ask), type=_Grant)
        if grant.verdict == "no calls":
            raise out_of_calls(self._most)
        return grant

    async def _update(self, ask: _Ask) -> bytes:
        opening = WithStartWorkflowOperation(
            Ledger.run,
            msgpack.encode(_Account()),
            id=self._ledger.id,
            task_queue=self._connection.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        return await self._connection.client.execute_update_with_start_workflow(
            Ledger.reserve, msgpack.encode(ask), start_workflow_operation=opening
        )
