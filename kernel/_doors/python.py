"""Calls to the user's Python functions."""

from __future__ import annotations

from types import CoroutineType
from typing import Any

import trio

from .._types import copied
from .._util import in_own_thread, per_loop
from ..door import FunctionCall
from ..errors import RunError

_MOST_THREADS = 1000  # for the plain functions of all runs on one event loop


class FunctionFailed(RunError):
    """The user's function raised. Its exception is the `__cause__`."""


class ArgumentsMisfit(Exception):
    """A tool's arguments could not be converted, so the user's function was not called."""


async def call_function(request: FunctionCall) -> Any:
    function, argument = request.function, request.argument
    if request.check is not None and type(argument) in (dict, list):
        argument = copied(argument)  # a copy, as other nodes hold the same value
    try:
        if request.is_async:
            result = function(argument)
        else:
            # A thread cannot be stopped. One that is abandoned, as a race's loser, frees its place.
            async with _places():
                result = await in_own_thread(lambda: [function(argument)], abandon_on_cancel=True)
            result = result[0]  # boxed, as trio refuses a thread that returns a coroutine
        if type(result) is CoroutineType:
            result = await result
    except ArgumentsMisfit as misfit:
        raise RunError(f"the arguments do not fit: {misfit}", "invalid") from None
    except (Exception, SystemExit) as error:
        raise function_failed(error) from error
    try:
        return result if request.check is None else request.check(result)
    except ValueError as error:
        raise result_misfits(error) from None


@per_loop
def _places() -> trio.CapacityLimiter:
    return trio.CapacityLimiter(_MOST_THREADS)


def function_failed(error: BaseException) -> FunctionFailed:
    message = f"{type(error).__name__}: {error}"
    if message == "RuntimeError: no running event loop":
        message += "\nhint: async functions run under trio; for asyncio, call `asyncio.run` in"
        message += " a plain function"
    return FunctionFailed(message)


def result_misfits(error: ValueError) -> RunError:
    return RunError(f"the function's result does not fit: {error}", "invalid")
