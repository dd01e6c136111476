"""Reads from a Python callable what a model may pass to it, and what it is for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import attrs

from kernel.door import Call


@attrs.frozen(eq=False, repr=False)
class Signature:
    description: str
    parameters: dict[str, Parameter]  # without `*args`, `**kwargs` and those in `fixed`
    fixed: frozenset[str]  # the keywords of a `partial`. A call could override them
    takes_any_keyword: bool
    code: Callable[..., Any]  # the function behind any `partial` and decorators

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Signature:
        """Raises `TypeError` for a callable that cannot be a tool."""
        code, fixed = _unwrap(function)
        try:
            found = inspect.signature(function).parameters.values()
        except (TypeError, ValueError) as error:
            if not inspect.iscoroutinefunction(function):
                raise TypeError(f"its signature cannot be read ({error}): wrap it") from None
            found = inspect.signature(type(function).__call__).parameters.values()  # a mock
            found = [each for each in found if each.kind is each.VAR_KEYWORD]  # type: ignore[assignment]
        parameters = {
            each.name: each
            for each in found
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in fixed
        }
        takes_any = any(each.kind is each.VAR_KEYWORD for each in found)
        return cls(inspect.cleandoc(code.__doc__ or ""), parameters, fixed, takes_any, code)

    @property
    def yields(self) -> bool:
        return inspect.isgeneratorfunction(self.code) or inspect.isasyncgenfunction(self.code)

    def has_annotation(self, name: str) -> bool:
        return name in self.parameters and self.parameters[name].annotation is not Parameter.empty

    def takes_call(self, name: str) -> bool:
        """Whether the parameter is annotated `Call`, or `Call | None`."""
        if not self.has_annotation(name):
            return False
        try:
            annotation = self.annotation(name)
        except TypeError:  # `frontend` may be imported only for type checkers
            return bool(re.match(r"frontend\.Call\b", str(self.parameters[name].annotation)))
        if get_origin(annotation) is Annotated:
            annotation = get_args(annotation)[0]
        return annotation in (Call, Call | None)

    def annotation(self, name: str) -> Any:
        """Evaluate one annotation. Another may name a class that only type checkers import."""
        written = self.parameters[name].annotation
        holder = SimpleNamespace(__annotations__={name: written})
        module = getattr(self.code, "__globals__", None)
        if module is None:
            module = getattr(inspect.getmodule(self.code), "__dict__", {})
        try:
            return get_type_hints(holder, module, _closure(self.code), include_extras=True)[name]
        except Exception as error:
            remedy = "define or import it at the top of the function's module"
            raise TypeError(f"{written!r} cannot be evaluated ({error}): {remedy}") from None


def with_call(function: Callable[..., Any]) -> Callable[[Call], Callable[[Any], Any]] | None:
    """If a stage's function takes a `Call`, before or after its value, what gives it one."""
    try:
        own = Signature.of(function)
    except TypeError:
        return None
    for place, (name, parameter) in enumerate(own.parameters.items()):
        if own.takes_call(name):
            if place == 0 and parameter.kind is not Parameter.KEYWORD_ONLY:
                return lambda call: partial(function, call)
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                return lambda call: lambda value: function(value, call)
            return by_keyword(function, [name])
    return None


def by_keyword(
    function: Callable[..., Any], names: list[str]
) -> Callable[[Call], Callable[[Any], Any]]:
    return lambda call: partial(function, **dict.fromkeys(names, call))


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _unwrap(function: Any) -> tuple[Callable[..., Any], frozenset[str]]:
    fixed: set[str] = set()
    while True:
        function = inspect.unwrap(function, stop=lambda inner: isinstance(inner, partial))
        if not isinstance(function, partial):
            break
        fixed.update(function.keywords)
        function = function.func
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = type(function).__call__
    return function, frozenset(fixed)


def _closure(function: Any) -> dict[str, Any]:
    """The variables that a nested function shares with the one around it: a local class, say."""
    try:
        cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
        return {name: cell.cell_contents for name, cell in cells}
    except (AttributeError, TypeError, ValueError):
        return {}
