"""Finding the function that a `python` stage or a tool names."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, TypeAlias, cast

from kernel.errors import SettingsError

Finder: TypeAlias = Callable[[str, Path, str], Callable[..., Any]]  # such as `find_function`


def find_function(call: str, folder: Path, where: str) -> Callable[[Any], Any]:
    """Import `module:function` from `folder`, or else from the import path."""
    module_name, _, name = call.partition(":")
    full_name = module_name
    try:
        full_name = _package_for(module_name, folder) + module_name
        module = importlib.import_module(full_name)
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and f"{full_name}.".startswith(
            f"{error.name}."
        )
        why = f"it is not in {folder} or on the import path" if missing else repr(error)
        raise SettingsError(f"{where}: cannot import {module_name}: {why}") from (
            None if missing else error
        )
    function: Any = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise SettingsError(f"{where}: the module {module_name} has no function {name}")
    return cast("Callable[[Any], Any]", function)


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
