"""A record for each input of a batch: what came of it, and what it cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import trio

from kernel._charges import Charge
from kernel._doors import ModelDoor
from kernel._providers import Prices, model_name, priced_endpoint
from kernel.door import Door, ModelCall, Reply, Site
from kernel.errors import BudgetSpent, Reason, RunError
from kernel.net._batch import BadInput, Job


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


class Counting(ModelDoor):
    """Stands between one input's cache and its budget."""

    def __init__(self, inner: Door, spent: Spent) -> None:
        super().__init__(inner)
        self._spent = spent

    async def _call_model(self, site: Site, request: ModelCall) -> Any:
        reply: Reply | None = None
        self._spent.calls += 1
        try:
            reply = await self.inner.call(site, request)
        except BudgetSpent as refusal:
            reply = refusal._paid
            self._spent.calls -= reply is None
            raise
        finally:
            if reply is not None:
                name, endpoint = model_name(request.model), priced_endpoint(request.model)
                self._spent.charges.append(Charge(name, reply.usage, False, endpoint))
        return reply


def recording(job: Job, spent_on: Callable[[int], Spent], prices: Prices) -> Job:
    """The job, with a record as its one output. A failure is raised, for the batch to count."""

    async def run(number: int, line: int, value: Any) -> list[Any]:
        started = trio.current_time()

        def record(outputs: list[Any], error: Failure | None) -> Record:
            spent = spent_on(number)
            costs = [prices.cost(c.model, c.usage, c.endpoint) for c in spent.charges]
            return Record(
                line,
                None if isinstance(value, BadInput) else value,
                outputs,
                error,
                spent.calls,
                sum(charge.usage.input_tokens for charge in spent.charges),
                sum(charge.usage.output_tokens for charge in spent.charges),
                total_cost(costs),
                round(spent.seconds + trio.current_time() - started, 6),
            )

        try:
            return [record(await job(number, line, value), None)]
        except RunError as error:
            error.outputs = [record(error.outputs, Failure(error.reason, str(error)))]
            raise

    return run


def total_cost(costs: list[float | None]) -> float | None:
    return None if None in costs else round(sum(filter(None, costs), 0.0), 12)
