"""A worker: Temporal's activities on one side, and trio's tasks on the other."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

import attrs
import trio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from kernel._providers import Providers
from kernel._util import open_plain_nursery
from kernel.errors import RunError, SettingsError

from ..._loops import Job
from ..._runtime import TemporalTarget
from .attempt import Attempts
from .connection import GRACE_SECONDS, Connection, open_connection
from .ledger import Ledger
from .mailbox import Mailbox
from .messages import Outcome, pack
from .permits import Permits
from .waiting import Waiting
from .workflow import ACTIVITY, Input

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
        await connection.has_workers()  # refuses an unknown namespace, or a wrong key, now
        mailbox = Mailbox()
        attempts = _Activity(Attempts(connection, permits, providers, mailbox))
        workers = await connection.loop.run(_make_workers, connection, attempts, mailbox, slots)
        stopped = trio.Event()

        async def work() -> None:
            with polling:
                try:
                    await connection.loop.run(_each, Worker.run, workers)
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
                    await connection.loop.run(_each, Worker.shutdown, workers)


async def _each(method: Callable[[Worker], Awaitable[None]], workers: list[Worker]) -> None:
    # Cancelled, a worker would go on waiting for a server that may be gone.
    await asyncio.shield(asyncio.gather(*map(method, workers)))


async def _make_workers(
    connection: Connection, attempts: _Activity, mailbox: Mailbox, slots: int
) -> list[Worker]:
    shared = Worker(
        connection.client,
        task_queue=connection.task_queue,
        workflows=[Input, Ledger, Waiting],
        activities=[attempts.attempt],
        max_concurrent_activities=slots,
        max_heartbeat_throttle_interval=_HEARTBEAT,
        sticky_queue_schedule_to_start_timeout=_HEARTBEAT,  # the wait for a dead worker
    )
    own = Worker(connection.client, task_queue=mailbox.task_queue, activities=[mailbox.deliver])
    return [shared, own]


@attrs.frozen
class _Activity:
    _attempts: Attempts
    _token: trio.lowlevel.TrioToken = attrs.Factory(trio.lowlevel.current_trio_token)

    @activity.defn(name=ACTIVITY)
    async def attempt(self, ticket: bytes) -> bytes:
        job = Job(partial(self._attempts.run, ticket, info := activity.info()))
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
