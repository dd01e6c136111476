"""An agent is a step from a state and an input to a new state and some outputs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

import attrs
import trio

S = TypeVar("S")
A = TypeVar("A")
B = TypeVar("B")


@attrs.frozen
class AsyncAgent(Generic[S, A, B]):
    """An agent whose step awaits. A step that is cancelled leaves the old state as it was."""

    step: Callable[[S, A], Awaitable[tuple[S, list[B]]]]

    async def run(self, state: S, inputs: Iterable[A]) -> tuple[S, list[B]]:
        await trio.lowlevel.checkpoint()
        outputs: list[B] = []
        for input in inputs:
            state, more = await self.step(state, input)
            outputs += more
        return state, outputs
