"""One attempt at one input: the ordinary network, with its journal in Temporal."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import attrs
import msgspec
import trio
from temporalio.activity import Info

from kernel._doors.mcp import open_servers
from kernel._doors.outside import Outside
from kernel._doors.script import Script
from kernel._doors.terminal import Terminal
from kernel._providers import Providers
from kernel.door import Door, Question, Site
from kernel.errors import OperatorNeeded, RunError, SettingsError
from kernel.journal._store import Change, Store, open_store
from kernel.net._plan import Plan

from ..._compiler.diagnostics import CompileError
from ..._runtime.assembly import Runner
from ..._runtime.settings import Options
from .ledger import SharedBudget
from .link import Link
from .messages import Job, Outcome, Ticket
from .permits import AtHome, Permits
from .record import Record

_JOBS_KEPT = 32


class _Nobody(Terminal):
    async def ask(self, site: Site, question: Question) -> None:
        raise OperatorNeeded("a worker asks nobody")


class Attempts:
    """Compiled programs and the connections to providers are shared, and nothing else is."""

    def __init__(self, link: Link, permits: Permits, providers: Providers) -> None:
        self._link = link
        self._permits = permits
        self._providers = providers
        self._compiled: Callable[[bytes], tuple[Plan, Script | None]]
        self._compiled = lru_cache(_JOBS_KEPT)(self._compile)

    def _compile(self, data: bytes) -> tuple[Plan, Script | None]:
        job = msgspec.json.decode(data, type=Job)
        return self._permits.plan(job), None if job.script is None else Script.load(job.script)

    async def run(self, data: bytes, info: Info) -> Outcome:
        """What this raises is no fault of the input, and Temporal tries again."""
        try:
            ticket = msgspec.json.decode(data, type=Ticket)
            plan, script = self._compiled(msgspec.json.encode(ticket.job))
        except (SettingsError, CompileError, msgspec.DecodeError) as error:
            return Outcome("refused", message=str(error))
        async with open_servers() as servers:
            door = AtHome(Outside(script, None, self._providers, servers, _Nobody()))
            try:
                return await self._resume(plan, door, ticket, info)
            except RunError as error:  # the history is full
                return Outcome.of(error)

    async def _resume(self, plan: Plan, door: Door, ticket: Ticket, info: Info) -> Outcome:
        link, id, run = self._link, info.workflow_id or "", info.workflow_run_id
        record = Record(link.client, id, run, info.attempt)
        changes = await link.loop.run(record.take_over, ticket)
        if ticket.limits is not None:
            door = SharedBudget(door, ticket.limits, link, id, f"{run} {info.attempt}")
            if changes:
                await door.write_off()
        faults: list[Exception] = []

        async def mirror(changes: list[Change]) -> None:
            # Raised here, a fault would surface in every task that waits for the journal.
            try:
                if not faults:
                    await link.loop.run(record.append, changes)
            except Exception as fault:
                faults.append(fault)
                scope.cancel()

        with trio.CancelScope() as scope:
            async with open_store(None, "create", mirror, changes) as store:
                outcome = await _run(plan, door, store, ticket)
        if faults:
            raise faults[0]
        return outcome


async def _run(plan: Plan, door: Door, store: Store, ticket: Ticket) -> Outcome:
    max_calls = None if ticket.limits is None else ticket.limits.max_calls
    options = Options(overlap=ticket.job.header.overlap, max_calls=max_calls)
    runner = Runner(plan, door, store, options)
    try:
        outcome = Outcome("done", await runner.run_alone(ticket.number, ticket.line, ticket.value))
    except RunError as error:
        outcome = Outcome.of(error)
    runner.notices.report_counts()
    return attrs.evolve(outcome, warnings=sorted(runner.notices._said))
