"""A worker: Temporal's activities on one side, and trio's tasks on the other."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from datetime import timedelta

import attrs
import trio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from kernel._grace import Grace
from kernel._providers import Providers
from kernel._util import open_plain_nursery
from kernel.errors import RunError, SettingsError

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
        bridge = _Bridge(Attempts(connection, permits, providers, mailbox), nursery)
        workers = await connection.loop.run(_make_workers, connection, bridge, mailbox, slots)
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
        finally:  # the nursery stays open until no activity can start a task in it
            polling.relative_deadline = GRACE_SECONDS
            with trio.move_on_after(GRACE_SECONDS, shield=True):
                if not stopped.is_set():
                    await connection.loop.run(_each, Worker.shutdown, workers)


async def _each(method: Callable[[Worker], Awaitable[None]], workers: list[Worker]) -> None:
    # Cancelled, a worker would go on waiting for a server that may be gone.
    await asyncio.shield(asyncio.gather(*map(method, workers)))


async def _make_workers(
    connection: Connection, bridge: _Bridge, mailbox: Mailbox, slots: int
) -> list[Worker]:
    shared = Worker(
        connection.client,
        task_queue=connection.task_queue,
        workflows=[Input, Ledger, Waiting],
        activities=[bridge.attempt],
        max_concurrent_activities=slots,
        max_heartbeat_throttle_interval=_HEARTBEAT,
        sticky_queue_schedule_to_start_timeout=_HEARTBEAT,  # the wait for a dead worker
    )
    own = Worker(connection.client, task_queue=mailbox.task_queue, activities=[mailbox.deliver])
    return [shared, own]


class _Bridge:
    def __init__(self, attempts: Attempts, nursery: trio.Nursery) -> None:
        self._attempts = attempts
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()

    @activity.defn(name=ACTIVITY)
    async def attempt(self, ticket: bytes) -> bytes:
        scope, result = trio.CancelScope(), Future[Outcome | str]()
        work = self._work, ticket, activity.info(), scope, result
        self._token.run_sync_soon(self._nursery.start_soon, *work)
        ended = asyncio.wrap_future(result)
        try:
            while not ended.done():
                await asyncio.wait([ended], timeout=_HEARTBEAT.total_seconds())
                if not ended.done():
                    activity.heartbeat()
        except asyncio.CancelledError:
            self._token.run_sync_soon(scope.cancel)
            await asyncio.wait([ended])
            raise
        if isinstance(outcome := ended.result(), str):
            raise ApplicationError(outcome)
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

    async def _work(
        self,
        ticket: bytes,
        info: activity.Info,
        scope: trio.CancelScope,
        result: Future[Outcome | str],
    ) -> None:
        """Make one attempt. Set `result` to its outcome, or to the reason that it has none."""
        outcome: Outcome | str = "its worker was stopped"
        grace = Grace(trio.CancelScope(shield=True))

        async def stop_when_cancelled() -> None:
            try:
                with scope:
                    await trio.sleep_forever()
            finally:
                grace.stop()

        try:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(stop_when_cancelled)
                with grace.open():
                    outcome = await self._attempts.run(ticket, info)
                scope.cancel()
        except Exception as error:
            outcome = repr(error)
            logging.getLogger("plumb").warning("%s: %s", info.workflow_id, outcome)
        finally:
            result.set_result(outcome)
