"""Finding the function that a `python` stage or a tool names."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any, TypeAlias, cast

import attrs

from kernel.errors import SettingsError

Finder: TypeAlias = Callable[[str, Path, str], Callable[..., Any]]  # such as `Imports.find`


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
        missing = isinstance(error, ModuleNotFoundError) and f"{full_name}.".startswith(
            f"{error.name}."
        )
        why = f"it is not in {folder} or on the import path" if missing else repr(error)
        raise SettingsError(f"{where}: cannot import {module_name}: {why}") from (
            None if missing else error
        )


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
