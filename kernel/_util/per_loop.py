"""State that all the runs on one event loop share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")


def per_loop(make: Callable[[], T]) -> Callable[[], T]:
    """A function that calls `make` once in each `trio.run`, and then returns that result."""
    variable = trio.lowlevel.RunVar[T](make.__name__)

    def get() -> T:
        try:
            return variable.get()
        except LookupError:
            variable.set(made := make())
            return made

    return get
