"""Nodes that run Python code."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import attrs

from ...agents._moore import AnyAgent, listed
from ...door import FunctionCall
from ...errors import RunError
from .._engine.actor import Actor
from .._graph import Sends, Worker


@attrs.frozen
class Function(Worker):
    """Answers each value with `function(value)`, which may be async. A plain one gets a thread.

    `check` returns the result as it is to be sent on, or raises `ValueError`.
    """

    function: Callable[[Any], Any]
    check: Callable[[Any], Any] | None = None
    _is_async: bool = attrs.field(init=False, repr=False)

    @_is_async.default
    def _find_whether_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    async def _step(self, actor: Actor, value: Any) -> Sends:
        request = FunctionCall(self.function, value, self.check, self._is_async)
        return (("out", await actor.call(request)),)


@attrs.frozen
class Step(Worker):
    """Steps an agent on each value, from `state`, and emits its outputs one by one."""

    agent: AnyAgent[Any, Any, Any]
    state: Any

    def _start(self) -> Any:
        return self.state

    async def _step(self, actor: Actor, value: Any) -> None:
        try:
            state, outputs = await self.agent.to_async().step(actor.state, value)
            actor.state, outputs = state, listed(outputs)
        except RunError:
            raise
        except Exception as error:
            raise RunError(f"{actor}: {type(error).__name__}: {error}") from error
        for output in outputs:
            await actor.emit(("out", output))
