"""An agent is a step from a state and an input to a new state and a list of outputs.

States are never mutated, so a step that fails, retries or is cancelled leaves the old one intact.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, final, overload

import attrs
from trio.lowlevel import current_task, enable_ki_protection, in_trio_run

from .._ends import checkpoint
from .._tsemaphore import TSemaphore
from .._util import History
from ..stm import Tx, atomically, atomically_nowait

S = TypeVar("S")
A = TypeVar("A")
B = TypeVar("B")


@final
@attrs.frozen
class Agent(Generic[S, A, B]):
    """A pure agent: `step(state, input) -> (state, outputs)`. No outputs is silence.

    A step must not change the state in place. No method blocks.
    """

    step: Callable[[S, A], tuple[S, list[B]]]

    def run(self, state: S, inputs: Iterable[A]) -> tuple[S, list[B]]:
        """Step on each input in turn, and return the last state with all the outputs.

        Raises what a step raises, and `TypeError` if a step's outputs are not a list or tuple.
        """
        outputs: list[B] = []
        for input in inputs:
            state, more = self.step(state, input)
            outputs += listed(more)
        return state, outputs

    def behaviour(self, state: S, inputs: Iterable[A]) -> Iterator[B]:
        """The outputs of `run`, lazily: an input is read only when another output is asked for.

        So `inputs` may be endless. Iterating raises what `run` does.
        """
        for input in inputs:
            state, outputs = self.step(state, input)
            yield from listed(outputs)

    def to_stm(self) -> STMAgent[S, A, B]:
        """The same agent as an `STMAgent`, whose step never retries."""
        return STMAgent(lambda tx, state, input: self.step(state, input))

    def to_async(self) -> AsyncAgent[S, A, B]:
        """The same agent as an `AsyncAgent`, whose step is a checkpoint."""

        async def step(state: S, input: A) -> tuple[S, list[B]]:
            await checkpoint()
            return self.step(state, input)

        return AsyncAgent(step)


@final
@attrs.frozen
class STMAgent(Generic[S, A, B]):
    """An agent whose step is part of a transaction, and may retry.

    `step(tx, state, input)` returns `(state, outputs)`.
    """

    step: Callable[[Tx, S, A], tuple[S, list[B]]]

    @overload
    def run(self, state: S, inputs: Iterable[A], /) -> Awaitable[tuple[S, list[B]]]: ...
    @overload
    def run(self, tx: Tx, state: S, inputs: Iterable[A], /) -> tuple[S, list[B]]: ...
    def run(self, *args: Any) -> Any:
        """Step on all the inputs in one transaction, and return the last state and all outputs.

        `run(tx, state, inputs)` is part of `tx`, and retries if a step does. `await run(state,
        inputs)` is a transaction of its own, and blocks instead. Both raise what `Agent.run` does.
        """
        if not isinstance(args[0], Tx):
            state, inputs = args
            return atomically(self._fold, state, list(inputs))  # a retry reads them again
        return self._fold(*args)

    def _fold(self, tx: Tx, state: S, inputs: Iterable[A]) -> tuple[S, list[B]]:
        return Agent[S, A, B](lambda state, input: self.step(tx, state, input)).run(state, inputs)

    def to_stm(self) -> STMAgent[S, A, B]:
        """This agent itself. Never blocks."""
        return self

    def to_async(self) -> AsyncAgent[S, A, B]:
        """The same agent, with a transaction for each step. A step blocks while that retries."""

        async def step(state: S, input: A) -> tuple[S, list[B]]:
            return await atomically(self._fold, state, [input])

        return AsyncAgent(Delegating(step, lambda state: [Delegate(self, state)]))


@final
@attrs.frozen
class AsyncAgent(Generic[S, A, B]):
    """An agent that may block: `await step(state, input) -> (state, outputs)`."""

    step: Callable[[S, A], Awaitable[tuple[S, list[B]]]]

    async def run(self, state: S, inputs: Iterable[A]) -> tuple[S, list[B]]:
        """Step on each input in turn, and return the last state with all the outputs.

        Blocks while a step does, and raises what `Agent.run` does.
        """
        await checkpoint()
        outputs: list[B] = []
        for input in inputs:
            state, more = await self.step(state, input)
            outputs += listed(more)
        return state, outputs

    def to_async(self) -> AsyncAgent[S, A, B]:
        """This agent itself. Never blocks."""
        return self


SyncAgent: TypeAlias = Agent[S, A, B] | STMAgent[S, A, B]
AnyAgent: TypeAlias = Agent[S, A, B] | STMAgent[S, A, B] | AsyncAgent[S, A, B]


@attrs.frozen
class Delegate:
    """An agent that may take another's step. `lift` turns its new state into the other's."""

    agent: AnyAgent[Any, Any, Any]
    state: Any
    lift: Callable[[Any], Any] = lambda state: state


@attrs.frozen(eq=False)
class Delegating:
    """An async step that amounts to `race_first` among `delegates(state)`, often only one.

    A race runs the delegates in its place, and so keeps control of when their transactions commit.
    """

    _step: Callable[[Any, Any], Awaitable[tuple[Any, list[Any]]]]
    delegates: Callable[[Any], list[Delegate]]

    async def __call__(self, state: Any, input: Any) -> tuple[Any, list[Any]]:
        return await self._step(state, input)


def listed(outputs: list[B]) -> list[B]:
    """Return `outputs` if it is a list or tuple. A bare string would pass as its letters."""
    if not isinstance(outputs, list | tuple):
        raise TypeError(f"a step returns (state, outputs), with outputs in a list, not {outputs!r}")
    return outputs


def same_kind(*agents: AnyAgent[Any, Any, Any]) -> list[Any]:
    """Convert the agents to the most general kind among them: async, then STM, then pure."""
    if any(isinstance(agent, AsyncAgent) for agent in agents):
        return [agent.to_async() for agent in agents]
    if any(isinstance(agent, STMAgent) for agent in agents):
        return [agent.to_stm() for agent in agents if not isinstance(agent, AsyncAgent)]
    return list(agents)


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


class Lock:
    """One task at a time, on either loop. A holder that would wait for itself gets an error."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._permit = TSemaphore(1, name=f"{name}.lock")
        self._holder: object = None

    @enable_ki_protection
    async def __aenter__(self) -> None:
        task = current_task() if in_trio_run() else sys.modules["asyncio"].current_task()
        if task is self._holder:
            raise RuntimeError(f"an agent's step cannot wait for its own {self._name}")
        await atomically(self._permit.acquire)
        self._holder = task

    @enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        self._holder = None
        atomically_nowait(self._permit.release)
