"""Stages that run other networks, as private instances."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import attrs

from .._events import Provisional
from .._types import preview
from ..agents import AsyncAgent
from ..errors import BudgetSpent, Fatal, RunError, Suspended
from ..race import race_first
from ._context import Context, Host
from ._engine.instance import Snapshot, partnerless, stuck_error
from ._engine.private import fresh_job, gather, step_private
from ._graph import Queued
from ._network import Network


@attrs.frozen
class Each(Queued):
    """Gives each element of a list to a fresh `network`, and emits all the outputs as one list.

    Up to `jobs` run at once. A failure in one cancels the rest, and fails the value. Raises
    `ValueError` if `jobs` is below 1.
    """

    network: Network
    jobs: int = attrs.field(default=8, validator=attrs.validators.ge(1))

    async def _step(self, host: Host, value: Any) -> None:
        context, plan = host.context, self.network._plan
        # Key the allowances by the node, not by its instance, so that a loop cannot earn more.
        place = id(self), host.path.removeprefix(context.prefix)
        allowances = context.allowances.of(host.input).split(
            len(value), plan.stated_calls, place if context.in_loop else None
        )
        jobs = []
        for index, allowance in enumerate(allowances):
            inner = host.within(f"{host.path}[{context.number(host.path)}]", fresh=True)
            inner.element, inner.allowances = (*context.element, place, index), allowance
            inner.jobs = max(context.jobs, self.jobs)
            jobs.append(fresh_job(plan, host, inner, value[index]))
        results = await gather(host, jobs, self.jobs)
        await host.emit(("out", [output for outputs in results for output in outputs]))


class _Keeper(Queued):
    """A stage with one instance for the whole run. Its state is that instance's snapshot."""

    network: Network

    def _stated_calls(self, in_loop: bool) -> int:
        return _stated_calls(self.network, in_loop)

    async def _ask(self, host: Host, value: Any) -> list[Any]:
        context = _provisional(host, host.path)
        try:
            after, outputs = await step_private(self.network._plan, context, host.state, value)
            if isinstance(self, Try) and (places := partnerless(after.stuck)):
                raise stuck_error(places)
        except RunError as error:
            if not isinstance(error, Suspended):
                _retract(context)
            raise
        host.state = after
        host.trail += after.trail
        return outputs

    def _stuck(self, host: Host) -> Iterable[str]:
        return host.state.stuck if host.state else ()


@attrs.frozen
class With(_Keeper):
    """Gives a record to `network`, which must answer once, and sets `field` to the answer.

    Any other number of answers fails the value with a `RunError`.
    """

    field: str
    network: Network

    async def _step(self, host: Host, value: Any) -> None:
        answers = await self._ask(host, value)
        if len(answers) != 1:
            rule = f"{host} needs exactly one answer for the field {self.field}"
            error = RunError(f"{rule}, but got {len(answers)} for {preview(value)}")
            error._discreet = f"{rule}, but got {len(answers)}"
            raise error
        await host.emit(("out", {**value, self.field: answers[0]}))


@attrs.frozen
class Try(_Keeper):
    """If `network` fails on a value, it forgets the value, and the port `failed` reports it.

    The report has `input`, `reason` and `message`. A value that is left at a barrier with no
    partner is a failure. `Suspended` errors are not caught.
    """

    network: Network
    # For a stored program whose outputs have the values that a failure quotes.
    _quotes: bool = attrs.field(default=False, kw_only=True, repr=False, alias="_quotes")
    outputs = ("out", "failed")
    """The names of the output ports."""

    async def _step(self, host: Host, value: Any) -> None:
        try:
            outputs = await self._ask(host, value)
        except Suspended:
            raise
        except RunError as error:
            told = str(error) if self._quotes else error._told()
            await host.emit(("failed", {"input": value, "reason": error.reason, "message": told}))
        else:
            for output in outputs:
                await host.emit(("out", output))


@attrs.frozen
class Race(Queued):
    """All the `networks` get each value. The first to finish with an output wins.

    The others are cancelled, and forget the value. If all fail, the value fails with a `RunError`.
    Raises `ValueError` if there are no networks.
    """

    networks: tuple[Network, ...] = attrs.field(validator=attrs.validators.min_len(1))

    def _stated_calls(self, in_loop: bool) -> int:
        return sum(_stated_calls(network, in_loop) for network in self.networks)

    def _start(self) -> tuple[None, ...]:
        return (None,) * len(self.networks)

    async def _step(self, host: Host, value: Any) -> None:
        errors: dict[int, RunError] = {}
        contexts: dict[int, Context] = {}

        async def step(place: int, state: Snapshot | None, value: Any) -> tuple[Any, list[Any]]:
            context = contexts[place] = _provisional(host, f"{host.path}[{place}]")
            try:
                after, outputs = await step_private(
                    self.networks[place]._plan, context, state, value
                )
                if outputs:
                    await host.mark(f"winner {place}")
                    host.trail += after.trail
            except RunError as error:
                errors[place] = error
                return state, []
            return after, outputs

        racers = [AsyncAgent(partial(step, place)) for place in range(len(self.networks))]
        before = host.state
        host.state, outputs = await race_first(*racers).step(before, value)
        for place, context in contexts.items():
            if host.state[place] is before[place]:
                _retract(context)
        for output in outputs:
            await host.emit(("out", output))
        failures = [errors[place] for place in sorted(errors)]
        for error in failures:  # a question is moot once there is a winner, but a budget is not
            if isinstance(error, (BudgetSpent, Fatal) if outputs else Suspended):
                raise error
        if len(failures) == len(racers):
            raise _all_failed(host, failures)

    def _stuck(self, host: Host) -> Iterable[str]:
        return [place for snapshot in host.state if snapshot for place in snapshot.stuck]


def _stated_calls(network: Network, in_loop: bool) -> int:
    return network._plan.stated_calls_in_loop if in_loop else network._plan.stated_calls


def _provisional(host: Host, path: str) -> Context:
    context = host.within(path, fresh=False)
    if context.events.audience is not None:
        context.events = Provisional(context.events)
    return context


def _retract(context: Context) -> None:
    if isinstance(context.events, Provisional):
        context.events.retract_all()


def _all_failed(host: Host, failures: list[RunError]) -> RunError:
    first, *others = (error.reason for error in failures)
    heading, reason = f"{host}: every racer failed", "error" if set(others) - {first} else first
    error = RunError("\n  ".join([heading, *map(str, failures)]), reason)
    error._discreet = "\n  ".join([heading, *(failure._told() for failure in failures)])
    error.may_have_run = any(failure.may_have_run for failure in failures)
    error._calls = [site for failure in failures for site in failure._calls]
    error._trail = tuple(post for failure in failures for post in failure._trail)
    return error
