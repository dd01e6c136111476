"""A batch whose inputs each run as a workflow."""

from __future__ import annotations

import logging
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import trio
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from kernel import net
from kernel._doors import MADE_UP, limits_by_flag
from kernel._providers import Prices, is_offline
from kernel._types import files_in, marked
from kernel._util import open_plain_nursery
from kernel.errors import RunError, SettingsError, Suspended
from kernel.net import Batch, BatchIn, Check, Notices, Progress

from ..._compiler import ir
from ..._runtime import Compiled, Header, RunSettings, Spent, TemporalTarget, start_batch
from .connection import GRACE_SECONDS, Connection, on_loop, open_connection
from .migrations import stored_account
from .workflow import Job, Limits, Outcome, Ticket, digest, outcome_of, pack, start

_SILENCE = 10  # seconds, after which a user is told why nothing has started


@asynccontextmanager
async def open_remote_batch(
    program: Compiled, settings: RunSettings, target: TemporalTarget, progress: Progress
) -> AsyncIterator[Batch]:
    job, limits = _prepare(program, settings)
    async with open_connection(target) as connection:
        if not await on_loop(connection.has_workers):
            message = "no worker serves the task queue %s yet: start `plumb worker %s`"
            logging.getLogger("plumb").warning(message, connection.task_queue, target.flags)
        name = f"plumb-{digest(job.identity, connection.task_queue, settings.batch)}"
        submitter = _Submitter(connection, settings, name, job, limits)
        check = submitter.see if limits and settings.batch is not None else lambda *_: None
        opening = start_batch(submitter.run, settings, progress, check=check, spent=submitter.spent)
        async with opening as batch, open_plain_nursery() as nursery:
            if limits and settings.batch is None:
                inlet = _Gathering(batch.inlet.batch, batch.inlet.recorded)
                nursery.start_soon(inlet._pass_on, batch.inlet, submitter.see)
                yield Batch(inlet, batch.outlet)
            else:
                yield batch
            nursery.cancel_scope.cancel()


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
    most = settings.limits
    return job, Limits("", *most, prices.content) if limits_by_flag(*most) else None


@attrs.frozen(eq=False, repr=False)
class _Gathering(BatchIn):
    """Starts no input before the last has come, as the account is named after them all."""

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

    async def _pass_on(self, inlet: BatchIn, see: Check) -> None:
        with trio.move_on_after(_SILENCE):
            await self._closed.wait()
        if not self._closed.is_set():
            logging.getLogger("plumb").warning(
                "a batch with a budget and no name starts when its input ends. To start each "
                "input as it comes, name the batch with --batch"
            )
            await self._closed.wait()
        for number, (_, value) in enumerate(self._inputs):
            see(number, value)
        with suppress(Suspended):  # the outlet raises it too
            for line, value in self._inputs:
                await inlet.send_batch([value], [line])
        await inlet.aclose()


@attrs.define
class _Submitter:
    _connection: Connection
    _settings: RunSettings
    _name: str
    _job: Job
    _limits: Limits | None
    spent: dict[int, Spent] = attrs.Factory(dict)  # for records
    _notices: Notices = attrs.Factory(Notices)
    _first: str = ""  # the ID of the first input's workflow
    _digests: array[int] = attrs.Factory(lambda: array("Q", [0]))  # of the first 0, 1, 2... inputs
    _finding: trio.Lock = attrs.Factory(trio.Lock)

    def _id(self, number: int, value: object) -> str:
        return f"{self._name}-{number + 1}-{digest(value)}"

    def see(self, number: int, value: object) -> None:
        """With a budget, it is shown the inputs in order. With no name, it is shown all first."""
        self._first = self._first or self._id(number, value)
        self._digests.append(int(digest(self._digests[-1], value)[:16], 16))

    async def _with_account(self) -> Limits | None:
        """Unless it has an older one, a batch has the account of its name or of its whole input."""
        async with self._finding:
            if self._limits and not self._limits.ledger:
                whole, digests = self._settings.batch is None, self._digests[:]
                old = await on_loop(stored_account, self._connection, self._first, digests, whole)
                new = f"{self._name}-account" + (f"-{digests[-1]:016x}" if whole else "")
                self._limits = attrs.evolve(self._limits, ledger=old or new)
            return self._limits

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        id = self._id(number, value)
        # An input that has finished needs no account, and so no worker.
        if not (self._limits and (outcome := await on_loop(self._finished, id))):
            files = {file._digest: file.data for file in files_in(value)}
            limits = self._limits and await self._with_account()
            ticket = Ticket(self._job, number, line, marked(value), limits, files=files)
            outcome = await self._run_to_end(id, ticket)
        for warning in outcome.warnings:
            self._notices.once(warning)
        if self._settings.records:
            self.spent[number] = outcome.spent
        return outcome.unwrap()

    async def _finished(self, id: str) -> Outcome | None:
        latest = await self._connection.latest(id)
        if latest is None or latest.status != WorkflowExecutionStatus.COMPLETED:
            return None
        return await outcome_of(self._connection.workflow(id, latest.run_id))

    async def _run_to_end(self, id: str, ticket: Ticket) -> Outcome:
        """Start the workflow, or await its existing run and resume that if it does not finish."""
        connection = self._connection
        try:
            while True:
                # `_start` is shielded, or the server might get the start after the cancellation.
                await trio.lowlevel.checkpoint_if_cancelled()
                run, is_new = await self._start(id, ticket)
                outcome = await on_loop(outcome_of, connection.workflow(id, run))
                if is_new or outcome.ending == "done":
                    return outcome
                ticket = attrs.evolve(ticket, previous=run)
        except trio.Cancelled:
            # The request is refused if the workflow has ended.
            with trio.move_on_after(GRACE_SECONDS, shield=True), suppress(RPCError):
                await on_loop(connection.workflow(id).cancel)
            raise

    async def _start(self, id: str, ticket: Ticket) -> tuple[str | None, bool]:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            return await on_loop(start, self._connection, id, ticket)
        # The server is down: wait for it, but let a cancellation through.
        return await on_loop(start, self._connection, id, ticket)
