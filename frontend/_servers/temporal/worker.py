"""A worker. Each of its activities is one attempt at one input, with its journal in Temporal."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import lru_cache, partial

import attrs
import msgspec
import trio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from kernel._doors import Budget, Outside, Script, open_servers, unattended
from kernel._providers import Prices, Providers
from kernel._types import unmarked
from kernel._util import open_plain_nursery
from kernel.door import Door
from kernel.errors import RunError, SettingsError
from kernel.journal import Change, Store, open_mirrored_store
from kernel.net import Plan

from ... import _loops
from ..._compiler import CompileError
from ..._runtime import DurableRunner, TemporalTarget, spent_by_run
from .budget import Ledger, Mailbox, SharedBudget
from .connection import GRACE_SECONDS, Connection, on_loop, open_connection
from .migrations import ledger_of
from .permits import InWorkerFolder, Permits
from .record import Record
from .workflow import ACTIVITY, Input, Job, Outcome, Ticket, Waiting, pack

_JOBS_KEPT = 32
_HEARTBEAT = timedelta(seconds=2)  # a heartbeat's reply is also how a cancellation arrives

logging.getLogger("temporalio").addHandler(logging.NullHandler())  # or it prints tracebacks


async def serve(
    target: TemporalTarget,
    permits: Permits,
    slots: int,
    max_in_flight: int,
    ready: Callable[[], None],
) -> None:
    """Run inputs until cancelled. Those under way then go to other workers."""
    async with (
        open_connection(target) as connection,
        Providers(max_in_flight) as providers,
        open_plain_nursery() as nursery,
    ):
        await on_loop(connection.has_workers)  # refuses an unknown namespace, or a wrong key, now
        workers = await on_loop(_Attempts(connection, permits, providers).workers, slots)
        stopped = trio.Event()

        async def work() -> None:
            with polling:
                try:
                    await on_loop(_each, Worker.run, workers)
                except RuntimeError as error:
                    raise SettingsError(f"cannot work for {target.address}: {error}") from None
                finally:
                    stopped.set()

        polling = trio.CancelScope(shield=True)
        nursery.start_soon(work)
        try:
            ready()
            await trio.sleep_forever()
        finally:  # a shutdown cancels the activities, and waits for them
            polling.relative_deadline = GRACE_SECONDS
            with trio.move_on_after(GRACE_SECONDS, shield=True):
                if not stopped.is_set():
                    await on_loop(_each, Worker.shutdown, workers)


async def _each(method: Callable[[Worker], Awaitable[None]], workers: list[Worker]) -> None:
    # Cancelled, a worker would go on waiting for a server that may be gone.
    await asyncio.shield(asyncio.gather(*map(method, workers)))


class _Attempts:
    """A worker's attempts share only compiled programs and connections to providers."""

    def __init__(self, connection: Connection, permits: Permits, providers: Providers) -> None:
        self._connection = connection
        self._permits = permits
        self._providers = providers
        self._mailbox = Mailbox()
        self._compiled = lru_cache(_JOBS_KEPT)(self._compile)
        self._token = trio.lowlevel.current_trio_token()

    async def workers(self, slots: int) -> list[Worker]:
        client, mailbox = self._connection.client, self._mailbox
        shared = Worker(
            client,
            task_queue=self._connection.task_queue,
            workflows=[Input, Ledger, Waiting],
            activities=[self.attempt],
            max_concurrent_activities=slots,
            max_heartbeat_throttle_interval=_HEARTBEAT,
            sticky_queue_schedule_to_start_timeout=_HEARTBEAT,  # the wait for a dead worker
        )
        return [shared, Worker(client, task_queue=mailbox.task_queue, activities=[mailbox.deliver])]

    @activity.defn(name=ACTIVITY)
    async def attempt(self, ticket: bytes) -> bytes:
        """Runs on the SDK's loop, and the methods below on trio's."""
        job = _loops.Job(partial(self._run, ticket, info := activity.info()))
        job.start(self._token)
        ended = asyncio.wrap_future(job.result)
        try:
            while not ended.done():
                await asyncio.wait([ended], timeout=_HEARTBEAT.total_seconds())
                if not ended.done():
                    activity.heartbeat()
        except asyncio.CancelledError:
            job.cancel(with_grace=True)
            await asyncio.gather(ended, return_exceptions=True)
            raise
        if (fault := ended.exception()) is not None:
            logging.getLogger("plumb").warning("%s: %r", info.workflow_id, fault)
            raise ApplicationError(repr(fault))
        outcome = ended.result()
        try:
            data = pack(outcome, "the outputs of this input")
        except RunError as error:
            outcome = attrs.evolve(Outcome.of(error), spent=outcome.spent)
            data = pack(outcome, "the words of an error")
        if outcome.ending == "done":
            return data
        # The workflow fails, as only then may another run of it start.
        benign = ApplicationErrorCategory.BENIGN
        raise ApplicationError(outcome.ending, data, non_retryable=True, category=benign)

    def _compile(self, data: bytes) -> tuple[Plan, Script | None]:
        job = msgspec.json.decode(data, type=Job)
        return self._permits.plan(job), None if job.script is None else Script.load(job.script)

    async def _run(self, data: bytes, info: activity.Info) -> Outcome:
        """Return the outcome of an input. If this raises, Temporal makes another attempt."""
        try:
            ticket = msgspec.json.decode(data, type=Ticket)
            _, script = self._compiled(msgspec.json.encode(ticket.job))
        except (SettingsError, CompileError, msgspec.DecodeError) as error:
            return Outcome("refused", message=str(error))
        async with open_servers() as servers:
            door = InWorkerFolder(Outside(script, None, self._providers, servers))
            try:
                with unattended():
                    return await self._resume(door, ticket, info)
            except RunError as error:  # the history is full
                return Outcome.of(error)

    async def _resume(self, door: Door, ticket: Ticket, info: activity.Info) -> Outcome:
        connection, id, run = self._connection, info.workflow_id or "", info.workflow_run_id
        record = Record(connection, id, run, info.attempt)
        await on_loop(record.take_over, ticket)
        plan, _ = self._compiled(msgspec.json.encode(record.as_recorded(ticket).job))
        is_resumed = bool(record.changes)
        if (limits := ticket.limits) is not None:
            ledger = await on_loop(ledger_of, connection, limits.ledger)
            limits, attempt = attrs.evolve(limits, ledger=ledger), f"{id} {run} {info.attempt}"
            door = SharedBudget(door, limits, connection, self._mailbox, attempt)
            if is_resumed or info.attempt > 1:
                await door.write_off(id)
        else:
            door = Budget(door, None, None, None, Prices.load(None))
        faults: list[Exception] = []

        async def mirror(changes: list[Change]) -> None:
            # Raised here, a fault would surface in every task that waits for the journal.
            try:
                if not faults:
                    await on_loop(record.append, changes)
            except Exception as fault:
                faults.append(fault)
                scope.cancel()

        with trio.CancelScope() as scope:
            async with (
                open_mirrored_store(record.changes, mirror) as store,
                open_plain_nursery() as nursery,
            ):
                if isinstance(door, SharedBudget):
                    nursery.start_soon(door.keep_renewing)
                outcome = await _outcome(plan, door, store, ticket)
                nursery.cancel_scope.cancel()
        if faults:
            raise faults[0]
        await on_loop(record.keep_while_waiting, ticket, outcome, is_resumed)
        return outcome


async def _outcome(plan: Plan, door: Door, store: Store, ticket: Ticket) -> Outcome:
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
