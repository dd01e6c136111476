"""A batch whose inputs each run as a workflow."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import attrs
import trio
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError

from kernel import net
from kernel._doors.budget import limits_by_flag
from kernel._doors.script import Script
from kernel._providers.prices import Prices
from kernel.errors import RunError, SettingsError
from kernel.net._batch import Batch, Progress, open_batch
from kernel.net._engine import Notices

from ..._compiler import ir as ir
from ..._runtime.journal.header import Header
from ..._runtime.lower import lower
from ..._runtime.place import Place
from ..._runtime.settings import Cast, Options
from .link import PARTING, Link, open_link
from .messages import Job, Limits, Outcome, Ticket, digest, pack
from .workflow import outcome_of, start

if TYPE_CHECKING:
    from ..._runtime.program import Program

_LOCAL = {
    "journal": "--journal: Temporal keeps the record",
    "trace": "--trace: each call is in its workflow's history",
    "seed": "--seed: the simulator runs in one process",
    "max_in_flight": "--max-in-flight: give that to `plumb worker`",
    "bind": "bind: a function cannot travel to a worker",
}


@asynccontextmanager
async def open_remote_batch(
    program: Program, options: Options, place: Place, jobs: int, progress: Progress
) -> AsyncIterator[Batch]:
    job, limits = _prepare(program, options)
    async with open_link(place) as link:
        if not await link.has_workers():
            message = "no worker serves the task queue %s yet: start `plumb worker %s`"
            logging.getLogger("plumb").warning(message, link.task_queue, place.flags)
        name = f"plumb-{digest(job.identity, link.task_queue, options.get('batch'))}"
        async with open_batch(_Submitter(link, name, job, limits).run, jobs, progress) as batch:
            yield batch


def _prepare(program: Program, options: Options) -> tuple[Job, Limits | None]:
    for option, why in _LOCAL.items():
        if options.get(option) not in (None, {}):
            raise SettingsError(f"--temporal does not go with {why}")
    cast = Cast.of(options)

    def unimported(node: ir.Node) -> net.Pass | None:
        return net.Pass() if isinstance(node.stage, ir.Python) else None

    models = lower(program._graph, cast, program._files, unimported).models  # reads the prompts
    prices = Prices.load(options.get("prices"))
    if options.get("max_cost") is not None:
        prices.require(models)
    script = None if (source := options.get("script")) is None else Script.load(source).content
    job = Job(Header.of(program, options), cast.provider, cast.model, cast.endpoint, script)
    try:
        pack(job, "the program, its prompts and its script")
    except RunError as error:
        raise SettingsError(str(error)) from None
    most = options.get("max_calls"), options.get("max_tokens"), options.get("max_cost")
    return job, Limits("", *most, prices.content) if limits_by_flag(*most) else None


@attrs.define
class _Submitter:
    _link: Link
    _name: str
    _job: Job
    _limits: Limits | None
    _named: trio.Event = attrs.Factory(trio.Event)
    _notices: Notices = attrs.Factory(Notices)

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        id = f"{self._name}-{number + 1}-{digest(value)}"
        if number == 0:  # the rest of the input is not known yet, so this names the budget
            self._limits = self._limits and attrs.evolve(self._limits, ledger=f"{id}-budget")
            self._named.set()
        await self._named.wait()
        outcome = await self._see_through(id, Ticket(self._job, number, line, value, self._limits))
        for warning in outcome.warnings:
            self._notices.once(warning)
        return outcome.unwrap()

    async def _see_through(self, id: str, ticket: Ticket) -> Outcome:
        """Await a run that is there already. If it ends short, start one that goes on from it."""
        link = self._link
        try:
            while True:
                # Cancelled on its way, a start could reach the server after the cancellation.
                await trio.lowlevel.checkpoint_if_cancelled()
                handle, is_new = await self._start(id, ticket)
                outcome = await link.loop.run(outcome_of, handle)
                if is_new or outcome.ending == "done":
                    return outcome
                ticket = attrs.evolve(ticket, previous=handle.run_id)
        except trio.Cancelled:
            with trio.move_on_after(PARTING, shield=True), suppress(RPCError):  # it may have ended
                await link.loop.run(link.client.get_workflow_handle(id).cancel)
            raise

    async def _start(self, id: str, ticket: Ticket) -> tuple[WorkflowHandle[Any, Any], bool]:
        with trio.move_on_after(PARTING, shield=True):
            return await self._link.loop.run(start, self._link, id, ticket)
        return await self._link.loop.run(start, self._link, id, ticket)  # the server is away
