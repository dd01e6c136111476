"""Splits a table's lines into rows, and keeps a stray quote from joining several."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator

import attrs

from kernel._types import NOT_TEXT

from ..._compiler import INPUT_BYTES
from .values import TOO_LARGE

_UNREADABLE = re.compile("[\0\udc80-\udcff]")
FIGURE = re.compile(r"\s*[+-]?\.?\d[\d.,:/-]*([eE][+-]?\d+)?\s*")
_QUOTE = (
    'a quote is out of place: a cell that starts with " must end with one, '
    'and a " inside it is written twice'
)


@attrs.define
class Row:
    line: int
    end: int  # its last line
    size: int
    cells: list[str]
    fault: str | None = None
    may_be_several: bool = False  # each of its lines could be a row


def split_rows(
    lines: Iterator[str], separator: str, first: int = 1, width: int = 0, *, is_spaced: bool = False
) -> Iterator[Row]:
    """`first` numbers the first line, and `width` is the header's, if that is known.

    A stray quote costs at most its own line. Many TSV files quote nothing, so there it is text.
    """
    again: deque[str] = deque()
    taken: list[str] = []

    def take() -> Iterator[str]:
        size = 0
        while size <= INPUT_BYTES and (line := again.popleft() if again else next(lines, "")):
            # Files that were joined have a byte-order mark where each began.
            taken.append(line if taken else line.removeprefix("\ufeff"))
            size += len(line)
            yield taken[-1]

    def plain(line: str) -> list[str]:
        return line.rstrip("\r\n").split(separator)

    csv.field_size_limit(max(csv.field_size_limit(), 2 * INPUT_BYTES + 4))
    while True:
        taken.clear()
        reader = csv.reader(take(), delimiter=separator, skipinitialspace=is_spaced, strict=True)
        try:
            cells, is_stray = next(reader), False
        except StopIteration:
            return
        except csv.Error:
            cells, is_stray = [], True
        row = Row(first, first, 0, cells)
        if '"' in taken[0] and not is_stray:
            top, *below = [plain(line) for line in taken if line.strip()]
            if len(top) == width or len(top) == len(cells) < width:  # last cells may be left out
                as_wide = [other for other in below if len(top) <= len(other) <= width]
                is_stray, row.may_be_several = _judge(top, as_wide, cells, separator)
        if is_stray:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            row.cells, row.fault = plain(taken[0]), None if separator == "\t" else _QUOTE
        text = "".join(taken)
        row.size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        if row.size > INPUT_BYTES + 1:
            row.fault = TOO_LARGE
        elif _UNREADABLE.search(text):
            row.fault = NOT_TEXT
        row.end = first + len(taken) - 1
        first = row.end + 1
        yield row


def _judge(
    top: list[str], as_wide: list[list[str]], cells: list[str], separator: str
) -> tuple[bool, bool]:
    """Whether the quotes that give `cells` are stray, and whether that is in doubt.

    `top` is their first line with quotes taken as text, and `as_wide` are the later ones that have
    enough cells for a row. Such a line is like a row if it has figures where `top` has.
    A cell often holds commas, so a well-formed CSV is always read as it was written.
    """
    figures = [place for place, cell in enumerate(top) if FIGURE.fullmatch(cell)]
    alike = [row for row in as_wide if all(FIGURE.fullmatch(row[place]) for place in figures)]
    if separator == "\t" and len(top) > 1:  # a cell seldom holds a tab
        is_stray = bool(alike) or len(cells) != len(top)
        return is_stray, bool(as_wide) and not is_stray
    return False, bool(alike)
