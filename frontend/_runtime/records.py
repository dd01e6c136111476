"""A record for each input of a batch: what came of it, and what it cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import trio

from kernel._events import Instrument
from kernel._providers import Prices, charge_of
from kernel.door import Charge, ModelWork
from kernel.errors import Reason, RunError
from kernel.net import BadInput, Job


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


def recording(job: Job, spent_on: Callable[[int], Spent], prices: Prices) -> Job:
    """The job, with a record as its one output. A failure is raised, for the batch to count."""

    async def run(number: int, line: int, value: Any) -> list[Any]:
        started = trio.current_time()

        def record(outputs: list[Any], error: Failure | None) -> Record:
            spent = spent_on(number)
            return Record(
                line,
                None if isinstance(value, BadInput) else value,
                outputs,
                error,
                spent.calls,
                sum(charge.usage.input_tokens for charge in spent.charges),
                sum(charge.usage.output_tokens for charge in spent.charges),
                prices.total(spent.charges),
                round(spent.seconds + trio.current_time() - started, 6),
            )

        try:
            return [record(await job(number, line, value), None)]
        except RunError as error:
            error.outputs = [record(error.outputs, Failure(error.reason, str(error)))]
            raise

    return run
