"""Chooses the gaps at which lines break, from the left and from the outermost group inwards."""

from __future__ import annotations

import re

import attrs

from ..._compiler import columns
from .pieces import CLOSERS, Group, Piece
from .style import INDENT, Gap

WIDTH = 100
_TOUCHING = (Gap.GLUE, Gap.SOFT)
_UNBREAKABLE = (Gap.GLUE, Gap.SPACE)
_ENDING = re.compile("\r\n?|\n")


@attrs.define
class _Placed:
    """A group whose first token has been printed."""

    margin: int  # of the line on which it starts
    broken: bool
    line: int  # on which the latest element of a chain starts


def printed(pieces: list[Piece], newline: str) -> str:
    """The last piece is empty, and stands on a line of its own."""
    out: list[str] = []
    placed = {pieces[0].group: _Placed(0, True, 0)}
    line = column = margin = 0
    for index, piece in enumerate(pieces):
        group = placed[piece.group]
        space = "" if piece.gap in _TOUCHING or not index else " "
        if index and _breaks(pieces, index, group, column + len(space), line):
            column = group.margin + (0 if piece.text in CLOSERS else piece.group.indent)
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
            broken = opened.holds_line_break or not _fits(pieces, index, column, opened.end)
            placed[opened] = _Placed(margin, broken, line)
        out.append(piece.text)
        *earlier, last = _ENDING.split(piece.text)
        column = _width(last) + (0 if earlier else column)
        line += len(earlier)
    return "".join(out)


def _breaks(pieces: list[Piece], index: int, group: _Placed, column: int, line: int) -> bool:
    piece = pieces[index]
    if piece.gap in _UNBREAKABLE or not group.broken:
        return False
    if piece.gap is Gap.HANG:
        return not _fits(pieces, index, column, index + 1)
    if piece.gap is Gap.FILL:
        after_long_element = piece.text == ";" and line != group.line
        return after_long_element or not _fits(pieces, index, column, piece.group.end, piece.group)
    return True


def _fits(pieces: list[Piece], start: int, column: int, end: int, row: Group | None = None) -> bool:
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
        column += _width(first)
        if column > WIDTH:
            return False
        if others:
            break
    return True


def _width(text: str) -> int:
    return len(text) if text.isascii() else columns(text)
