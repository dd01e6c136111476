"""Agents of common shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from .._util import History
from ._moore import (
    Agent,
    AnyAgent,
    AsyncAgent,
    Delegate,
    Delegating,
    STMAgent,
    SyncAgent,
    listed,
    same_kind,
)

S = TypeVar("S")
A = TypeVar("A")
B = TypeVar("B")


def tape(f: Callable[[Sequence[A]], list[B]]) -> Agent[Sequence[A], A, B]:
    """A pure agent whose state is its inputs, newest first. Start it with `()`.

    A step outputs `f(history)`, with the current input at index 0. It never blocks, and raises what
    `f` does.
    """

    def step(state: Sequence[A], input: A) -> tuple[Sequence[A], list[B]]:
        history = History.of(state).add(input)
        return history, f(history)

    return Agent(step)


def selfrec(f: Callable[[Sequence[A]], list[A]]) -> Agent[Sequence[A], A, A]:
    """Like `tape`, but its own outputs join the history too. A step never blocks."""

    def step(state: Sequence[A], input: A) -> tuple[Sequence[A], list[A]]:
        history = History.of(state).add(input)
        outputs = listed(f(history))
        for output in outputs:
            history = history.add(output)
        return history, outputs

    return Agent(step)


@overload
def branch(  # type: ignore[overload-overlap]
    test: Callable[[S], object], a: Agent[S, A, B], b: Agent[S, A, B]
) -> Agent[S, A, B]: ...
@overload
def branch(  # type: ignore[overload-overlap]
    test: Callable[[S], object], a: SyncAgent[S, A, B], b: SyncAgent[S, A, B]
) -> STMAgent[S, A, B]: ...
@overload
def branch(
    test: Callable[[S], object], a: AnyAgent[S, A, B], b: AnyAgent[S, A, B]
) -> AsyncAgent[S, A, B]: ...
def branch(test: Callable[[S], object], a: Any, b: Any) -> Any:
    """An agent that steps `a` if `test` holds of the state before the input, and else `b`.

    A step blocks, retries and raises as that of the chosen agent does.
    """
    a, b = same_kind(a, b)

    def pick(state: S) -> Any:
        return a if test(state) else b

    def step(*args: Any) -> Any:
        return pick(args[-2]).step(*args)  # every kind of step ends in (state, input)

    if isinstance(a, AsyncAgent):
        return AsyncAgent(Delegating(step, lambda state: [Delegate(pick(state), state)]))
    return type(a)(step)
