"""The user's Python functions: finding one that a program names, and reading its signature."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from inspect import Parameter
from pathlib import Path
from types import MethodType, ModuleType, SimpleNamespace
from typing import Annotated, Any, TypeAlias, cast, get_args, get_origin, get_type_hints

import attrs

from kernel.door import Call
from kernel.errors import SettingsError

Finder: TypeAlias = Callable[[str, Path, str], Callable[..., Any]]  # such as `Imports.find`
WithCall: TypeAlias = Callable[[Call], Callable[[Any], Any]]


class NoSuchModule(SettingsError):
    """It is nowhere to be found, unlike one that fails as it is imported."""


def identity(function: object) -> object:
    """Equal only for the very same function. Two users' objects may well compare equal."""
    if isinstance(function, MethodType):  # each look-up makes a new one
        return id(function.__self__), id(function.__func__)
    return id(function)


@attrs.frozen
class Named:
    """A function that prints as `module:function`, which is the same in every process."""

    name: str
    _function: Callable[..., Any] = attrs.field(eq=identity, repr=False)

    def __call__(self) -> Any:
        return self._function()

    def __str__(self) -> str:
        return self.name


@attrs.frozen(eq=False, repr=False)
class Imports:
    """The functions that one network has imported."""

    _found: list[tuple[ModuleType, str, object]] = attrs.Factory(list)

    def find(self, call: str, folder: Path, where: str) -> Callable[[Any], Any]:
        """Import `module:function` from `folder`, or else from the import path."""
        module_name, _, name = call.partition(":")
        module = _import(module_name, folder, where)
        if not callable(function := _look_up(module, name)):
            raise SettingsError(f"{where}: the module {module_name} has no function {name}")
        self._found.append((module, name, function))
        return cast("Callable[[Any], Any]", function)

    @property
    def are_current(self) -> bool:
        """False once a patch or a reload has replaced one."""
        return all(
            identity(_look_up(module, name)) == identity(function)
            for module, name, function in self._found
        )


def _look_up(module: ModuleType, name: str) -> object:
    found: object = module
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _import(module_name: str, folder: Path, where: str) -> ModuleType:
    full_name = module_name
    try:
        full_name = _package_for(module_name, folder) + module_name
        return importlib.import_module(full_name)
    except (Exception, SystemExit) as error:
        problem = f"{where}: cannot import {module_name}"
        if isinstance(error, ModuleNotFoundError) and f"{full_name}.".startswith(f"{error.name}."):
            raise NoSuchModule(f"{problem}: it is not in {folder} or on the import path") from None
        raise SettingsError(f"{problem}: {error!r}") from error


def _package_for(module_name: str, folder: Path) -> str:
    """A prefix that makes the folder's module win, even if its name is taken in this process."""
    top = module_name.partition(".")[0]
    importlib.invalidate_caches()
    local = PathFinder.find_spec(top, [str(folder)])
    if local is None:
        return ""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # for its own imports; last, so that it shadows nothing
    usual = find_spec(top)
    if local.origin is None or (usual is not None and usual.origin == local.origin):
        return ""
    package = f"_plumb_{abs(hash(folder))}"
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)
    return f"{package}."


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
            found = [*inspect.signature(function).parameters.values()]
        except (TypeError, ValueError) as error:
            if not inspect.iscoroutinefunction(function):
                raise TypeError(f"its signature cannot be read ({error}): wrap it") from None
            found = [Parameter("arguments", Parameter.VAR_KEYWORD)]  # an async mock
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


def with_call(function: Callable[..., Any]) -> WithCall | None:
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


def by_keyword(function: Callable[..., Any], names: list[str]) -> WithCall:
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
