"""CSV and TSV: each row below the header is one input."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from io import BufferedReader, TextIOWrapper
from itertools import islice, tee
from typing import Any, TypeAlias

from kernel._types import UNIT, Field, Misfit, Type, checker, preview, shapes, show
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .cells import ABSENT, Column, field_of, is_tabular, type_of_others
from .header import Header, Keys, find_header
from .values import NOT_UTF8, TOO_LARGE, Chunk, in_chunks, opener_for, warn_of_dropped

_Convert: TypeAlias = Callable[[list[str]], Any]

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_QUOTES = 'a cell that starts with " must end with one, and a " inside it is written twice'


class Table:
    def __init__(self, file: BufferedReader, type: Type, usual_separator: str) -> None:
        if not is_tabular(type) and type_of_others(type) is None:
            raise InputError(
                f"each row of a table is a record, but the inputs are {show(type)}\n"
                "hint: give the input a type with a field for each column that you need"
            )
        csv.field_size_limit(max(csv.field_size_limit(), INPUT_BYTES + 1))
        self._file = file
        self._type = type
        self._text = TextIOWrapper(file, "utf-8-sig", "surrogateescape")
        self._line, self._size = 1, 0  # of the row that is being read
        ahead, self._lines = tee(self._read_lines())
        self._header = find_header(ahead, type, usual_separator)

    def chunks(self) -> Iterator[Chunk]:
        return in_chunks(self._inputs(self._header) if self._header else (), self._file, self._type)

    def count(self) -> int:
        return sum(1 for _ in self._rows(self._header)) if self._header else 0

    def _read_lines(self) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: self._text.readline(INPUT_BYTES + 2), ""), 1):
            if bad := _NOT_TEXT.search(line):
                why = f"there is a NUL byte: {NOT_UTF8}" if bad[0] == "\0" else NOT_UTF8
                raise InputError(f"line {number}: {why}")
            self._size += len(line) if line.isascii() else len(line.encode())
            if self._size > INPUT_BYTES + 1:
                raise InputError(f"line {self._line}: {TOO_LARGE}")
            yield line.removeprefix("\ufeff")  # files that were joined have a mark where each began

    def _rows(self, header: Header) -> Iterator[list[str]]:
        """Yield the rows that hold an input, with `_line` at the start of each."""
        reader = csv.reader(
            islice(self._lines, header.end, None),
            delimiter=header.separator,
            skipinitialspace=header.is_spaced,
            strict=True,
        )
        names = [cell.strip() for cell in header.cells]
        while True:
            self._line, self._size = header.end + reader.line_num + 1, 0
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error:
                raise InputError(f"line {self._line}: a quote is out of place: {_QUOTES}") from None
            if len(names) == 1:
                if cells == [""] or any(map(str.strip, cells)):  # the first is written as ""
                    yield cells
            elif any(stripped := [*map(str.strip, cells)]) and stripped != names:
                yield cells

    def _inputs(self, header: Header) -> Iterator[tuple[int, Any, int]]:
        convert = self._record(Field("", self._type), header.places, header)
        check, width = checker(self._type), 0
        unused = [place for place in range(len(header.cells)) if place not in header.places]
        for cells in self._rows(header):
            width = width or len(cells)
            if len(cells) != len(header.cells):
                cells = self._evened(cells, header, width)
            if dropped := [place for place in unused if cells[place].strip()]:
                warn_of_dropped(f"column {dropped[0] + 1}, {preview(header.cells[dropped[0]])}")
                unused = []
            try:
                yield self._line, check(convert(cells)), self._size
            except Misfit as misfit:
                raise InputError(f"line {self._line}: {misfit}") from None

    def _record(self, field: Field, places: Mapping[int, Keys], header: Header) -> _Convert:
        """A function from a row's cells to the record that the columns at `places` make."""
        groups: dict[str, dict[int, Keys]] = {}
        for place, keys in places.items():
            groups.setdefault(keys[0], {})[place] = keys[1:]
        parts = {
            name: self._record(field_of(field.type, name), inner, header)
            if all(inner.values())
            else self._cell(field_of(field.type, name), min(inner), header)
            for name, inner in groups.items()
        }
        may_lack = field.optional or UNIT in shapes(field.type)

        def convert(cells: list[str]) -> Any:
            if may_lack and not any(cells[place].strip() for place in places):
                return ABSENT if field.optional else None
            return {n: value for n, part in parts.items() if (value := part(cells)) is not ABSENT}

        return convert

    def _cell(self, field: Field, place: int, header: Header) -> _Convert:
        column = Column(field, header.separator, opener_for(self._file))

        def convert(cells: list[str]) -> Any:
            try:
                return column.convert(cells[place])
            except InputError as error:
                line = self._line + sum(cell.count("\n") for cell in cells[:place])
                name = preview(".".join(header.places[place]))[1:-1]
                raise InputError(f"line {line}, column {place + 1} ({name}): {error}") from None

        return convert

    def _evened(self, cells: list[str], header: Header, first_width: int) -> list[str]:
        """Allow for separators at the ends of rows. Any other row may have its cells shifted."""
        count, width = len(cells), len(header.cells)
        if count > width:
            if count == first_width and not any(map(str.strip, cells[width:])):
                return cells[:width]
            hint = f"put a cell that holds {preview(header.separator)} in double quotes"
        else:
            lacking = [place for place in range(count, width) if header.cells[place].strip()]
            found = [header.places.get(place) for place in lacking]
            if all(keys and field_of(self._type, keys[0]).optional for keys in found):
                return cells + [""] * (width - count)
            hint = "give each row a cell for each column, and delete any note below the table"
        raise InputError(
            f"line {self._line}, column {min(count, width) + 1}: the row has {count} "
            f"cell{'s' * (count > 1)}, but the header has {width}: {preview(cells)}\nhint: {hint}"
        )
