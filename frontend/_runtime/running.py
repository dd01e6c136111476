"""The runner, and one interface for the run or the batch that it starts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import attrs
import msgspec
import trio

from kernel._doors import Samples
from kernel._events import Audience
from kernel._providers import Prices
from kernel._types import copied
from kernel._util import open_plain_nursery
from kernel.agents import Log
from kernel.door import Door, events_of
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, Suspended
from kernel.net import (
    BadInput,
    Batch,
    BatchIn,
    BatchOut,
    Carry,
    Check,
    Context,
    Controls,
    Finished,
    Job,
    Notices,
    Plan,
    Progress,
    Recorded,
    Run,
    RunIn,
    RunOut,
    open_batch,
    open_run,
    run_all,
)

from .records import Counting, Record, Spent, recording
from .reporting import Reporting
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

    @property
    def bad_inputs(self) -> list[tuple[int, int, str]]:
        """A batch's so far: the number that each came before, its line and its message."""
        return self.ends.bad_inputs if isinstance(self.ends, Batch) else []

    def send(self, values: Sequence[Any], lines: Sequence[int]) -> Awaitable[None]:
        """Send inputs with their line numbers, for messages."""
        return self.ends.inlet.send_batch(values, lines)

    def name_lines(self, place: Callable[[int], object]) -> None:
        """Have messages say `place(line)` for an input's line."""
        (Controls(self.ends) if isinstance(self.ends, Run) else self.ends.inlet).name_lines(place)

    def finish(self, *values: Any) -> Awaitable[list[Any]]:
        """Send the last inputs, and return all outputs. A `RunError` carries those before it."""
        return run_all(self.ends, values)


def no_progress(done: int, failed: int) -> None:
    pass


@attrs.frozen(eq=False, repr=False)
class Runner:
    """Runs one plan behind one door. A batch maps `run` over its inputs, and a chat folds it.

    A run's `number` counts the inputs of a batch from 0, and `line` is where its input was read.
    With a `state` it is a turn: it starts from `state.before`, and leaves `state.after`.
    """

    plan: Plan
    door: Door
    settings: RunSettings
    notices: Notices = attrs.Factory(Notices)
    audience: Audience | None = None
    spent: defaultdict[int, Spent] = attrs.Factory(lambda: defaultdict(Spent))  # for records
    samples: Samples = attrs.Factory(Samples)

    def open(
        self, number: int = 0, line: int = 0, state: Carry | None = None
    ) -> AbstractAsyncContextManager[Run]:
        context = self._context(self._door_of(number), number, state)
        return open_run(self.plan, context, overlap=self.settings.overlap, carry=state)

    async def run(
        self, value: Any, number: int, line: int, state: Carry | None = None
    ) -> list[Any]:
        """Run on one input, and return the outputs."""
        async with self.open(number, line, state) as run:
            return await run_all(run, [value])

    async def job(
        self, number: int, line: int, value: Any, state: Carry | None = None
    ) -> list[Any]:
        """`run`, for one input of many. The default budget fails it, and lets the others go on."""
        try:
            return await self.run(value, number, line, state)
        except BudgetSpent as spent:
            if not spent.by_default:
                raise
            error = RunError(str(spent), "limit")
            error.outputs = spent.outputs
            raise error from None

    @asynccontextmanager
    async def start(self, progress: Progress = no_progress) -> AsyncIterator[Running]:
        """Open a batch if the settings say `each`, and else a single run."""
        try:
            if self.settings.each:
                async with self._start_batch(progress) as batch:
                    yield batch
            else:
                async with self.open() as run:
                    yield Running(run)
        finally:
            self.notices.report_counts()

    def enter(self, number: int, value: Any) -> int:
        """Tell the cache of a batch's next input, and return its number."""
        if self.settings.cache is not None and not isinstance(value, BadInput):
            self.samples.enter(number, value)
        return number

    def _start_batch(self, progress: Progress) -> AbstractAsyncContextManager[Running]:
        return start_batch(self.job, self.settings, progress, check=self.enter, spent=self.spent)

    def _door_of(self, number: int) -> Door:
        return through_cache(self.door, self.settings, self.samples, number)

    def _context(
        self, door: Door, number: int, state: Carry | None, log: Log[Any] | None = None
    ) -> Context:
        prefix = f"input[{number + 1}]/" if self.settings.each else ""
        counters = {} if state is None else state.counters
        counting = [Counting(self.spent[number])] if self.settings.records else []
        reporting = [Reporting(self.audience, self.settings.scripted)] if self.audience else []
        events = events_of(door).plus(*counting, *reporting, audience=self.audience)
        return Context(door, self.notices, None, log, prefix, counters, events=events)


