"""A batch whose inputs each run as a workflow."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import attrs
import trio
from temporalio.client import WorkflowExecutionStatus, WorkflowHandle
from temporalio.service import RPCError

from kernel import net
from kernel._doors import MADE_UP, limits_by_flag
from kernel._providers import Prices, is_offline
from kernel._types import files_in, marked
from kernel.errors import RunError, SettingsError
from kernel.net import Notices, Progress

from ..._compiler import ir
from ..._runtime import Compiled, Header, Running, RunSettings, Spent, TemporalTarget, start_batch
from .accounts import AccountFinder, gathering
from .connection import GRACE_SECONDS, Connection, open_connection
from .messages import Job, Limits, Outcome, Ticket, digest, pack, workflow_id
from .runs import describe
from .workflow import outcome_of, start


@asynccontextmanager
async def open_remote_batch(
    program: Compiled, settings: RunSettings, target: TemporalTarget, progress: Progress
) -> AsyncIterator[Running]:
    job, limits = _prepare(program, settings)
    async with open_connection(target) as connection:
        if not await connection.has_workers():
            message = "no worker serves the task queue %s yet: start `plumb worker %s`"
            logging.getLogger("plumb").warning(message, connection.task_queue, target.flags)
        name = f"plumb-{digest(job.identity, connection.task_queue, settings.batch)}"
        finder = AccountFinder(connection, name, is_named=settings.batch is not None)
        spent: defaultdict[int, Spent] = defaultdict(Spent)
        kept = spent if settings.records else None
        submitter = _Submitter(connection, name, job, limits, finder, kept)
        open_batch = partial(start_batch, submitter.run, settings, progress, spent=spent)
        if limits is None or settings.batch is not None:
            async with open_batch(check=finder.see) as running:
                yield running
        else:
            async with open_batch() as running, gathering(running, finder) as batch:
                yield batch


def _prepare(program: Compiled, settings: RunSettings) -> tuple[Job, Limits | None]:
    def skip_import(node: ir.Node) -> net.Pass | None:
        return net.Pass() if isinstance(node.stage, ir.Python) else None

    models = program.lower(settings, skip_import).models  # reads the prompts
    if is_offline() and any(model.provider not in MADE_UP for model in models):
        raise SettingsError("PLUMB_OFFLINE is set, but workers would call a model: add --script")
    prices = Prices.load(settings.prices)
    if settings.max_cost is not None:
        prices.require(models)
    program.check_script(settings)
    script = None if settings.replies is None else settings.replies.content
    job = Job(
        Header.of(program, settings), settings.provider, settings.model, settings.endpoint, script
    )
    try:
        pack(job, "the program, its prompts and its script")
    except RunError as error:
        raise SettingsError(str(error)) from None
    most = settings.max_calls, settings.max_tokens, settings.max_cost
    return job, Limits("", *most, prices.content) if limits_by_flag(*most) else None


@attrs.define
class _Submitter:
    _connection: Connection
    _name: str
    _job: Job
    _limits: Limits | None
    _finder: AccountFinder
    _spent: dict[int, Spent] | None  # for records
    _notices: Notices = attrs.Factory(Notices)

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        id = workflow_id(self._name, number, value)
        files = {file._digest: file.data for file in files_in(value)}
        ticket = Ticket(self._job, number, line, marked(value), None, files=files)
        if self._limits is None:
            outcome = await self._run_to_end(id, ticket)
        elif finished := await self._connection.loop.run(self._finished, id):
            outcome = finished  # it needs no account, and so no worker
        else:
            limits = attrs.evolve(self._limits, ledger=await self._finder.find())
            outcome = await self._run_to_end(id, attrs.evolve(ticket, limits=limits))
        for warning in outcome.warnings:
            self._notices.once(warning)
        if self._spent is not None:
            self._spent[number] = outcome.spent
        return outcome.unwrap()

    async def _finished(self, id: str) -> Outcome | None:
        client = self._connection.client
        latest = await describe(client, id)
        if latest is None or latest.status != WorkflowExecutionStatus.COMPLETED:
            return None
        return await outcome_of(client.get_workflow_handle(id, run_id=latest.run_id))

    async def _run_to_end(self, id: str, ticket: Ticket) -> Outcome:
        """Start the workflow, or await its existing run and resume that if it does not finish."""
        connection = self._connection
        try:
            while True:
                # `_start` is shielded, or the server might get the start after the cancellation.
                await trio.lowlevel.checkpoint_if_cancelled()
                handle, is_new = await self._start(id, ticket)
                outcome = await connection.loop.run(outcome_of, handle)
                if is_new or outcome.ending == "done":
                    return outcome
                ticket = attrs.evolve(ticket, previous=handle.run_id)
        except trio.Cancelled:
            # The request is refused if the workflow has ended.
            with trio.move_on_after(GRACE_SECONDS, shield=True), suppress(RPCError):
                await connection.loop.run(connection.client.get_workflow_handle(id).cancel)
            raise

    async def _start(self, id: str, ticket: Ticket) -> tuple[WorkflowHandle[Any, Any], bool]:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            return await self._connection.loop.run(start, self._connection, id, ticket)
        # The server is down: wait for it, but let a cancellation through.
        return await self._connection.loop.run(start, self._connection, id, ticket)
