"""One attempt at one input: the ordinary network, with its journal in Temporal."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import attrs
import msgspec
import trio
from temporalio.activity import Info

from kernel._doors import Budget, Outside, Script, open_servers, unattended
from kernel._providers import Prices, Providers
from kernel._types import unmarked
from kernel._util import open_plain_nursery
from kernel.door import Door
from kernel.errors import RunError, SettingsError
from kernel.journal import Change, Store, open_mirrored_store
from kernel.net import Plan

from ..._compiler import CompileError
from ..._runtime import DurableRunner, spent_by_run
from .budget import SharedBudget
from .connection import Connection
from .mailbox import Mailbox
from .messages import Job, Outcome, Ticket
from .migrations import ledger_of
from .permits import InWorkerFolder, Permits
from .record import Record
from .runs import open_run, terminate
from .waiting import SUFFIX

_JOBS_KEPT = 32


class Attempts:
    """Runs a worker's attempts. They share only compiled programs and connections to providers."""

    def __init__(
        self, connection: Connection, permits: Permits, providers: Providers, mailbox: Mailbox
    ) -> None:
        self._mailbox = mailbox
        self._connection = connection
        self._permits = permits
        self._providers = providers
        self._compiled: Callable[[bytes], tuple[Plan, Script | None]]
        self._compiled = lru_cache(_JOBS_KEPT)(self._compile)

    def _compile(self, data: bytes) -> tuple[Plan, Script | None]:
        job = msgspec.json.decode(data, type=Job)
        return self._permits.plan(job), None if job.script is None else Script.load(job.script)

    async def run(self, data: bytes, info: Info) -> Outcome:
        """Return the outcome of an input. If this raises, Temporal makes another attempt."""
        try:
            ticket = msgspec.json.decode(data, type=Ticket)
            plan, script = self._compiled(msgspec.json.encode(ticket.job))
        except (SettingsError, CompileError, msgspec.DecodeError) as error:
            return Outcome("refused", message=str(error))
        async with open_servers() as servers:
            door = InWorkerFolder(Outside(script, None, self._providers, servers))
            try:
                with unattended():
                    return await self._resume(plan, door, ticket, info)
            except RunError as error:  # the history is full
                return Outcome.of(error)

    async def _resume(self, plan: Plan, door: Door, ticket: Ticket, info: Info) -> Outcome:
        connection, id, run = self._connection, info.workflow_id or "", info.workflow_run_id
        loop, client = connection.loop, connection.client
        record = Record(client, id, run, info.attempt)
        changes = await loop.run(record.take_over, ticket)
        if (limits := ticket.limits) is not None:
            limits = attrs.evolve(
                limits, ledger=await loop.run(ledger_of, connection, limits.ledger)
            )
            door = SharedBudget(
                door, limits, connection, self._mailbox, id, f"{run} {info.attempt}"
            )
            if changes or info.attempt > 1:
                await door.write_off()
        else:
            door = Budget(door, None, None, None, Prices.load(None))
        faults: list[Exception] = []
        added: list[Change] = []

        async def mirror(changes: list[Change]) -> None:
            # Raised here, a fault would surface in every task that waits for the journal.
            try:
                if not faults:
                    await loop.run(record.append, changes)
                    added.extend(changes)
            except Exception as fault:
                faults.append(fault)
                scope.cancel()

        with trio.CancelScope() as scope:
            async with (
                open_mirrored_store(changes, mirror) as store,
                open_plain_nursery() as nursery,
            ):
                if isinstance(door, SharedBudget):
                    nursery.start_soon(door.keep_renewing)
                outcome = await _run(plan, door, store, ticket)
                nursery.cancel_scope.cancel()
        if faults:
            raise faults[0]
        has_copy = bool(changes) and (await loop.run(open_run, client, id + SUFFIX)) is not None
        # A budget may stop an input whose other questions are still open.
        if outcome.ending == "waiting" or (has_copy and outcome.ending == "spent"):
            await loop.run(record.keep_copy, ticket, changes + added, connection.task_queue)
        elif has_copy:
            await loop.run(terminate, client, id + SUFFIX, "the input waits no longer")
        return outcome


async def _run(plan: Plan, door: Door, store: Store, ticket: Ticket) -> Outcome:
    runner = DurableRunner(plan, door, ticket.job.settings, store=store)
    try:
        value = unmarked(ticket.value, ticket.files.get) if ticket.files else ticket.value
        outcome = Outcome("done", await runner.job(ticket.number, ticket.line, value))
    except RunError as error:
        outcome = Outcome.of(error)
    runner.notices.report_counts()
    await store.sync()  # a query sees only what has been written
    spent = attrs.evolve(spent_by_run(store)[ticket.number], seconds=0)  # the submitter times it
    return attrs.evolve(outcome, warnings=sorted(runner.notices._said), spent=spent)
