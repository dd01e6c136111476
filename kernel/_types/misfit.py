"""The error for a value that is not of its type."""

from __future__ import annotations

from typing import TypeAlias

from .model import Type
from .show import preview, show, show_path

_Path: TypeAlias = tuple[str | int, ...]

ABSENT = object()  # what is found in the place of a missing field


class Misfit(ValueError):
    """A value is not of its type. The text is made on demand: a sum discards most misfits."""

    def __init__(
        self, expected: Type | str, found: object, path: _Path = (), hint: str = ""
    ) -> None:
        self.expected = expected
        self.found = found
        self.path = path
        self.hint = hint

    def __str__(self) -> str:
        place = f"at {show_path(self.path)}: " if self.path else ""
        expected = self.expected if isinstance(self.expected, str) else show(self.expected)
        found = "no such field" if self.found is ABSENT else preview(self.found)
        hint = f"; {self.hint}" if self.hint else ""
        return f"{place}expected {expected}, found {found}{hint}"

    def within(self, step: str | int) -> Misfit:
        return Misfit(self.expected, self.found, (step, *self.path), self.hint)


class Unmet(Misfit):
    """A value has the right shape, but fails a condition."""
