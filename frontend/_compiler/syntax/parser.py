"""Reads a file one declaration at a time, so that an error in one costs no other."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import attrs

from ..diagnostics import CompileError, Diagnostic, Source, Span
from . import tree
from .grammar import Grammar
from .limits import SOURCE_BYTES, too_long
from .tokens import CLOSERS, Lexeme, lexeme, tokens

_DECLARATION = re.compile(
    r"^(?:let +\w+ *[:<(]|type +\w+ *=|(?:const|protocol) +\w+ *[:=])", re.MULTILINE
)
_MOST_ERRORS = 20  # each unclosed comment is searched to the end of the file


@attrs.frozen(eq=False, repr=False)
class Damage:
    """A stretch of source that has a syntax error, from one sound declaration to the next."""

    span: Span
    problem: Diagnostic

    @cached_property
    def declarations(self) -> list[tree.Declaration]:
        """What it says so far. A part that is missing is an empty name."""
        start, found = self.span.start, []
        parser = _Tolerant(_readable(self.span), Span(self.span.source, start, start))
        with suppress(CompileError):  # it passes a limit
            while parser.token:
                if parser.at_declaration():
                    found.append(parser.declaration())
                else:
                    parser.advance()
        return found


@attrs.frozen(eq=False, repr=False)
class File:
    """A tree and its tokens. Each token holds the space and comments before it, so none is lost."""

    module: tree.Module  # the sound declarations
    damage: list[Damage]
    tokens: list[Lexeme]  # a damaged stretch is one, and the last is empty

    @property
    def text(self) -> str:
        return self.module.span.source.text

    def sound(self) -> tree.Module:
        """Raises `CompileError`, with the first syntax error of each declaration."""
        if self.damage:
            raise CompileError(each.problem for each in self.damage)
        return self.module

    def salvaged(self) -> tree.Module:
        """The tree with the damaged declarations too, so that their names can be looked up."""
        found = [*self.module.declarations, *(d for each in self.damage for d in each.declarations)]
        return tree.Module(self.module.span, tuple(sorted(found, key=lambda d: d.span.start)))


def normalised(text: str) -> str:
    """The text that spans count in: it has no byte-order mark, and each line ends in LF."""
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))


def read(text: str, file: str, earlier: File | None = None) -> File:
    """Raises `CompileError` only for too long a text.

    Each declaration of `earlier` that an edit has not touched is taken as it is, without its
    tokens, unless the text before it has swallowed it.
    """
    if len(text) > SOURCE_BYTES or len(text.encode(errors="replace")) > SOURCE_BYTES:
        hint = "keep long prompts in files, and list them under `prompts`"
        raise too_long(Span(Source(file, text[:200]), 0, 0), hint)
    source = Source(file, normalised(text))
    if earlier and earlier.text == source.text:
        return earlier
    known = {each.span.start: each for each in _untouched(earlier, source)} if earlier else {}
    declarations: list[tree.Declaration] = []
    damage: list[Damage] = []
    spelt: list[Lexeme] = []
    at, size = 0, len(source.text)
    while True:
        parser = Grammar(tokens(source, at), Span(source, at, at))
        try:
            while parser.at_declaration() and parser.token.span.start not in known:
                declaration = parser.declaration()
                parser.at_declaration()  # what follows may show that it is unfinished
                declarations.append(declaration)
                spelt += parser.taken
                at, parser.taken = declaration.span.end, []
        except CompileError as failure:
            (problem,) = failure.diagnostics
            goes_on = problem.code == "syntax" and len(damage) + 1 < _MOST_ERRORS
            span = Span(source, at, _next_declaration(at, problem.span) if goes_on else size)
            damage.append(Damage(span, problem))
            spelt.append(lexeme("DAMAGE", span, at))
            at = span.end
            continue
        if not parser.token:
            spelt.append(lexeme("END", Span(source, size, size), at))
            return File(tree.Module(Span(source, 0, 0), tuple(declarations)), damage, spelt)
        declarations.append(known[parser.token.span.start])
        at = declarations[-1].span.end


def _untouched(earlier: File, source: Source) -> Iterator[tree.Declaration]:
    """One before the edit keeps the spans of the earlier text, at equal offsets."""
    old, new, declarations = earlier.text, source.text, earlier.module.declarations
    head = _common_start(old, new)
    tail = len(old) - _common_start(old[head:][::-1], new[head:][::-1])
    shift = len(new) - len(old)

    def moved(node: Any) -> Any:
        span = Span(source, node.span.start + shift, node.span.end + shift)
        return tree.rebuilt(node, span, moved)

    # The edit may continue the last declaration before it.
    yield from [each for each in declarations if each.span.end <= head][:-1]
    yield from (moved(each) for each in declarations if each.span.start > tail)


def _common_start(a: str, b: str) -> int:
    lengths = range(1, min(len(a), len(b)) + 1)
    return bisect_left(lengths, True, key=lambda length: a[:length] != b[:length])


def _next_declaration(start: int, problem: Span) -> int:
    """An unfinished declaration may take the first words of the next before it fails."""
    text = problem.source.text
    own = _DECLARATION.search(text, start)
    after = min(own.end(), problem.start) if own else problem.start
    found = _DECLARATION.search(text, max(start + 1, after, problem.start - problem.column + 1))
    return found.start() if found else len(text)


def _readable(span: Span) -> Iterator[Lexeme]:
    """Its tokens, without the rest of any line that has something which cannot be read."""
    at = span.start
    for _ in range(_MOST_ERRORS):
        try:
            for token in tokens(span.source, at):
                if token.span.start >= span.end:
                    break
                at = token.span.end
                yield token
            return
        except CompileError as failure:
            at = span.source.text.find("\n", max(at, failure.diagnostics[0].span.start))
            if not 0 <= at < span.end:
                return


class _Tolerant(Grammar):
    """Goes on after each mistake. A statement ends at the first line that is indented no further
    than it, so that an open bracket does not swallow the statements below."""

    _margin = 0

    def fail(self, *wanted: str) -> None:
        pass

    def refuse(self, problem: CompileError) -> None:
        pass

    def advance(self) -> Lexeme:
        last = super().advance()
        token = self.token
        is_outside = "\n" in token.before and token.span.column <= self._margin
        if is_outside and token not in (";", *CLOSERS.values()):
            self.ahead.appendleft(token)
            self.token = lexeme("MARGIN", Span(last.span.source, last.span.end, last.span.end), 0)
        return last

    def statement(self) -> tree.Let | tree.Spawn | tree.Element:
        first, outer = self.token, self._margin
        self._margin = first.span.column if "\n" in first.before else outer
        found = super().statement()
        if self.token is first:
            self.advance()
        self._margin = outer
        if self.token.type == "MARGIN" and self.ahead[0].span.column > outer:
            self.token = self.ahead.popleft()
        return found
