"""A batch whose inputs each run as a workflow."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import trio
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError

from kernel import net
from kernel._doors import Script, limits_by_flag
from kernel._providers import Prices
from kernel.errors import RunError, SettingsError
from kernel.net._batch import Progress
from kernel.net._engine import Notices

from ..._compiler import ir
from ..._runtime import Compiled, Header, Running, RunSettings, TemporalTarget, start_batch
from .connection import GRACE_SECONDS, Connection, open_connection
from .messages import Job, Limits, Outcome, Ticket, digest, pack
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
        submitter = _Submitter(connection, name, job, limits)
        async with start_batch(submitter.run, settings, progress) as batch:
            yield batch


def _prepare(program: Compiled, settings: RunSettings) -> tuple[Job, Limits | None]:
    def skip_import(node: ir.Node) -> net.Pass | None:
        return net.Pass() if isinstance(node.stage, ir.Python) else None

    models = program.lower(settings, skip_import).models  # reads the prompts
    prices = Prices.load(settings.prices)
    if settings.max_cost is not None:
        prices.require(models)
    script = None if settings.script is None else Script.load(settings.script).content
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
    _named: trio.Event = attrs.Factory(trio.Event)
    _notices: Notices = attrs.Factory(Notices)

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        id = f"{self._name}-{number + 1}-{digest(value)}"
        if number == 0:  # the first input names the budget, as the others are not known yet
            self._limits = self._limits and attrs.evolve(self._limits, ledger=f"{id}-budget")
            self._named.set()
        await self._named.wait()
        outcome = await self._run_to_end(id, Ticket(self._job, number, line, value, self._limits))
        for warning in outcome.warnings:
            self._notices.once(warning)
        return outcome.unwrap()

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
            with (
                trio.move_on_after(GRACE_SECONDS, shield=True),
                suppress(RPCError),
            ):  # it may have ended
                await connection.loop.run(connection.client.get_workflow_handle(id).cancel)
            raise

    async def _start(self, id: str, ticket: Ticket) -> tuple[WorkflowHandle[Any, Any], bool]:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            return await self._connection.loop.run(start, self._connection, id, ticket)
        return await self._connection.loop.run(
            start, self._connection, id, ticket
        )  # the server is down
