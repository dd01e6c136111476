"""Flattens a tree into a row of tokens and comments, and chooses the gaps at which lines break."""

from __future__ import annotations

import re

import attrs

from ..._compiler import Lexeme, Span, collector_paused, columns, read
from .style import INDENT, Gap, Group, Item, Style, statements

WIDTH = 100
_BOM = "\ufeff"
_CLOSERS = (")", "]", "}")
_TOUCHING = (Gap.GLUE, Gap.SOFT)
_UNBREAKABLE = (Gap.GLUE, Gap.SPACE)
_COMMENT = re.compile(r"(\s*)(\#[^\n]*|\(\*.*?\*\))", re.DOTALL)
_ENDING = re.compile("\r\n?|\n")


@collector_paused()
def format_source(text: str, file: str) -> str:
    """The text in the one style. Raises `CompileError` if it has a syntax error.

    A byte-order mark stays, and lines end as the last line of the text does.
    """
    parsed, row = read(text, file), _Row(_ENDING.findall(text))
    style, declarations = Style(parsed.tokens), statements(parsed.sound().declarations)
    left: list[Item] = [parsed.tokens[-1], Gap.HARD, *reversed([*declarations])]
    while left:
        match item := left.pop():
            case Lexeme():
                row.add(item)
            case Gap():
                row.gap = item
            case Group():
                row.opening.append(item)
            case None:
                row.close()
            case _:
                left += reversed([*style.layout(item)])
    newline = "\r\n" if row.endings[-1:] == ["\r\n"] else "\n"
    return _BOM * text.startswith(_BOM) + _printed(row.pieces, newline)


@attrs.frozen
class _Piece:
    text: str
    gap: Gap
    group: Group  # the one that the gap is in
    after_empty_line: bool
    opens: tuple[Group, ...] = ()


@attrs.define
class _Row:
    endings: list[str]  # the text's own line endings, which the tree has lost
    pieces: list[_Piece] = attrs.Factory(list)
    groups: list[Group] = attrs.Factory(lambda: [Group(0, is_broken=True)])  # those that are open
    opening: list[Group] = attrs.Factory(list)  # those that start at the next token
    gap: Gap = Gap.SPACE  # before the next token

    def close(self) -> None:
        group = self.groups.pop()
        group.end = len(self.pieces)
        self.groups[-1].is_broken |= group.is_broken

    def add(self, token: Lexeme) -> None:
        """A comment stays at the end of its line, or on a line of its own."""
        gap, group, at, source = self.gap, self.groups[-1], token.gap, token.span.source
        while comment := _COMMENT.match(source.text, at, token.span.start):
            alone = "\n" in comment[1] or not self.pieces
            text = self._as_written(Span(source, *comment.span(2)))
            self._append(text, Gap.HARD if alone else Gap.SPACE, group, comment[1])
            if alone or text.startswith("#"):
                gap = Gap.HARD
            elif gap is not Gap.HARD and token not in (",", *_CLOSERS):
                gap = {Gap.GLUE: Gap.SPACE, Gap.SOFT: Gap.LINE}.get(gap, gap)
            at = comment.end()
        self.groups += self.opening
        self._append(self._as_written(token.span), gap, group, source.text[at : token.span.start])
        self.opening, self.gap = [], Gap.SPACE

    def _append(self, text: str, gap: Gap, group: Group, space: str) -> None:
        is_first = not self.pieces or self.pieces[-1].text in ("(", "[", "{")
        at_edge = is_first or text in ("", *_CLOSERS)
        empty_line = gap is Gap.HARD and space.count("\n") > 1 and not at_edge
        opens = tuple(self.opening) if self.groups[-1] is not group else ()
        self.pieces.append(_Piece(text, gap, group, empty_line, opens))
        group.is_broken |= gap is Gap.HARD
        self.groups[-1].is_broken |= "\n" in text or "\r" in text

    def _as_written(self, span: Span) -> str:
        first, *others = span.text.split("\n")
        endings = self.endings[span.line - 1 : span.line - 1 + len(others)] if others else []
        return first + "".join(map(str.__add__, endings, others))


def _printed(pieces: list[_Piece], newline: str) -> str:
    """Breaks from the left, and from the outermost group inwards. The last piece is empty."""
    out: list[str] = []
    line = column = margin = 0
    for index, piece in enumerate(pieces):
        group = piece.group
        space = "" if piece.gap in _TOUCHING or not index else " "
        if index and _breaks(pieces, index, column + len(space), line):
            column = group.margin + (0 if piece.text in _CLOSERS else group.indent)
            margin = column + INDENT * (piece.text == ";")
            out.append(newline * (1 + piece.after_empty_line) + " " * column)
            line += 1
        else:
            out.append(space)
            column += len(space)
            if piece.gap is Gap.HANG and piece.opens:  # a body is indented from its `let`
                margin = group.margin
        if piece.text == ";":
            group.line = line
        for opened in piece.opens:
            opened.is_broken = opened.is_broken or not _fits(pieces, index, column, opened.end)
            opened.margin, opened.line = margin, line
        out.append(piece.text)
        *earlier, last = _ENDING.split(piece.text)
        column = columns(last) + (0 if earlier else column)
        line += len(earlier)
    return "".join(out)


def _breaks(pieces: list[_Piece], index: int, column: int, line: int) -> bool:
    piece = pieces[index]
    if piece.gap in _UNBREAKABLE or not piece.group.is_broken:
        return False
    if piece.gap is Gap.HANG:
        return not _fits(pieces, index, column, index + 1)
    if piece.gap is Gap.FILL:
        after_long_element = piece.text == ";" and line != piece.group.line
        return after_long_element or not _fits(pieces, index, column, piece.group.end, piece.group)
    return True


def _fits(
    pieces: list[_Piece], start: int, column: int, end: int, row: Group | None = None
) -> bool:
    """Whether the line has room for the pieces up to `end`, and for what cannot part from them.

    With `row`, the pieces end at its next gap that can break.
    """
    for index in range(start, len(pieces)):
        piece = pieces[index]
        if index > start:
            if piece.gap not in _UNBREAKABLE and (index >= end or piece.group is row):
                break
            if piece.gap is Gap.HARD:
                return False
            column += piece.gap not in _TOUCHING
        if piece.text.startswith("#"):  # a comment at the end of a line may pass the width
            continue
        first, *others = _ENDING.split(piece.text, 1)
        column += columns(first)
        if column > WIDTH:
            return False
        if others:
            break
    return True
