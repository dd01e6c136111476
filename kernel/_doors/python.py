"""Calls to the user's Python functions."""

from __future__ import annotations

from types import CoroutineType
from typing import Any

import msgspec
import trio

from ..door import FunctionCall
from ..errors import RunError
from ..stm import _simulated


class FunctionFailed(RunError):
    """The user's function raised. Its exception is the `__cause__`."""


async def call_function(request: FunctionCall) -> Any:
    function, argument = request.function, request.argument
    if request.check is not None and type(argument) in (dict, list):
        argument = msgspec.to_builtins(argument)  # a copy, as other nodes hold the same value
    try:
        if request.is_async or _simulated():
            result = function(argument)
        else:
            # Abandon the thread on cancellation: it cannot be stopped, and would delay a race.
            result = await trio.to_thread.run_sync(
                lambda: [function(argument)], abandon_on_cancel=True
            )
            result = result[0]  # boxed, as trio refuses a thread that returns a coroutine
        if type(result) is CoroutineType:
            result = await result
    except (Exception, SystemExit) as error:
        raise function_failed(error) from error
    try:
        return result if request.check is None else request.check(result)
    except ValueError as error:
        raise result_misfits(error) from None


def function_failed(error: BaseException) -> FunctionFailed:
    message = f"{type(error).__name__}: {error}"
    if message == "RuntimeError: no running event loop":
        message += "\nhint: async functions run under trio; for asyncio, call `asyncio.run` in"
        message += " a plain function"
    return FunctionFailed(message)


def result_misfits(error: ValueError) -> RunError:
    return RunError(f"the function's result does not fit: {error}", "invalid")
