"""Flattens a tree into a row of tokens and comments, each with the gap before it."""

from __future__ import annotations

import re

import attrs

from ..._compiler import File, Lexeme, Span
from .style import Close, Gap, Item, Open, Style, statements

CLOSERS = (")", "]", "}")
_COMMENT = re.compile(r"(\s*)(\#[^\n]*|\(\*.*?\*\))", re.DOTALL)


@attrs.define(eq=False)
class Group:
    indent: int
    end: int = 0  # the index of the first piece after it
    holds_line_break: bool = False  # one that no width can avoid


@attrs.frozen
class Piece:
    text: str
    gap: Gap
    group: Group  # the one that the gap is in
    after_empty_line: bool
    opens: tuple[Group, ...] = ()


def pieces(file: File, endings: list[str]) -> list[Piece]:
    """`endings` are the text's own line endings, which the tree has lost."""
    row, tokens = _Row(endings), file.tokens
    left: list[Item] = [tokens[-1], Gap.HARD, *reversed([*statements(file.sound().declarations)])]
    style = Style(tokens)
    while left:
        match item := left.pop():
            case Lexeme():
                row.add(item)
            case Gap():
                row.gap = item
            case Open():
                row.opening.append(Group(item.indent))
            case Close():
                row.close()
            case _:
                left += reversed([*style.layout(item)])
    return row.pieces


@attrs.define
class _Row:
    endings: list[str]
    pieces: list[Piece] = attrs.Factory(list)
    groups: list[Group] = attrs.Factory(lambda: [Group(0)])  # those that are open
    opening: list[Group] = attrs.Factory(list)  # those that start at the next token
    gap: Gap = Gap.SPACE  # before the next token

    def close(self) -> None:
        group = self.groups.pop()
        group.end = len(self.pieces)
        self.groups[-1].holds_line_break |= group.holds_line_break

    def add(self, token: Lexeme) -> None:
        """A comment stays at the end of its line, or on a line of its own."""
        gap, group, at, source = self.gap, self.groups[-1], token.gap, token.span.source
        while comment := _COMMENT.match(source.text, at, token.span.start):
            alone = "\n" in comment[1] or not self.pieces
            text = self._as_written(Span(source, *comment.span(2)))
            self._append(text, Gap.HARD if alone else Gap.SPACE, group, comment[1])
            if alone or text.startswith("#"):
                gap = Gap.HARD
            elif gap is not Gap.HARD and token not in (",", *CLOSERS):
                gap = {Gap.GLUE: Gap.SPACE, Gap.SOFT: Gap.LINE}.get(gap, gap)
            at = comment.end()
        self.groups += self.opening
        self._append(self._as_written(token.span), gap, group, source.text[at : token.span.start])
        self.opening, self.gap = [], Gap.SPACE

    def _append(self, text: str, gap: Gap, group: Group, space: str) -> None:
        at_edge = text in ("", *CLOSERS) or self._after_opening()
        empty_line = gap is Gap.HARD and space.count("\n") > 1 and not at_edge
        opens = tuple(self.opening) if self.groups[-1] is not group else ()
        self.pieces.append(Piece(text, gap, group, empty_line, opens))
        group.holds_line_break |= gap is Gap.HARD
        self.groups[-1].holds_line_break |= "\n" in text or "\r" in text

    def _after_opening(self) -> bool:
        return not self.pieces or self.pieces[-1].text in ("(", "[", "{")

    def _as_written(self, span: Span) -> str:
        first, *others = span.text.split("\n")
        if not others:
            return first
        endings = self.endings[span.line - 1 : span.line - 1 + len(others)]
        return first + "".join(map(str.__add__, endings, others))
