"""Gathers errors, so that checking can go on past each one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import attrs

from kernel._types import Type, difference, fits, show

from ..diagnostics import CompileError, Diagnostic, Span, did_you_mean


@attrs.define(eq=False, repr=False)
class Report:
    diagnostics: list[Diagnostic] = attrs.field(factory=list)
    warnings: list[Diagnostic] = attrs.field(factory=list)
    # For an editor: pieces of syntax, each with what the checker made of it.
    index: list[tuple[object, ...]] | None = None
    # Each suggestion reads every name, so a file of nothing but slips would take quadratic time.
    _suggestions_left: int = 50

    def error(self, code: str, message: str, span: Span, hint: str = "") -> None:
        self.diagnostics.append(Diagnostic(code, message, span, hint))

    def note(self, syntax: object, *meaning: object) -> None:
        if self.index is not None:
            self.index.append((syntax, *meaning))

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except CompileError as failure:
            self.diagnostics += failure.diagnostics

    def suggest(self, word: str, choices: Iterable[str]) -> str:
        self._suggestions_left -= 1
        return did_you_mean(word, choices) if self._suggestions_left >= 0 else ""

    def expect(
        self, found: Type | None, wanted: Type | None, what: str, span: Span, remedy: str = ""
    ) -> bool:
        """Whether `found` fits. None is a type that had an error, which is not reported again."""
        if found is None or wanted is None:
            return False
        if fits(found, wanted):
            return True
        message = f"{what} must be {show(wanted)}, but is {show(found)}"
        hint = "\n".join(filter(None, (difference(found, wanted), remedy)))
        self.error("type-mismatch", message, span, hint)
        return False

    def again(self) -> CompileError:
        """Gives up on something whose error is in the report already."""
        return CompileError(self.diagnostics[-1:])

    def raise_if_any(self) -> None:
        if self.diagnostics:
            raise CompileError(self.diagnostics)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listing(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
