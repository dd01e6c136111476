"""Stages that wait for a function, an agent or a person."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Coroutine
from typing import Any

import attrs
from trio.lowlevel import disable_ki_protection

from .._doors import BoundCall, function_failed, is_failure, result_misfits
from .._types import Misfit, Type, checker, copied
from ..agents._moore import AnyAgent, listed
from ..door import Call, FunctionCall, Question, Relay
from ..errors import RunError
from ._context import Context, Host, Sends, blame
from ._graph import Queued

_ATTEMPTS = 4  # for a script; a terminal asks again by itself until the answer fits


@attrs.frozen
class Function(Queued):
    """Answers each value with `function(value)`, which may be async. A plain one gets a thread.

    `check` returns the result as it is to be sent on, or raises `ValueError`. That error, or one in
    `function`, becomes a `RunError`.
    """

    function: Callable[[Any], Any]
    check: Callable[[Any], Any] | None = None
    _repeatable: bool = attrs.field(default=False, kw_only=True, repr=False, alias="_repeatable")
    # If `function` takes a `Call`: what gives it one, and leaves a function of the value alone.
    _with_call: Callable[[Call], Callable[[Any], Any]] | None = attrs.field(
        default=None, kw_only=True, repr=False, alias="_with_call"
    )
    _relay: Relay | None = attrs.field(default=None, kw_only=True, repr=False, alias="_relay")
    _is_bound: bool = attrs.field(default=False, kw_only=True, repr=False, alias="_is_bound")
    _is_async: bool = attrs.field(kw_only=True, repr=False, alias="_is_async")

    @_is_async.default
    def _find_whether_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    _runs_users_code = True

    def _stepper(self, host: Host) -> Callable[[Host, Any], Coroutine[Any, Any, Sends]]:
        is_unobserved = host.context.log is None and host.context.door._only_runs_functions()
        is_direct = self._is_async and is_unobserved and not (self._with_call or self._relay)
        return self._step_directly if is_direct else self._step

    async def _step(self, host: Host, value: Any) -> Sends:
        return (("out", await host.call(self._request(value, host.context))),)

    def _request(self, argument: Any, context: Context) -> FunctionCall:
        function, call = self.function, None
        if self._with_call is not None:
            (input,) = context.agent_input or (argument,)
            function = self._with_call(call := Call(os.urandom(16).hex(), copied(input)))
        return (BoundCall if self._is_bound else FunctionCall)(
            function,
            argument,
            self.check,
            self._is_async,
            self._repeatable,
            call=call,
            _relay=self._relay,
        )

    @disable_ki_protection
    async def _step_directly(self, host: Host, value: Any) -> Sends:
        """Do what the last door would, without the cost of getting there."""
        check = self.check
        if check is not None and type(value) in (dict, list):
            value = copied(value)
        try:
            result = await self.function(value)
        except BaseException as error:
            if not is_failure(error):
                raise
            raise blame(host, function_failed(error, "asyncio", self._is_bound)) from error
        try:
            return (("out", result if check is None else check(result)),)
        except ValueError as error:
            raise blame(host, result_misfits(error)) from None


@attrs.frozen
class Step(Queued):
    """Steps `agent` on each value, from `state`, and emits its outputs one by one.

    The node waits while a step blocks. An error in a step becomes a `RunError`.
    """

    agent: AnyAgent[Any, Any, Any]
    state: Any

    _runs_users_code = True

    def _start(self) -> Any:
        return self.state

    @disable_ki_protection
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


@attrs.frozen(eq=False, repr=False)
class Human(Queued):
    prompt: str
    type: Type

    async def _step(self, host: Host, value: Any) -> None:
        for _ in range(_ATTEMPTS):
            answer = await host.call(Question(self.prompt, self.type, (value,)))
            try:
                answer = checker(self.type)(answer)
            except Misfit as misfit:
                complaint = str(misfit)
            else:
                return await host.emit(("out", answer))
        told = f"{host}: no answer fits, after {_ATTEMPTS}"
        raise RunError(f"{told}: {complaint}", "invalid", _discreet=told)
