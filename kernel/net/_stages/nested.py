"""Stages that run other networks, as private instances."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import attrs

from ..._types.show import preview
from ...agents import AsyncAgent
from ...errors import BudgetSpent, RunError, Suspended
from ...race import race_first
from .._engine.actor import Actor
from .._engine.instance import Snapshot
from .._engine.private import fresh_job, gather, step_private
from .._graph import Worker
from .._network import Network


@attrs.frozen
class Each(Worker):
    """Gives each element of a list to a fresh instance, and emits all their outputs as one list."""

    network: Network
    jobs: int = attrs.field(default=8, validator=attrs.validators.ge(1))

    async def _step(self, actor: Actor, value: Any) -> None:
        context = actor.context
        context.door.admit(len(value))
        jobs = [
            fresh_job(
                self.network._plan, actor, f"{actor.path}[{context.number(actor.path)}]", item
            )
            for item in value
        ]
        results = await gather(actor, jobs, self.jobs)
        await actor.emit(("out", [output for outputs in results for output in outputs]))


class _Keeper(Worker):
    """A stage with one instance for the whole run. Its state is that instance's snapshot."""

    __slots__ = ()

    async def _ask(self, actor: Actor, network: Network, value: Any) -> list[Any]:
        context = actor.within(actor.path, fresh=False)
        actor.state, outputs = await step_private(network._plan, context, actor.state, value)
        actor.trail += actor.state.trail
        return outputs

    def _stuck(self, actor: Actor) -> Iterable[str]:
        return actor.state.stuck if actor.state else ()


@attrs.frozen
class With(_Keeper):
    """Gives a record to `network`, which must answer once, and sets `field` to the answer."""

    field: str
    network: Network

    async def _step(self, actor: Actor, value: Any) -> None:
        answers = await self._ask(actor, self.network, value)
        if len(answers) != 1:
            raise RunError(
                f"{actor} needs exactly one answer for the field {self.field}, "
                f"but got {len(answers)} for {preview(value)}"
            )
        await actor.emit(("out", {**value, self.field: answers[0]}))


@attrs.frozen
class Try(_Keeper):
    """If `network` fails on a value, it forgets the value, and the port `failed` reports it."""

    network: Network
    outputs = ("out", "failed")

    async def _step(self, actor: Actor, value: Any) -> None:
        try:
            outputs = await self._ask(actor, self.network, value)
        except Suspended:
            raise
        except RunError as error:
            report = {"input": value, "reason": error.reason, "message": str(error)}
            await actor.emit(("failed", report))
        else:
            for output in outputs:
                await actor.emit(("out", output))


@attrs.frozen
class Race(Worker):
    """All get each value. The first to finish with an output wins, and the others forget it."""

    networks: tuple[Network, ...] = attrs.field(validator=attrs.validators.min_len(1))

    def _start(self) -> tuple[None, ...]:
        return (None,) * len(self.networks)

    async def _step(self, actor: Actor, value: Any) -> None:
        errors: dict[int, RunError] = {}

        async def step(place: int, state: Snapshot | None, value: Any) -> tuple[Any, list[Any]]:
            context = actor.within(f"{actor.path}[{place}]", fresh=False)
            try:
                after, outputs = await step_private(
                    self.networks[place]._plan, context, state, value
                )
                if outputs:
                    await actor.mark(f"winner {place}")
                    actor.trail += after.trail
            except RunError as error:
                errors[place] = error
                return state, []
            return after, outputs

        racers = [AsyncAgent(partial(step, place)) for place in range(len(self.networks))]
        actor.state, outputs = await race_first(*racers).step(actor.state, value)
        for output in outputs:
            await actor.emit(("out", output))
        failures = [errors[place] for place in sorted(errors)]
        for error in failures:  # a question is moot once there is a winner, but a budget is not
            if isinstance(error, BudgetSpent if outputs else Suspended):
                raise error
        if len(failures) == len(racers):
            raise _all_failed(actor, failures)

    def _stuck(self, actor: Actor) -> Iterable[str]:
        return [place for snapshot in actor.state if snapshot for place in snapshot.stuck]


def _all_failed(actor: Actor, failures: list[RunError]) -> RunError:
    first, *others = (error.reason for error in failures)
    message = "\n  ".join([f"{actor}: every racer failed", *map(str, failures)])
    error = RunError(message, "error" if set(others) - {first} else first)
    error._calls = [site for failure in failures for site in failure._calls]
    return error
