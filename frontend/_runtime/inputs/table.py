"""CSV and TSV: each row below the header is one input."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from io import BufferedReader, TextIOWrapper
from itertools import islice, tee
from typing import Any, TypeAlias

import attrs

from kernel._types import UNIT, Field, Misfit, Opener, Record, Type, checker, preview, shapes, show
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .cells import ABSENT, Column, field_of, fields_of, is_tabular, type_of_others
from .rows import Header, Keys, Row, find_header, split_rows
from .values import BadLine, Item, warn_of_dropped

_Convert: TypeAlias = Callable[[list[str]], Any]

_LINE_END = re.compile("\r\n?|\n")
_SEVERAL = "%s: lines %d to %d are read as one row, with a quoted cell; look for a stray quote"
_TITLES = "%s: line %d is read as the header, and what is above it as a title"


def _read_lines(file: BufferedReader) -> Iterator[str]:
    """Each with its own line end. One that is past the limit is cut, for its row to be refused."""
    text = TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    while line := text.readline(INPUT_BYTES + 2):
        yield line
        while line and not line.endswith(("\r", "\n")):
            line = text.readline(INPUT_BYTES)


def _header_of_cases(lines: Iterator[str], case: Type, usual: str, answer: str) -> Header | None:
    """Where no column is the whole `input`, all but the answer are its fields."""
    input, (lines, again) = fields_of(case)["input"].type, tee(lines)
    fields, is_open = fields_of(input), type_of_others(input) is not None
    if not (fields or is_open):
        return find_header(lines, case, usual)
    with suppress(InputError):
        header = find_header(lines, case, usual)
        if header is None or not ("input" in fields and ("input",) in header.places.values()):
            return header
    row = Record(tuple((fields | {answer: fields_of(case)[answer]}).values()))
    try:
        header = find_header(again, row, usual)
    except InputError as error:
        raise InputError(f"{error}\nhint: --expected names the column of the answer") from None
    if header is None:
        return None
    others = {n: (cell.strip(),) for n, cell in enumerate(header.cells) if is_open and cell.strip()}
    places = (others | header.places).items()
    return attrs.evolve(
        header, places={n: keys if keys[0] == answer else ("input", *keys) for n, keys in places}
    )


class Table:
    def __init__(
        self,
        file: BufferedReader,
        name: str,
        type: Type,
        opener: Opener,
        usual: str,
        answer: str | None = None,
    ) -> None:
        if not is_tabular(type) and type_of_others(type) is None:
            raise InputError(
                f"each row of a table is a record, but the inputs are {show(type)}\n"
                "hint: give the input a type with a field for each column that you need"
            )
        self._name = name
        self._type = type
        self._opener = opener
        self._line = 1  # of the row that is being read
        ahead, self._lines = tee(_read_lines(file))
        self._header = (
            _header_of_cases(ahead, type, usual, answer)
            if answer
            else find_header(ahead, type, usual)
        )

    def units(self) -> Iterator[Row]:
        """The rows that hold an input, or should."""
        if (header := self._header) is None:
            return
        lines, names = islice(self._lines, header.end, None), [*map(str.strip, header.cells)]
        for row in split_rows(
            lines, header.separator, header.end + 1, len(names), is_spaced=header.is_spaced
        ):
            stripped = [*map(str.strip, row.cells)]
            if len(names) == 1:
                if row.cells == [""] or any(stripped):  # the first is written as ""
                    yield row
            elif any(stripped) and stripped != names:
                yield row

    def inputs(self) -> Iterator[Item]:
        if (header := self._header) is None:
            return
        if header.titles:
            logging.getLogger("plumb").warning(_TITLES, self._name, header.line)
        convert = self._record(Field("", self._type), header.places, header)
        check, width, has_warned = checker(self._type), 0, False
        unused = [place for place in range(len(header.cells)) if place not in header.places]
        for row in self.units():
            self._line, cells = row.line, row.cells
            if row.may_be_several and not has_warned:
                has_warned = True
                logging.getLogger("plumb").warning(_SEVERAL, self._name, row.line, row.end)
            try:
                if row.fault is not None:
                    raise InputError(f"line {row.line}: {row.fault}")
                width = width or len(cells)
                if len(cells) != len(header.cells):
                    cells = self._evened(cells, header, width)
                if dropped := [place for place in unused if cells[place].strip()]:
                    warn_of_dropped(f"column {dropped[0] + 1}, {preview(header.cells[dropped[0]])}")
                    unused = []
                yield row.line, check(convert(cells)), row.size
            except Misfit as misfit:
                yield BadLine(f"line {row.line}: {misfit}", row.line)
            except InputError as error:
                yield BadLine(str(error), row.line)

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
        column = Column(field, header.separator, self._opener)

        def convert(cells: list[str]) -> Any:
            try:
                return column.convert(cells[place])
            except InputError as error:
                line = self._line + sum(len(_LINE_END.findall(cell)) for cell in cells[:place])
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
