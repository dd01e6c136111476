"""Guesses from its code whether a coroutine is written for trio or for asyncio."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any


def is_for_trio(awaitable: object) -> bool:
    """The nearest code that names a library decides: its own, then that of its helpers.

    If none does, it is for trio only if its module imports trio and not asyncio.
    """
    if not inspect.iscoroutine(awaitable) or (frame := awaitable.cr_frame) is None:
        return False
    # A decorator's wrapper has the function that it wraps among its variables.
    wrapped = [each for each in frame.f_locals.values() if type(each) is FunctionType]
    pending = [(frame.f_code, frame.f_globals), *((f.__code__, f.__globals__) for f in wrapped)]
    home, seen = pending[-1][1], {code for code, _ in pending}
    for code, module in pending:
        named = [module[name] for name in code.co_names if name in module]
        if found := _libraries(named) | ({"asyncio", "trio"} & set(code.co_names)):
            return found == {"trio"}
        called = [f.__code__ for f in named if type(f) is FunctionType and f.__globals__ is module]
        for each in *code.co_consts, *called:
            if isinstance(each, CodeType) and each not in seen:
                seen.add(each)
                pending.append((each, module))
    return _libraries([*home.values()]) == {"trio"}


def _libraries(values: Iterable[Any]) -> set[str]:
    """It looks only at modules, functions and classes, as a proxy may raise on any attribute."""
    names = (
        value.__name__ if type(value) is ModuleType else str(value.__module__)
        for value in values
        if issubclass(type(value), FunctionType | type) or type(value) is ModuleType
    )
    return {name.partition(".")[0] for name in names} & {"asyncio", "trio"}