def through_cache(
    door: Door, settings: RunSettings, samples: Samples | None = None, number: int = 0
) -> Door:
    """The door for one run, given settings from `open_cache`."""
    if settings.cache is None:
        return door
    from kernel._doors import Cache, Cached

    assert isinstance(settings.cache, Cache)
    return Cached(door, settings.cache, settings.replies, samples, number)


@asynccontextmanager
async def start_batch(
    job: Job,
    settings: RunSettings,
    progress: Progress,
    recorded: Recorded = lambda number: (),
    check: Check = lambda number, value: None,
    finished: Finished | None = None,
    *,
    spent: dict[int, Spent] | None = None,
    before_output: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[Running]:
    """If the settings ask for records, `job` must note in `spent` what each input costs."""
    jobs = settings.jobs or _JOBS
    keeps_records = settings.records and spent is not None
    job = partial(_attempt, job, finished if keeps_records else None)
    if settings.records and spent is not None:
        job = recording(job, lambda n: spent.pop(n, Spent()), Prices.load(settings.prices))
        finished = None
    async with open_batch(job, jobs, progress, recorded, check, finished, before_output) as batch:
        yield Running(batch)


async def _attempt(
    job: Job, finished: Finished | None, number: int, line: int, value: Any
) -> list[Any]:
    if isinstance(value, BadInput):
        raise RunError(value.message, "invalid")
    found = finished and finished(number, [value])
    return found[0] if found else await job(number, line, value)


async def collect_records(
    opening: AbstractAsyncContextManager[Running],
    accept: Callable[[Any], Any],
    values: Iterable[Any],
    place: Callable[[int], object] = "input {}".format,
) -> list[Record]:
    """Run a batch that gives records. What stops the whole batch carries those that it has."""
    given = [*values]

    def accepted(line: int, value: Any) -> Any:
        try:
            return accept(value)
        except InputError as misfit:
            return BadInput(f"{place(line)}: {misfit}")

    inputs = [accepted(line, value) for line, value in enumerate(given, 1)]

    def for_caller(record: Record) -> Record:
        if isinstance(inputs[record.line - 1], BadInput):
            return attrs.evolve(record, input=given[record.line - 1])
        return attrs.evolve(record, outputs=copied(record.outputs))

    async def send(running: Running) -> None:
        with suppress(RunError):  # the outlet raises it too
            await running.send(inputs, range(1, len(inputs) + 1))
        await running.inlet.aclose()

    outputs: list[Record] = []
    try:
        async with opening as running, open_plain_nursery() as nursery:
            running.name_lines(place)
            nursery.start_soon(send, running)
            with suppress(trio.EndOfChannel):
                while True:
                    outputs += await running.outlet.receive_batch()
    except RunError as error:
        if isinstance(error, Suspended) and not isinstance(error, OperatorNeeded):
            error.outputs = [*map(for_caller, outputs)]
            raise
    return [*map(for_caller, outputs)]


async def call_once(opening: AbstractAsyncContextManager[Running], value: Any) -> list[Any]:
    """Run on one input. The outputs are copies, as some may be the program's own constants."""
    try:
        async with opening as running:
            outputs: list[Any] = msgspec.to_builtins(await running.finish(value))
    except RunError as error:
        error.outputs = msgspec.to_builtins(error.outputs)
        raise
    return outputs
