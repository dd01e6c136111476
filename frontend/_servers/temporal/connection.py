"""A connection to Temporal, whose asyncio loop has a thread of its own."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

import attrs
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError, RPCStatusCode

from kernel._util import leaves
from kernel.errors import SettingsError

from ..._loops import Home, serve_asyncio
from ..._runtime import TemporalTarget

T = TypeVar("T")
P = ParamSpec("P")

GRACE_SECONDS = 10  # that a last message may take, once its sender has been cancelled
_CONNECTING = 10  # seconds

# Not the loop of users' functions, as one that blocks would hold up the heartbeats.
_home = Home("plumb temporal", serve_asyncio)


def on_loop(fn: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
    """Await an asyncio function from trio. A cancellation is passed on."""
    return _home.get().run(partial(fn, *args, **kwargs))


@contextmanager
def unless_gone() -> Iterator[None]:
    """For a workflow that the server may never have had, or has deleted after its retention."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@attrs.frozen
class Connection:
    """Its async methods, and its client's, run only `on_loop`."""

    client: Client
    task_queue: str

    def workflow(self, id: str, run: str | None = None) -> WorkflowHandle[Any, Any]:
        return self.client.get_workflow_handle(id, run_id=run)

    async def latest(self, id: str) -> WorkflowExecutionDescription | None:
        with unless_gone():
            return await self.workflow(id).describe()
        return None

    async def open_run(self, id: str) -> WorkflowHandle[Any, Any] | None:
        latest = await self.latest(id)
        return self.workflow(id, latest.run_id) if latest and not latest.close_time else None

    async def terminate(self, id: str, reason: str) -> None:
        with unless_gone():
            await self.workflow(id).terminate(reason=reason)

    async def has_workers(self) -> bool:
        queue = TaskQueue(name=self.task_queue)
        request = DescribeTaskQueueRequest(namespace=self.client.namespace, task_queue=queue)
        return bool((await self.client.workflow_service.describe_task_queue(request)).pollers)


@asynccontextmanager
async def open_connection(target: TemporalTarget) -> AsyncIterator[Connection]:
    """Within the block, a request that the server refuses is a `SettingsError`."""
    try:
        yield Connection(await on_loop(_connect, target), target.task_queue or "plumb")
    except (RPCError, ExceptionGroup) as error:
        first = next(leaves(error))  # many inputs fail at once with the same fault
        if isinstance(first, RPCError):
            raise SettingsError(f"Temporal at {target.address} refuses: {first}") from None
        if isinstance(first, SettingsError):
            raise first from None
        raise


@cache
def _runtime() -> Runtime:
    return Runtime(telemetry=TelemetryConfig(logging=None))  # it would log among the outputs


async def _connect(target: TemporalTarget) -> Client:
    try:
        config = ClientConfig.load_client_connect_config(disable_file=True)
        config["target_host"] = target.address
        if target.namespace:
            config["namespace"] = target.namespace
        # Retry for ever, so that an outage of the server pauses a batch and fails no input.
        retry = RetryConfig(max_elapsed_time_millis=None, max_retries=0)
        async with asyncio.timeout(_CONNECTING):
            return await Client.connect(**config, runtime=_runtime(), retry_config=retry)
    except (RuntimeError, ValueError, OSError) as error:
        why = str(error) or "it does not answer"
        with suppress(KeyError):
            why = why.replace(os.environ["TEMPORAL_API_KEY"] or "[key]", "[key]")
        raise SettingsError(
            f"cannot connect to Temporal at {target.address}: {why}\nhint: the address is "
            "HOST:PORT, and `temporal server start-dev` serves localhost:7233"
        ) from None
