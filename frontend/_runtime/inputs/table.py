"""CSV and TSV: finds the header and the separator that fit the type. Each row below is an input."""

from __future__ import annotations

import csv
import logging
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from io import BufferedReader, TextIOWrapper
from itertools import dropwhile, islice, tee, zip_longest
from statistics import multimode
from typing import Any, TypeAlias

import attrs

from kernel import _types as types
from kernel._types import NOT_TEXT, Field, Opener, Type, preview
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .cells import ABSENT, Column, field_of, fields_of, is_tabular, type_of_others
from .parsing import TOO_LARGE, Item, warn_of_dropped

Keys: TypeAlias = tuple[str, ...]  # the column `input.text` has two
_Convert: TypeAlias = Callable[["Row"], Any]

_SEPARATORS = ",\t;|"
_MOST_ROWS = 100  # that may stand above the header
_HINT = "hint: start the table with a name for each column, with the first row right below"
_LINE_END = re.compile("\r\n?|\n")
_UNREADABLE = re.compile("[\0\udc80-\udcff]")
_FIGURE = re.compile(r"\s*[+-]?\.?\d[\d.,:/-]*([eE][+-]?\d+)?\s*")
_SEVERAL = "%s: lines %d to %d are read as one row, with a quoted cell; look for a stray quote"
_QUOTE = (
    'a quote is out of place: a cell that starts with " must end with one, '
    'and a " inside it is written twice'
)


def table_items(
    file: BufferedReader,
    name: str | None,
    type: Type,
    opener: Opener,
    usual: str,
    answer: str | None,
) -> Iterator[Item]:
    """`usual` is the separator to try first. Without a `name`, there is no warning."""
    if not is_tabular(type) and type_of_others(type) is None:
        raise InputError(
            f"each row of a table is a record, but the inputs are {types.show(type)}\n"
            "hint: give the input a type with a field for each column that you need"
        )
    ahead, lines = tee(_read_lines(file))
    header = _of_cases(ahead, type, usual, answer) if answer else _find_header(ahead, type, usual)
    del ahead  # or it would keep every line
    if header is None:
        return
    if name and header.doubt:
        logging.getLogger("plumb").warning("%s: line %d %s", name, header.line, header.doubt)
    converter, names = _Converter(header, type, opener), [*map(str.strip, header.cells)]
    below = islice(lines, header.end, None)
    for row in _split_rows(below, header.separator, header.end + 1, len(names), header.is_spaced):
        cells = [*map(str.strip, row.cells)]
        is_filled = any(cells) or (row.cells == [""] and len(names) == 1)  # written as ""
        if is_filled and (cells != names or len(names) == 1):
            if name and row.may_be_several:
                logging.getLogger("plumb").warning(_SEVERAL, name, row.line, row.end)
                name = None  # once is enough
            yield Item(row.line, row.size, partial(converter.convert, row))


def _read_lines(file: BufferedReader) -> Iterator[str]:
    """Each with its own line end. One that is past the limit is cut, for its row to be refused."""
    text = TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    while line := text.readline(INPUT_BYTES + 2):
        yield line
        while line and not line.endswith(("\r", "\n")):
            line = text.readline(INPUT_BYTES)


@attrs.define
class Row:
    line: int
    end: int  # its last line
    size: int
    cells: list[str]
    fault: str | None = None
    may_be_several: bool = False  # each of its lines could be a row


