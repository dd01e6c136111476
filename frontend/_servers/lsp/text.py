"""Converts between the compiler's offsets and the protocol's positions.

pygls's own conversion is not used: it also ends a line at a form feed or U+2028.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

import attrs
from lsprotocol import types as lsp

_BOM = "\ufeff"
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@attrs.frozen(eq=False, repr=False)
class Text:
    """A file as the editor has it. A byte-order mark counts as a character of the first line."""

    raw: str
    encoding: str

    @cached_property
    def _lines(self) -> list[str]:
        return re.split("\r\n?|\n", self.raw)

    @cached_property
    def _starts(self) -> list[int]:
        """The offset of each line. The first is -1 if a byte-order mark comes before offset 0."""
        starts = [-self.raw.startswith(_BOM)]
        for line in self._lines[:-1]:
            starts.append(starts[-1] + len(line) + 1)
        return starts

    def offset(self, position: lsp.Position) -> int:
        """A position past the end of its line, or of the file, means that end."""
        if position.line >= len(self._lines):
            return self._starts[-1] + len(self._lines[-1])
        line = self._lines[position.line]
        columns = range(1, len(line) + 1)
        column = bisect_right(columns, position.character, key=lambda n: self._units(line[:n]))
        return max(0, self._starts[position.line] + column)

    def range(self, start: int, end: int) -> lsp.Range:
        return lsp.Range(self._position(start), self._position(end))

    def whole(self) -> lsp.Range:
        end = lsp.Position(len(self._lines) - 1, self._units(self._lines[-1]))
        return lsp.Range(lsp.Position(0, 0), end)

    def _position(self, offset: int) -> lsp.Position:
        number = bisect_right(self._starts, offset) - 1
        before = self._lines[number][: offset - self._starts[number]]
        return lsp.Position(number, self._units(before))

    def _units(self, text: str) -> int:
        codec, size = _CODECS[self.encoding]
        return len(text.encode(codec, "surrogatepass")) // size
