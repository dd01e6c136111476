"""Agents side by side on the same input. The state of the whole is the tuple of their states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

from ._nursery import open_plain_nursery
from .agents._moore import Agent, AnyAgent, AsyncAgent, STMAgent, SyncAgent, listed, same_kind
from .stm import TVar, Tx, atomically, atomically_nowait

__all__ = ["product", "race", "race_first"]

S = TypeVar("S")
T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")


@overload
def product(a: Agent[S, A, B], b: Agent[T, A, B]) -> Agent[tuple[S, T], A, B]: ...  # type: ignore[overload-overlap]
@overload
def product(a: SyncAgent[S, A, B], b: SyncAgent[T, A, B]) -> STMAgent[tuple[S, T], A, B]: ...  # type: ignore[overload-overlap]
@overload
def product(a: AnyAgent[S, A, B], b: AnyAgent[T, A, B]) -> AsyncAgent[tuple[S, T], A, B]: ...
def product(a: Any, b: Any) -> Any:
    """Both step, async ones at once. The outputs are the left's, then the right's."""
    return _both(a, b, lambda left, right: [*left, *right])


@overload
def race(a: Agent[S, A, B], b: Agent[T, A, B]) -> Agent[tuple[S, T], A, B]: ...  # type: ignore[overload-overlap]
@overload
def race(a: SyncAgent[S, A, B], b: SyncAgent[T, A, B]) -> STMAgent[tuple[S, T], A, B]: ...  # type: ignore[overload-overlap]
@overload
def race(a: AnyAgent[S, A, B], b: AnyAgent[T, A, B]) -> AsyncAgent[tuple[S, T], A, B]: ...
def race(a: Any, b: Any) -> Any:
    """Both step. The outputs are the left's if it has any, and else the right's."""
    return _both(a, b, lambda left, right: left or right)


def _both(a: Any, b: Any, choose: Callable[[list[Any], list[Any]], list[Any]]) -> Any:
    a, b = same_kind(a, b)

    def combine(left: Any, right: Any) -> Any:
        return (left[0], right[0]), choose(listed(left[1]), listed(right[1]))

    def step(*args: Any) -> Any:
        *tx, (s, t), input = args
        return combine(a.step(*tx, s, input), b.step(*tx, t, input))

    async def step_at_once(state: tuple[Any, Any], input: Any) -> Any:
        results: list[Any] = [None, None]

        async def run(side: int, agent: Any) -> None:
            results[side] = await agent.step(state[side], input)

        async with open_plain_nursery() as nursery:
            nursery.start_soon(run, 0, a)
            nursery.start_soon(run, 1, b)
        return combine(*results)

    return type(a)(step_at_once if isinstance(a, AsyncAgent) else step)


@overload
def race_first(a: AnyAgent[S, A, B], b: AnyAgent[T, A, B], /) -> AsyncAgent[tuple[S, T], A, B]: ...
@overload
def race_first(*agents: AnyAgent[Any, A, B]) -> AsyncAgent[tuple[Any, ...], A, B]: ...
def race_first(*agents: Any) -> Any:
    """All start, and the first to finish with outputs wins; if none has any, the last agent does.

    Only the winner's state moves on. The others are cancelled, and have stopped by the time that
    the step returns. An STM agent's transaction does not commit once another agent has won.
    """
    if not agents:
        raise TypeError("race_first needs at least one agent")

    async def step(states: tuple[Any, ...], input: Any) -> tuple[tuple[Any, ...], list[Any]]:
        winner: TVar[int | None] = TVar(None, "race_first.winner")
        results: dict[int, tuple[Any, list[Any]]] = {}

        def finish(tx: Tx, place: int, result: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            if listed(result[1]) and winner.get(tx) is None:
                winner.set(tx, place)
            return result

        def step_and_finish(tx: Tx, place: int) -> tuple[Any, list[Any]]:
            # As two steps, a loser could take a value from a channel, and then drop it.
            tx.check(winner.get(tx) is None)
            return finish(tx, place, agents[place].step(tx, states[place], input))

        async def run(place: int) -> None:
            if isinstance(agents[place], STMAgent):
                results[place] = await atomically(step_and_finish, place)
            else:
                result = await agents[place].to_async().step(states[place], input)
                results[place] = atomically_nowait(finish, place, result)
            if winner.value == place:
                # The step has happened, so a cancellation from outside must not discard it.
                nursery.cancel_scope.shield = True
                nursery.cancel_scope.cancel()

        async with open_plain_nursery() as nursery:
            for place in range(len(agents)):
                nursery.start_soon(run, place)
        place = len(agents) - 1 if winner.value is None else winner.value
        state, outputs = results[place]
        return (*states[:place], state, *states[place + 1 :]), outputs

    return AsyncAgent(step)