def _split_rows(
    lines: Iterator[str], separator: str, first: int = 1, width: int = 0, is_spaced: bool = False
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
    figures = [place for place, cell in enumerate(top) if _FIGURE.fullmatch(cell)]
    alike = [row for row in as_wide if all(_FIGURE.fullmatch(row[place]) for place in figures)]
    if separator == "\t" and len(top) > 1:  # a cell seldom holds a tab
        is_stray = bool(alike) or len(cells) != len(top)
        return is_stray, bool(as_wide) and not is_stray
    return False, bool(alike)


@attrs.frozen
class Header:
    line: int
    end: int  # its last line, as a name may have several
    separator: str
    cells: list[str]
    places: dict[int, Keys]  # the field of each column that has one
    doubt: str = ""  # what to tell the user, if it was chosen with no field to go by

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, which is then no part of a cell."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def _of_cases(lines: Iterator[str], case: Type, usual: str, answer: str) -> Header | None:
    """Where no column is the whole `input`, all but the answer are its fields."""
    input, (lines, again) = fields_of(case)["input"].type, tee(lines)
    fields, is_open = fields_of(input), type_of_others(input) is not None
    if not (fields or is_open):
        return _find_header(lines, case, usual)
    with suppress(InputError):
        header = _find_header(lines, case, usual)
        if header is None or not ("input" in fields and ("input",) in header.places.values()):
            return header
    row = types.Record(tuple((fields | {answer: fields_of(case)[answer]}).values()))
    try:
        header = _find_header(again, row, usual)
    except InputError as error:
        raise InputError(f"{error}\nhint: --expected names the column of the answer") from None
    if header is None:
        return None
    others = {n: (cell.strip(),) for n, cell in enumerate(header.cells) if is_open and cell.strip()}
    places = (others | header.places).items()
    return attrs.evolve(
        header, places={n: keys if keys[0] == answer else ("input", *keys) for n, keys in places}
    )


def _find_header(lines: Iterator[str], type: Type, usual: str) -> Header | None:
    """Gives None if all is blank, or raises `InputError`."""
    separators = dict.fromkeys(usual + _SEPARATORS)
    copies = zip(separators, tee(lines, len(separators)), strict=True)
    readings = {mark: islice(_split_rows(copy, mark), _MOST_ROWS) for mark, copy in copies}
    header = _by_names(readings, type) if fields_of(type) else _by_shape(readings, type)
    if header is not None:
        _refuse_repeats(header)
    return header


def _by_names(readings: Mapping[str, Iterator[Row]], type: Type) -> Header | None:
    """The first row that names the fields. It reads no further."""
    nearest, fault = None, None
    for same in zip_longest(*readings.values()):
        found = {mark: row for mark, row in zip(readings, same, strict=True) if row is not None}
        if not all(map(_filled, found.values())):
            continue
        rows = [_header(row, mark, type) for mark, row in found.items()]
        best = max(rows, key=lambda row: len(row.places))
        if best.places and not any(_missing(type, best.places.values())):
            return best
        if NOT_TEXT in (found[best.separator].fault or ""):
            fault = fault or f"\nhint: line {best.line}: {NOT_TEXT}"
        if nearest is None or len(best.places) > len(nearest.places):
            nearest = best if best.places else max(rows, key=lambda row: len(row.cells))
    if nearest is None:
        return None
    missing = [*_missing(type, nearest.places.values())] or [*fields_of(type)]
    raise InputError(
        f"line {nearest.line}: the header has no column for {preview(missing)[1:].rstrip(']')}; "
        f"this line has {preview([*map(_name, nearest.cells)])}\n"
        f"hint: one of the first {_MOST_ROWS} rows must name the type's fields, "
        "with commas, tabs, semicolons or | between them"
        f"{fault or ''}"
    )


def _by_shape(readings: Mapping[str, Iterator[Row]], type: Type) -> Header | None:
    """With no names to look for, the first row that names each column in use.

    The first column may lack a name, as an index does. A row that may be either is refused.
    """
    tables = {mark: [*filter(_filled, rows)] for mark, rows in readings.items()}
    separator = max(tables, key=lambda mark: _regularity(tables[mark]))
    rows = tables[separator]
    used = {place for row in _body(rows) for place in _filled(row)} - {0}
    for row, below in zip_longest(rows, rows[1:]):
        header = _header(row, separator, type)
        stands_apart = below is not None and below.line > row.end + 1
        if used <= _filled(row):
            if row.fault is not None:
                raise InputError(f"line {row.line}: {row.fault}")
            if 0 in _figures(row):  # later columns may be named for years, but seldom the first
                raise InputError(
                    f"line {row.line}: {preview(row.cells)} looks like a row, not a header\n{_HINT}"
                )
            reads_as_prose = not used or (header.is_spaced and below and below.cells[-1][:1] != " ")
            # With no blank line between, a one-column table of sentences looks just the same.
            has_sentences = header.is_spaced and rows[0].end + 1 == row.line
            if not (has_sentences or (stands_apart and reads_as_prose)):
                return attrs.evolve(header, doubt=_doubt(row, rows))
        elif below is not None and (stands_apart or len(_filled(row)) == 1):
            continue
        raise InputError(
            f"line {row.line}: {preview(row.cells)} may be a title or the header\n{_HINT}"
        )
    return None


def _figures(row: Row) -> list[int]:
    """The places of a header's figures. pandas counts columns from 0, and those are names."""
    if row.cells == [*map(str, range(len(row.cells)))]:
        return []
    return [place for place, cell in enumerate(row.cells) if _FIGURE.fullmatch(cell)]


def _doubt(header: Row, rows: list[Row]) -> str:
    """A table may have no header. Its first row then has figures, or cells that others have too."""
    others = (row.cells for row in rows if row.line > header.line and row.cells != header.cells)
    pairs = (pair for cells in others for pair in zip(header.cells, cells, strict=False))
    if _figures(header) or any(name == cell and name.strip() for name, cell in pairs):
        return f"is read as the header, but may be a row: {preview(header.cells)}\n{_HINT}"
    return "" if header is rows[0] else "is read as the header, and what is above it as a title"


def _regularity(rows: list[Row]) -> float:
    """The share of lines in the body. Rows would not do: a wrong separator splits long cells."""
    body, whole = (sum(row.end - row.line + 1 for row in part) for part in (_body(rows), rows))
    return body / (whole or 1)


def _body(rows: list[Row]) -> list[Row]:
    """The rows of the usual width, below any of one cell; none if the table has one column."""
    rest = [*dropwhile(lambda row: len(row.cells) == 1, rows)]
    width = max(multimode(len(row.cells) for row in rest), default=1)
    body = [row for row in rest if len(row.cells) == width]
    return body if width > 1 and (len(body) > 1 or len(rest) == len(rows)) else []


def _filled(row: Row) -> set[int]:
    return {place for place, cell in enumerate(row.cells) if cell.strip()}


def _header(row: Row, separator: str, type: Type) -> Header:
    places = sorted(_match(dict(enumerate(row.cells)), type).items())
    return Header(row.line, row.end, separator, row.cells, dict(places))


def _name(cell: str) -> str:
    name = cell.strip()
    return name[1:-1] if cell.startswith(' "') and name.endswith('"') else name


def _match(cells: Mapping[int, str], type: Type) -> dict[int, Keys]:
    """The field of each column that has one. Case and spacing count only where names are alike."""
    names = {place: _name(cell) for place, cell in cells.items()}
    if not (fields := fields_of(type)):
        is_open = type_of_others(type) is not None
        return {place: (name,) for place, name in names.items() if name and is_open}
    places: dict[int, Keys] = {}
    for place, cell in cells.items():
        if cell in fields or names[place] in fields:
            places[place] = (cell if cell in fields else names[place],)
    others = {_folded(name): name for name in fields if (name,) not in places.values()}
    for place, name in names.items():
        if place not in places and _folded(name) in others:
            places[place] = (others[_folded(name)],)
    dotted = {place: name for place, name in names.items() if "." in name and place not in places}
    for name, field in fields.items():
        prefix = f"{name.lower()}."
        inner = {p: n[len(prefix) :] for p, n in dotted.items() if n.lower().startswith(prefix)}
        if inner:
            places |= {place: (name, *keys) for place, keys in _match(inner, field.type).items()}
    return places


def _missing(type: Type, found: Collection[Keys]) -> Iterator[str]:
    for name, field in fields_of(type).items():
        inner = [keys[1:] for keys in found if keys[0] == name]
        if inner and all(inner):
            yield from (f"{name}.{part}" for part in _missing(field.type, inner))
        elif not inner and not field.optional:
            yield name


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _refuse_repeats(header: Header) -> None:
    """Refuse two columns for one field, or one for a record and one for a part of it."""
    wholes: dict[Keys, int] = {}
    for place, keys in sorted(header.places.items(), key=lambda item: len(item[1])):
        for length in range(1, len(keys) + 1):
            if keys[:length] in wholes:
                raise InputError(
                    f"line {header.line}, column {place + 1}: column {wholes[keys[:length]] + 1} "
                    f"is named {preview('.'.join(keys[:length]))} too; rename one"
                )
        wholes[keys] = place


class _Converter:
    """Makes an input of each row."""

    def __init__(self, header: Header, type: Type, opener: Opener) -> None:
        self._header, self._type, self._opener = header, type, opener
        self._convert = self._record(Field("", type), header.places)
        self._check = types.checker(type)
        self._unused = [place for place in range(len(header.cells)) if place not in header.places]
        self._first_width = 0

    def convert(self, row: Row) -> Any:
        if row.fault is not None:
            raise InputError(f"line {row.line}: {row.fault}")
        names, self._first_width = self._header.cells, self._first_width or len(row.cells)
        if len(row.cells) != len(names):
            row.cells = self._evened(row)
        if dropped := [place for place in self._unused if row.cells[place].strip()]:
            warn_of_dropped(f"column {dropped[0] + 1}, {preview(names[dropped[0]])}")
            self._unused = []
        try:
            return self._check(self._convert(row))
        except types.Misfit as misfit:
            raise InputError(f"line {row.line}: {misfit}") from None

    def _record(self, field: Field, places: Mapping[int, Keys]) -> _Convert:
        """A function from a row to the record that the columns at `places` make."""
        groups: dict[str, dict[int, Keys]] = {}
        for place, keys in places.items():
            groups.setdefault(keys[0], {})[place] = keys[1:]
        parts: dict[str, _Convert] = {}
        for name, inner in groups.items():
            if all(inner.values()):
                parts[name] = self._record(field_of(field.type, name), inner)
            else:
                column = Column(field_of(field.type, name), self._header.separator, self._opener)
                parts[name] = partial(self._cell, column, min(inner))
        may_lack = field.optional or types.UNIT in types.shapes(field.type)

        def convert(row: Row) -> Any:
            if may_lack and not any(row.cells[place].strip() for place in places):
                return ABSENT if field.optional else None
            return {n: value for n, part in parts.items() if (value := part(row)) is not ABSENT}

        return convert

    def _cell(self, column: Column, place: int, row: Row) -> Any:
        try:
            return column.convert(row.cells[place])
        except InputError as error:
            line = row.line + sum(len(_LINE_END.findall(cell)) for cell in row.cells[:place])
            name = preview(".".join(self._header.places[place]))[1:-1]
            raise InputError(f"line {line}, column {place + 1} ({name}): {error}") from None

    def _evened(self, row: Row) -> list[str]:
        """Allow for separators at the ends of rows. Any other row may have its cells shifted."""
        cells, header = row.cells, self._header
        count, width = len(cells), len(header.cells)
        if count > width:
            if count == self._first_width and not any(map(str.strip, cells[width:])):
                return cells[:width]
            hint = f"put a cell that holds {preview(header.separator)} in double quotes"
        else:
            lacking = [place for place in range(count, width) if header.cells[place].strip()]
            found = [header.places.get(place) for place in lacking]
            if all(keys and field_of(self._type, keys[0]).optional for keys in found):
                return cells + [""] * (width - count)
            hint = "give each row a cell for each column, and delete any note below the table"
        raise InputError(
            f"line {row.line}, column {min(count, width) + 1}: the row has {count} "
            f"cell{'s' * (count > 1)}, but the header has {width}: {preview(cells)}\nhint: {hint}"
        )
