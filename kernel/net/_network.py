"""A graph that can be run."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import trio

from .._nursery import open_plain_nursery
from ..agents.llm._doors import open_door
from ..door import Door
from ..errors import RunError
from ._context import Context
from ._graph import Graph
from ._plan import Plan
from ._run import Run, open_run


class Network(Graph):
    """Build it with `add` and `wire`, between `input` and `output`. Its runs share nothing."""

    def __init__(self) -> None:
        self._planned: tuple[tuple[int, int], Plan] | None = None
        super().__init__()

    @property
    def _plan(self) -> Plan:
        size = len(self._nodes), len(self._wires)  # a graph only grows
        if self._planned is None or self._planned[0] != size:
            self._planned = size, Plan(self)
        return self._planned[1]

    @asynccontextmanager
    async def open(self, *, door: Door | None = None, overlap: bool = False) -> AsyncIterator[Run]:
        """Start a run. Leaving the block cancels what is unfinished.

        A network with a cycle takes its next input only when it is quiet, unless `overlap` is set.
        """
        async with AsyncExitStack() as stack:
            context = Context(door or await stack.enter_async_context(open_door()))
            stack.callback(context.notices.report_counts)
            yield await stack.enter_async_context(open_run(self._plan, context, overlap=overlap))

    async def call(self, value: Any, *, door: Door | None = None) -> list[Any]:
        """Run once, on one input, and return the outputs."""
        async with self.open(door=door) as run:
            return await run_once(run, value)


async def run_once(run: Run, value: Any) -> list[Any]:
    outputs: list[Any] = []

    async def feed() -> None:
        with suppress(RunError):  # the outlet raises it too, after the outputs
            await run.inlet.send(value)
        await run.inlet.aclose()

    async with open_plain_nursery() as nursery:
        nursery.start_soon(feed)
        try:
            while True:
                outputs += await run.outlet.receive_batch()
        except trio.EndOfChannel:
            nursery.cancel_scope.cancel()
        except RunError as error:
            error.outputs = outputs
            raise
    return outputs
