"""Calls to the user's Python functions."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from inspect import isawaitable
from typing import Any

import trio

from .._types import copied
from .._util import in_own_thread, leaves, per_loop, without_credentials
from ..door import FunctionCall
from ..errors import Fatal, RunError

_MOST_THREADS = 1000  # for the plain functions of all runs on one event loop

# What each library says when a function that is written for it runs on the other's loop.
_MISSES_ITS_LOOP = {
    "asyncio": "no running event loop|no current event loop|received unrecognized yield message",
    "trio": "must be called from async context|Task got bad yield|'RunContext' object has no attr",
}


class BoundCall(FunctionCall):
    """A call of a function that the run's caller has put in the place of a part of the program."""

    __slots__ = ()


class FunctionFailed(RunError):
    """The user's function raised. Its exception is the `__cause__`."""


class WrongLoop(Fatal):
    """The user's function is written for the other event loop. No model or `try` can mend that."""


class AssertionFailed(FunctionFailed, Fatal):
    """A bound function's assertion. If `try` or a model got it, the test would pass."""


class ArgumentsMisfit(Exception):
    """A tool's arguments could not be converted, so the user's function was not called."""


async def call_function(request: FunctionCall) -> Any:
    """The timeout runs here, behind any journal, which so records it as the call's result."""
    if request.timeout is None:
        return await _call(request)
    with trio.move_on_after(request.timeout):
        return await _call(request)
    why = f"did not finish within the timeout of {request.timeout:g} s"
    raise RunError(f"the call {why}; it may have run, and may still be running", "timeout")


async def _call(request: FunctionCall) -> Any:
    function, argument, relay = request.function, request.argument, request._relay
    if request.check is not None and type(argument) in (dict, list):
        argument = copied(argument)  # a copy, as other nodes hold the same value
    work, other_loop = partial(function, argument), None
    try:
        if not request.is_async:
            # A thread cannot be stopped. One that is abandoned, as a race's loser, frees its place.
            async with _places():
                (result,) = await in_own_thread(_boxed, work, request._lane, abandon_on_cancel=True)
        if request.is_async or isawaitable(result):
            start: Callable[[], Any] = work if request.is_async else lambda: result
            other_loop = "asyncio" if relay is None else "trio"
            result = await (start() if relay is None else relay(start))
    except ArgumentsMisfit as misfit:
        raise RunError(f"the arguments do not fit: {misfit}", "invalid") from None
    except BaseException as error:
        if not is_failure(error):
            raise
        raise function_failed(error, other_loop, type(request) is BoundCall) from error
    try:
        return result if request.check is None else request.check(result)
    except ValueError as error:
        raise result_misfits(error) from None


def _boxed(work: Callable[[], Any], lane: threading.Lock | None) -> list[Any]:
    """In a list, as trio refuses a thread that returns a coroutine."""
    try:
        with lane or nullcontext():
            return [work()]
    except (KeyboardInterrupt, GeneratorExit) as error:  # here they can only be the function's own
        raise RuntimeError(f"it raised {error!r}") from error


@per_loop
def _places() -> trio.CapacityLimiter:
    return trio.CapacityLimiter(_MOST_THREADS)


def is_failure(error: BaseException) -> bool:
    """Whether a function has failed with this, even by `sys.exit`, and was not stopped by it."""
    return not any(
        isinstance(leaf, trio.Cancelled | GeneratorExit) or may_be_ctrl_c(leaf)
        for leaf in leaves(error)
    )


def may_be_ctrl_c(error: BaseException) -> bool:
    """Only the main thread gets one. Under `asyncio.run` or a server, it cancels instead."""
    return (
        isinstance(error, KeyboardInterrupt)
        and threading.current_thread() is threading.main_thread()
        and (
            trio.lowlevel.in_trio_run()
            or signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
    )


def function_failed(
    error: BaseException, other_loop: str | None, is_bound: bool = False
) -> RunError:
    """`other_loop` is the library that an async function did not run under."""
    message = f"{type(error).__name__}: {without_credentials(_text_of(error))}"
    if is_bound and any(isinstance(leaf, AssertionError) for leaf in leaves(error)):
        return AssertionFailed(message)
    if other_loop is not None and any(
        isinstance(leaf, RuntimeError | TypeError | AttributeError)
        and re.search(_MISSES_ITS_LOOP[other_loop], _text_of(leaf))
        for leaf in leaves(error)
    ):
        hint = f'give --loop {other_loop}, or from Python loop="{other_loop}"'
        return WrongLoop(f"the function is written for {other_loop} ({message})\nhint: {hint}")
    return FunctionFailed(message)


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # its `__str__` is the user's code too
        return "<its __str__ failed>"


def result_misfits(error: ValueError) -> RunError:
    told = "the function's result does not fit"  # even the place may be a key of the value
    return RunError(f"{told}: {error}", "invalid", _discreet=told)
