"""Gathers errors, so that checking can go on past each one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import attrs

from kernel._types import Type, difference, fits, show

from ..diagnostics import CompileError, Diagnostic, Span, did_you_mean
from ..syntax import tree

T = TypeVar("T")


@attrs.define(eq=False, repr=False)
class Report:
    diagnostics: list[Diagnostic] = attrs.Factory(list)
    warnings: list[Diagnostic] = attrs.Factory(list)
    # For an editor: pieces of syntax, each with what the checker made of it.
    index: list[tuple[object, tuple[object, ...]]] | None = None
    # Each suggestion reads every name, so a file of nothing but slips would take quadratic time.
    _suggestions_left: int = 50

    def error(self, code: str, message: str, span: Span, hint: str = "") -> None:
        self.diagnostics.append(Diagnostic(code, message, span, hint))

    def note(self, syntax: object, *meaning: object) -> None:
        if self.index is not None:
            self.index.append((syntax, meaning))

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except CompileError as failure:
            self.diagnostics += failure.diagnostics

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """Gives up at the end of the block, if it has reported an error."""
        before = len(self.diagnostics)
        yield
        if len(self.diagnostics) > before:
            raise self.again()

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

    def distinct(self, names: Iterable[tree.Name], what: str) -> bool:
        first: dict[str, tree.Name] = {}
        repeats = [name for name in names if first.setdefault(name.text, name) is not name]
        for name in repeats:
            hint = f"the first is on line {first[name.text].span.line}; remove or rename one"
            self.error("duplicate", f"the {what} `{name.text}` is given twice", name.span, hint)
        return not repeats

    def cycle(self, used: str, verb: str, user: str, span: Span, hint: str) -> None:
        through = "" if used == user else f", through `{user}`"
        self.error("recursion", f"`{used}` {verb} itself{through}", span, hint)

    def again(self) -> CompileError:
        """Gives up on something whose error is in the report already."""
        return CompileError(self.diagnostics[-1:])


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listing(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def dependency_order(
    uses: Mapping[T, Iterable[tuple[T, Span]]], on_cycle: Callable[[T, T, Span], None]
) -> list[T]:
    """`on_cycle` gets each use that closes one. Long rows of uses need no Python stack."""
    done: dict[T, None] = {}
    for root in uses:
        path = [] if root in done else [(root, iter(uses[root]))]
        entered = {root}
        while path:
            user, rest = path[-1]
            for used, span in rest:
                if used in done:
                    continue
                if used not in entered:
                    entered.add(used)
                    path.append((used, iter(uses[used])))
                    break
                on_cycle(used, user, span)
            else:
                done[user] = None
                path.pop()
    return list(done)
