"""A connection to Temporal, whose asyncio loop has a thread of its own."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import ParamSpec, TypeVar

import attrs
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError

from kernel._util import leaves
from kernel.errors import SettingsError

from ..._loops import Home, serve_asyncio
from ..._runtime import TemporalTarget

T = TypeVar("T")
P = ParamSpec("P")

GRACE_SECONDS = 10  # seconds that a last message may take, once its sender has been cancelled
_CONNECTING = 10  # seconds


# Not the loop of users' functions, as one that blocks would hold up the heartbeats.
_home = Home("plumb temporal", serve_asyncio)


class Loop:
    def run(self, fn: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        """Await an asyncio function from trio. A cancellation is passed on."""
        return _home.get().run(partial(fn, *args, **kwargs))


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
        client = await (loop := Loop()).run(_connect, target)
        yield Connection(loop, client, target.task_queue or "plumb")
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
