"""Flattens a tree into a row of tokens and comments, each with the gap before it."""

from __future__ import annotations

import re
from collections.abc import Iterator

import attrs

from ..._compiler import Lexeme, Span, concrete
from .style import Close, Gap, Item, Open, layout, statements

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


def pieces(tree: concrete.File, endings: list[str], keep_apart: bool) -> list[Piece]:
    """`endings` are the text's own line endings, which the tree has lost.

    With `keep_apart`, tokens touch only if they touch in the source.
    """
    row = _Row(endings)
    for item in _items(tree):
        if isinstance(item, Gap):
            row.gap = item
        elif isinstance(item, Open):
            row.opening.append(Group(item.indent))
        elif isinstance(item, Close):
            row.close()
        else:
            if keep_apart and item.before and row.gap is Gap.GLUE:
                row.gap = Gap.SPACE
            row.add(item)
    return row.pieces


def _items(tree: concrete.File) -> Iterator[Lexeme | Gap | Open | Close]:
    """A row of operators nests as deep as it is long, so this does not recurse."""
    declarations = [each for each in tree.declarations if isinstance(each, concrete.Branch)]
    left: list[Item] = [tree.end, Gap.HARD, *reversed([*statements([*declarations])])]
    while left:
        if not isinstance(item := left.pop(), concrete.Branch):
            yield item
        elif item.rule == "interpolation":  # its holes are part of the string
            first, *_, last = item.tokens()
            span = first.span.to(last.span)
            whole = Lexeme(span.text)
            whole.span, whole.gap = span, first.gap
            yield whole
        else:
            left += reversed([*layout(item)])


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
