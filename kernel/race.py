"""Agents side by side on the same input. The state of the whole is the tuple of their states."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, overload

import trio

from ._util import is_racing, open_plain_nursery
from .agents._moore import (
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
    """An agent that steps both, and outputs the left's values and then the right's.

    Async agents step at once. A step blocks or retries if either agent's does, and raises what
    either raises.
    """
    return _both(a, b, lambda left, right: [*left, *right])


@overload
def race(a: Agent[S, A, B], b: Agent[T, A, B]) -> Agent[tuple[S, T], A, B]: ...  # type: ignore[overload-overlap]
@overload
def race(a: SyncAgent[S, A, B], b: SyncAgent[T, A, B]) -> STMAgent[tuple[S, T], A, B]: ...  # type: ignore[overload-overlap]
@overload
def race(a: AnyAgent[S, A, B], b: AnyAgent[T, A, B]) -> AsyncAgent[tuple[S, T], A, B]: ...
def race(a: Any, b: Any) -> Any:
    """An agent that steps both, and outputs the left's values if any, and else the right's.

    A step waits for both, so it blocks or retries if either agent's does. It raises what either
    raises. To take the faster one, use `race_first`.
    """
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
    """An agent that starts them all. The first to finish with outputs wins, or else the last agent.

    A step blocks until there is a winner. Only the winner's state moves on. The others are
    cancelled, and have stopped by the time that the step returns. An STM agent's transaction
    commits only if it wins, so a loser takes nothing from a channel. What an `AsyncAgent` has done
    cannot be undone.

    A racer's error ends the race and is raised, unless an STM agent has won already. With no
    agents, `race_first` raises `TypeError`.
    """
    if not agents:
        raise TypeError("race_first needs at least one agent")

    def delegates(states: tuple[Any, ...]) -> list[Delegate]:
        def replace(place: int, state: Any) -> tuple[Any, ...]:
            return (*states[:place], state, *states[place + 1 :])

        return [Delegate(agent, states[n], partial(replace, n)) for n, agent in enumerate(agents)]

    async def step(states: tuple[Any, ...], input: Any) -> tuple[Any, list[Any]]:
        racers = [racer for delegate in delegates(states) for racer in _flatten(delegate)]
        return await _Race(racers, input).run()

    return AsyncAgent(Delegating(step, delegates))


def _flatten(outer: Delegate) -> Iterator[Delegate]:
    """The agents that really step. A transaction in a wrapper would commit before it had won."""
    if not isinstance(outer.agent.step, Delegating):
        yield outer
        return

    def lift(inner: Delegate, state: Any) -> Any:
        return outer.lift(inner.lift(state))

    for inner in outer.agent.step.delegates(outer.state):
        yield from _flatten(Delegate(inner.agent, inner.state, partial(lift, inner)))


class _Silent(Exception):
    """Undoes the step of an STM agent that has no outputs, and so cannot win."""


class _Race:
    """One step of `race_first`."""

    def __init__(self, racers: list[Delegate], input: Any) -> None:
        self._racers = racers
        self._input = input
        self._last = len(racers) - 1
        # The racer whose outputs or error ended the race.
        self._winner: TVar[int | None] = TVar(None, "race_first.winner")
        # How many before the last may still win. Only an STM agent in last place has to know.
        self._rivals = TVar(self._last, "race_first.rivals") if self._is_stm(self._last) else None
        self._results: dict[int, tuple[Any, list[Any]]] = {}

    async def run(self) -> tuple[Any, list[Any]]:
        async with open_plain_nursery() as nursery:
            for place in range(len(self._racers)):
                nursery.start_soon(self._run_racer, place, nursery.cancel_scope)
        place = self._last if self._winner.value is None else self._winner.value
        state, outputs = self._results[place]
        return self._racers[place].lift(state), outputs

    def _is_stm(self, place: int) -> bool:
        return isinstance(self._racers[place].agent, STMAgent)

    async def _run_racer(self, place: int, scope: trio.CancelScope) -> None:
        racer = self._racers[place]
        if isinstance(racer.agent, STMAgent):
            result = await atomically(self._step_and_finish, place, racer.agent)
            if isinstance(result, Exception):
                raise result
        else:
            is_racing.set(True)
            try:
                result = await racer.agent.to_async().step(racer.state, self._input)
                atomically_nowait(self._finish, place, result[1])
            except Exception:
                # To raise after a winner's transaction would drop the values that it took.
                if (winner := self._winner.value) is None or not self._is_stm(winner):
                    raise
                return
        self._results[place] = result
        if self._winner.value == place:
            # The step has happened, so a cancellation from outside must not discard it.
            scope.shield = True
            scope.cancel()

    def _finish(self, tx: Tx, place: int, outputs: list[Any]) -> None:
        if listed(outputs):
            if self._winner.get(tx) is None:
                self._winner.set(tx, place)
        elif self._rivals is not None:
            self._rivals.modify(tx, lambda count: count - 1)

    def _step_and_finish(
        self, tx: Tx, place: int, agent: STMAgent[Any, Any, Any]
    ) -> tuple[Any, list[Any]] | Exception:
        """Its writes commit only with its win, or a loser could take a value and drop it."""
        tx.check(self._winner.get(tx) is None)
        before = self._racers[place].state
        try:
            with tx.savepoint():
                state, outputs = agent.step(tx, before, self._input)
                if not listed(outputs):
                    if self._rivals is None or place != self._last:
                        raise _Silent
                    tx.check(self._rivals.get(tx) == 0)
        except _Silent:
            self._finish(tx, place, [])
            return before, []
        except Exception as error:
            self._winner.set(tx, place)  # so that no rival commits while the error is on its way
            return error
        self._winner.set(tx, place)
        return state, outputs
