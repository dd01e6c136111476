"""Nodes that run Python code."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import attrs

from ...agents._moore import AnyAgent, listed
from ...door import FunctionCall
from ...errors import RunError
from .._graph import Queued
from .._host import Host, Sends


@attrs.frozen
class Function(Queued):
    """Answers each value with `function(value)`, which may be async. A plain one gets a thread.

    `check` returns the result as it is to be sent on, or raises `ValueError`.
    """

    function: Callable[[Any], Any]
    check: Callable[[Any], Any] | None = None
    _is_async: bool = attrs.field(init=False, repr=False)

    @_is_async.default
    def _find_whether_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    async def _step(self, host: Host, value: Any) -> Sends:
        request = FunctionCall(self.function, value, self.check, self._is_async)
        return (("out", await host.call(request)),)


@attrs.frozen
class Step(Queued):
    """Steps an agent on each value, from `state`, and emits its outputs one by one."""

    agent: AnyAgent[Any, Any, Any]
    state: Any

    def _start(self) -> Any:
        return self.state

    async def _step(self, host: Host, value: Any) -> None:
        try:
            state, outputs = await self.agent.to_async().step(host.state, value)
            host.state, outputs = state, listed(outputs)
        except RunError:
            raise
        except Exception as error:
            raise RunError(f"{host}: {type(error).__name__}: {error}") from error
        for output in outputs:
            await host.emit(("out", output))
