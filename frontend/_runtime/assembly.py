"""Putting a run together: its door, its journal, and one instance or one for each input."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from kernel._doors import Watch, open_door
from kernel._doors.budget import Budget
from kernel._providers.prices import Prices
from kernel.door import Door
from kernel.errors import BudgetSpent, RunError, SettingsError
from kernel.net import Run
from kernel.net._batch import Batch, Progress, open_batch
from kernel.net._engine import Context, Notices, open_run
from kernel.net._network import run_all
from kernel.net._plan import Plan
from kernel.stm import _simulated

from .place import Place
from .settings import Options

if TYPE_CHECKING:
    from kernel.journal._store import Store

    from .program import Program

Running: TypeAlias = Run | Batch

_JOBS = 8
_AT_THE_DOOR = "script trace max_calls max_tokens max_cost prices max_in_flight seed span_content"


def door_for(options: Options, watch: Watch | None = None) -> AbstractAsyncContextManager[Budget]:
    if options.get("seed") is not None and not _simulated():
        raise SettingsError("an open run can take a seed only inside kernel.sim.simulate")
    given: dict[str, Any] = {key: options.get(key) for key in _AT_THE_DOOR.split()}
    if options.get("each") and given["max_calls"] is None:
        given["max_calls"] = math.inf  # the default budget is then each input's own
    return open_door(watch=watch, **given)


@asynccontextmanager
async def open_running(
    program: Program, options: Options, watch: Watch | None, progress: Progress
) -> AsyncIterator[Running]:
    jobs = options.get("jobs")
    if jobs is not None and not options.get("each"):
        raise SettingsError("--jobs goes with --each")
    if jobs is not None and jobs < 1:
        raise SettingsError(f"--jobs must be 1 or more, not {jobs}")
    if (place := Place.of(options)) is not None:
        from .._servers.temporal.submit import open_remote_batch

        async with open_remote_batch(program, options, place, jobs or _JOBS, progress) as remote:
            yield remote
        return
    plan = program._lower(options).network._plan
    async with AsyncExitStack() as stack:
        store = None
        if (path := options.get("journal")) is not None:
            from .journal.header import open_for_run

            store = await stack.enter_async_context(open_for_run(path, program, options))
        door = await stack.enter_async_context(door_for(options, watch))
        if store is not None:
            from kernel.journal._calls import paid_calls

            for _, model, usage in paid_calls(store):
                door._charge(model, usage)
        runner = Runner(plan, door, store, options)
        stack.callback(runner.notices.report_counts)
        if options.get("each"):
            batch = open_batch(
                runner.run_alone, jobs or _JOBS, progress, runner.recorded, runner.check
            )
            yield await stack.enter_async_context(batch)
        else:
            yield await stack.enter_async_context(runner.open(door))


@attrs.frozen(eq=False, repr=False)
class Runner:
    plan: Plan
    door: Door
    store: Store | None
    options: Options
    notices: Notices = attrs.Factory(Notices)

    def open(self, door: Door, number: int = 0, line: int = 0) -> AbstractAsyncContextManager[Run]:
        context = Context(door, self.notices, prefix=prefix_of(number, line))
        overlap = self.options.get("overlap", False)
        if self.store is None:
            return open_run(self.plan, context, overlap=overlap)
        from kernel.journal._recorder import Recorder
        from kernel.journal._watch import open_recorded_run

        recorder = Recorder(door, self.store, number, line, writes=True)
        return open_recorded_run(self.plan, context, recorder, overlap=overlap)

    async def run_alone(self, number: int, line: int, value: Any) -> list[Any]:
        """One input of a batch."""
        door = self.door
        if self.options.get("max_calls") is None:
            door = Budget(door, None, None, None, Prices.load(None))
        try:
            async with self.open(door, number, line) as run:
                return await run_all(run, [value])
        except BudgetSpent as spent:
            if not spent._by_default:
                raise
            error = RunError(str(spent), "limit")  # this input's failure, and no other's
            error.outputs = spent.outputs
            raise error from None

    def check(self, number: int, value: Any) -> None:
        if self.store is not None:
            from kernel.journal._calls import batch_inputs
            from kernel.journal._recorder import require_same_input

            if recorded := next(batch_inputs(self.store, number), None):
                require_same_input(self.store, number, recorded[1], value)

    def recorded(self, number: int) -> Iterator[tuple[int, Any]]:
        if self.store is not None:
            from kernel.journal._calls import batch_inputs
            from kernel.journal._recorder import warn_of_fewer_inputs

            if next(batch_inputs(self.store, number), None):
                warn_of_fewer_inputs(number)
            yield from batch_inputs(self.store, number)


def prefix_of(number: int, line: int) -> str:
    """The start of every path in a run. Only the runs of a batch have a line."""
    return f"input[{number + 1}]/" if line else ""
