"""A model as an `AsyncAgent`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any

import attrs

from ..._doors import open_door
from ..._util import History
from ...door import Door, Model, ModelCall, Reply, Site, ToolCall, ToolResult, TurnWork
from ...errors import RunError
from .._log import body_of
from .._moore import AsyncAgent
from ._settings import Settings
from ._turn import take_turn


def model_agent(
    name: str,
    model: Model = Model(),  # noqa: B008
    *,
    output: Any = str,
    max_retries: int = 3,
    door: Door | None = None,
) -> AsyncAgent[Sequence[Any], Any, Any]:
    """An agent that answers each input with one value of type `output`, a Python annotation.

    Its state is its conversation: start it with `()`. Given a `Post`, it reads the body. Agents
    with the same `door` share its script, budget and connections; without one, each turn opens its
    own.

    Raises `TypeError` if `output` has no JSON schema. A step blocks until the model has answered,
    and sends a reply that does not fit back up to `max_retries` times. It raises `RunError` if the
    call fails or no reply fits, and `BudgetSpent` if the door's budget has no room.
    """
    from ..._types import from_annotation

    settings = Settings(model, from_annotation(output), max_retries)
    numbers = count()

    async def step(state: Sequence[Any], input: Any) -> tuple[Sequence[Any], list[Any]]:
        history = History.of(state)
        value = body_of(input)
        async with open_door() if door is None else nullcontext(door) as opened:
            opened.admit(1)
            host = _Host(name, opened, numbers)
            work = TurnWork(name, name, model, value, settings.output)
            with work.begin(opened._events.instruments), work.current():
                turn = await take_turn(settings, model, history, value, host)
                work.end(turn.output)
        return history.add(turn.messages), [turn.output]

    return AsyncAgent(step)


@attrs.frozen(eq=False, repr=False)
class _Host:
    name: str
    door: Door
    numbers: Iterator[int]

    async def call(self, request: ModelCall) -> Reply:
        try:
            site = Site(self.name, self.name, next(self.numbers))
            reply: Reply = await self.door.call(site, request)
        except RunError as error:
            error.args = (f"{self}: {error}",)
            raise
        return reply

    async def use(self, calls: tuple[ToolCall, ...]) -> tuple[ToolResult, ...]:
        return tuple(ToolResult(call.id, "this agent has no tools", True) for call in calls)

    async def report(self, reply: Reply, *, last: bool) -> None:
        pass

    def __str__(self) -> str:
        return self.name
