"""One interface for a run and a batch."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import attrs
import msgspec

from kernel.errors import RunError
from kernel.net import Run
from kernel.net._batch import (
    Batch,
    BatchIn,
    BatchOut,
    Check,
    Finished,
    Job,
    Progress,
    Recorded,
    open_batch,
)
from kernel.net._engine import RunIn, RunOut
from kernel.net._network import run_all

from .settings import RunSettings

_JOBS = 8


@attrs.frozen(eq=False, repr=False)
class Running:
    """A program under way: one run for all inputs, or a batch with a run for each.

    Inputs are not checked here, and outputs are not copied.
    """

    ends: Run | Batch

    @property
    def inlet(self) -> RunIn | BatchIn:
        return self.ends.inlet

    @property
    def outlet(self) -> RunOut | BatchOut:
        return self.ends.outlet

    def send(self, values: Sequence[Any], lines: Sequence[int]) -> Awaitable[None]:
        """Send inputs with their line numbers, for messages."""
        if isinstance(self.ends, Run):
            return self.ends.inlet._send(values, lines)
        return self.ends.inlet.send_batch(values, lines)

    def name_lines(self, place: Callable[[int], object]) -> None:
        """Have messages say `place(line)` for an input's line."""
        if isinstance(self.ends, Run):
            self.ends.inlet._instance.context.notices.place = place
        else:
            self.ends.inlet._batch.place = place

    def finish(self, *values: Any) -> Awaitable[list[Any]]:
        """Send the last inputs, and return all outputs. A `RunError` carries those before it."""
        return run_all(self.ends, values)


def no_progress(done: int, failed: int) -> None:
    pass


@asynccontextmanager
async def start_batch(
    job: Job,
    settings: RunSettings,
    progress: Progress,
    recorded: Recorded = lambda number: (),
    check: Check = lambda number, value: None,
    finished: Finished | None = None,
) -> AsyncIterator[Running]:
    jobs = settings.jobs or _JOBS
    async with open_batch(job, jobs, progress, recorded, check, finished) as batch:
        yield Running(batch)


async def call_once(opening: AbstractAsyncContextManager[Running], value: Any) -> list[Any]:
    """Run on one input. The outputs are copies, as some may be the program's own constants."""
    try:
        async with opening as running:
            outputs: list[Any] = msgspec.to_builtins(await running.finish(value))
    except RunError as error:
        error.outputs = msgspec.to_builtins(error.outputs)
        raise
    return outputs
