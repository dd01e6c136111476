"""Starts a batch, and keeps a record for each input: what came of it, and what it cost."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any

import attrs
import trio

from kernel import net
from kernel._events import Instrument
from kernel._providers import Prices, charge_of
from kernel._types import copied
from kernel.door import Charge, ModelWork
from kernel.errors import InputError, OperatorNeeded, Reason, RunError, Suspended
from kernel.net import BadInput, Batch

from .settings import RunSettings

_JOBS = 8


@attrs.frozen
class Failure:
    """Why an input failed, with a `message` for people.

    `reason` is "refused", "invalid", "timeout", "limit" or "error".
    """

    reason: Reason
    message: str


@attrs.frozen
class Record:
    """What came of one `input` of `Program.map`.

    `line` counts the inputs from 1. `outputs` are those that came before any `error`. `calls`,
    `input_tokens`, `output_tokens` and `cost` leave out what a cache answered. `cost` is in US
    dollars, or `None` if a model's price is unknown. `seconds` is the time that the input took.
    """

    line: int
    input: Any
    outputs: list[Any]
    error: Failure | None
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0


@attrs.define
class Spent:
    """The model calls of one input, with what their servers reported."""

    calls: int = 0
    charges: list[Charge] = attrs.Factory(list)
    seconds: float = 0  # in other processes


@attrs.frozen(eq=False, repr=False)
class Counting(Instrument):
    _spent: Spent

    follows = (ModelWork,)

    @contextmanager
    def during(self, work: ModelWork) -> Iterator[None]:
        self._spent.calls += 1
        yield
        if work.result is not None:
            self._spent.charges.append(charge_of(work.request.model, work.result.usage))


def no_progress(done: int, failed: int) -> None:
    pass


def start_batch(
    job: net.Job,
    settings: RunSettings,
    progress: net.Progress,
    recorded: net.Recorded = lambda number: (),
    check: net.Check = lambda number, value: None,
    finished: net.Finished | None = None,
    *,
    spent: dict[int, Spent] | None = None,
    before_output: Callable[[], Awaitable[None]] | None = None,
) -> AbstractAsyncContextManager[Batch]:
    """If the settings ask for records, `job` must note in `spent` what each input costs."""

    def attempt(number: int, line: int, value: Any) -> Awaitable[list[Any]]:
        if isinstance(value, BadInput):
            raise RunError(value.message, "invalid")
        return job(number, line, value)

    run: net.Job = attempt
    if settings.records and spent is not None:
        run, finished = _recording(attempt, finished, spent, Prices.load(settings.prices)), None
    jobs, staggered = settings.jobs or _JOBS, settings.inputs_compete
    return net.open_batch(
        run, jobs, progress, recorded, check, finished, before_output, staggered=staggered
    )


def _recording(
    job: net.Job, finished: net.Finished | None, spent_on: dict[int, Spent], prices: Prices
) -> net.Job:
    """The job, with a record as its one output. A failure is raised, for the batch to count."""

    async def run(number: int, line: int, value: Any) -> list[Any]:
        started, is_bad = trio.current_time(), isinstance(value, BadInput)

        def record(outputs: list[Any], error: Failure | None) -> Record:
            spent = spent_on.pop(number, Spent())
            return Record(
                line,
                None if is_bad else value,
                outputs,
                error,
                spent.calls,
                sum(charge.usage.input_tokens for charge in spent.charges),
                sum(charge.usage.output_tokens for charge in spent.charges),
                prices.total(spent.charges),
                round(spent.seconds + trio.current_time() - started, 6),
            )

        try:
            found = [] if finished is None or is_bad else finished(number, [value])
            return [record(found[0] if found else await job(number, line, value), None)]
        except RunError as error:
            error.outputs = [record(error.outputs, Failure(error.reason, str(error)))]
            raise

    return run


async def collect_records(
    opening: AbstractAsyncContextManager[net.Run | Batch],
    accept: Callable[[Any], Any],
    values: Sequence[Any],
    place: Callable[[int], object] = "input {}".format,
) -> list[Record]:
    """Run a batch that gives records. What stops the whole batch carries those that it has."""

    def accepted(line: int, value: Any) -> Any:
        try:
            return accept(value)
        except InputError as misfit:
            return BadInput(f"{place(line)}: {misfit}")

    def for_caller(record: Record) -> Record:
        # A journal may add inputs that it has recorded, and that were not given this time.
        if record.line <= len(inputs) and isinstance(inputs[record.line - 1], BadInput):
            return attrs.evolve(record, input=values[record.line - 1])
        return attrs.evolve(record, outputs=copied(record.outputs))

    inputs = [accepted(line, value) for line, value in enumerate(values, 1)]
    records: list[Record] = []
    try:
        async with opening as batch:
            assert isinstance(batch, Batch)
            batch.inlet.name_lines(place)
            try:
                records = await net.run_all(batch, inputs)
            except RunError as error:
                records = error.outputs
                raise
    except RunError as error:
        is_stopped = isinstance(error, Suspended) and not isinstance(error, OperatorNeeded)
        if is_stopped or len(records) < len(inputs):
            error.outputs = [*map(for_caller, records)]
            raise
    return [*map(for_caller, records)]
