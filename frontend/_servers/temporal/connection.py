"""A connection to Temporal, whose asyncio loop has a thread of its own."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar

import attrs
import trio
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, RPCTimeoutOrCancelledError
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError

from kernel._util import leaves, open_plain_nursery
from kernel.errors import SettingsError

from ..._runtime import TemporalTarget

T = TypeVar("T")
P = ParamSpec("P")

GRACE_SECONDS = 10  # seconds that a last message may take, once its sender has been cancelled
_CONNECTING = 10  # seconds


@attrs.frozen
class Loop:
    _loop: asyncio.AbstractEventLoop

    async def run(
        self, fn: Callable[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Await an asyncio function from trio. A cancellation is passed on."""

        async def call() -> T:
            try:
                return await fn(*args, **kwargs)
            except RPCTimeoutOrCancelledError:
                # The SDK turns a cancellation into this, and asyncio would log it as unhandled.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                raise

        await trio.lowlevel.checkpoint_if_cancelled()
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        future.add_done_callback(lambda _: token.run_sync_soon(done.set))
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()


@attrs.frozen
class Connection:
    loop: Loop
    client: Client  # its methods run only on `loop`
    task_queue: str

    async def has_workers(self) -> bool:
        queue, service = TaskQueue(name=self.task_queue), self.client.workflow_service
        request = DescribeTaskQueueRequest(namespace=self.client.namespace, task_queue=queue)
        return bool((await self.loop.run(service.describe_task_queue, request)).pollers)


@asynccontextmanager
async def open_connection(target: TemporalTarget) -> AsyncIterator[Connection]:
    """Within the block, a request that the server refuses is a `SettingsError`."""
    try:
        async with _open_loop() as loop:
            client = await loop.run(_connect, target)
            yield Connection(loop, client, target.task_queue or "plumb")
    except (RPCError, ExceptionGroup) as error:
        first = next(leaves(error))  # many inputs fail at once with the same fault
        if isinstance(first, RPCError):
            raise SettingsError(f"Temporal at {target.address} refuses: {first}") from None
        if isinstance(first, SettingsError):
            raise first from None
        raise


@asynccontextmanager
async def _open_loop() -> AsyncIterator[Loop]:
    loop, ended = asyncio.new_event_loop(), Future[None]()

    async def idle() -> None:
        await asyncio.wrap_future(ended)

    def host() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(idle())

    async def keep() -> None:
        with trio.CancelScope(shield=True):  # cancelled tasks still have things to send
            await trio.to_thread.run_sync(host, limiter=trio.CapacityLimiter(1))

    async with open_plain_nursery() as nursery:
        nursery.start_soon(keep)
        try:
            yield Loop(loop)
        finally:
            ended.set_result(None)


@cache
def _runtime() -> Runtime:
    return Runtime(telemetry=TelemetryConfig(logging=None))  # it would log among the outputs


async def _connect(target: TemporalTarget) -> Client:
    try:
        config = ClientConfig.load_client_connect_config(disable_file=True)
        config["target_host"] = target.address
        if target.namespace:
            config["namespace"] = target.namespace
        return await asyncio.wait_for(
            Client.connect(
                **config,
                runtime=_runtime(),
                # Retry for ever, so that an outage of the server pauses a batch and fails no input.
                retry_config=RetryConfig(max_elapsed_time_millis=None, max_retries=0),
            ),
            _CONNECTING,
        )
    except (RuntimeError, ValueError, OSError) as error:
        why = str(error) or "it does not answer"
        with suppress(KeyError):
            why = why.replace(os.environ["TEMPORAL_API_KEY"] or "[key]", "[key]")
        raise SettingsError(
            f"cannot connect to Temporal at {target.address}: {why}\nhint: the address is "
            "HOST:PORT, and `temporal server start-dev` serves localhost:7233"
        ) from None
