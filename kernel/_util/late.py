"""Lets a package import a name on first use, so that a process loads only what it needs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module


def late_names(
    package: str, homes: dict[str, list[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. `homes` maps relative modules to names."""
    home_of = {name: home for home, names in homes.items() for name in names}

    def find(name: str) -> object:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(home_of[name], package), name)

    return find, lambda: sorted({*vars(sys.modules[package]), *home_of})
