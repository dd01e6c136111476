"""Splits a table's lines into rows, and finds the header and the separator that fit the type."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from itertools import dropwhile, islice, tee, zip_longest
from statistics import multimode
from typing import TypeAlias

import attrs

from kernel._types import NOT_TEXT, Type, preview
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .cells import fields_of, type_of_others
from .values import TOO_LARGE

Keys: TypeAlias = tuple[str, ...]  # the column `input.text` has two

_SEPARATORS = ",\t;|"
_MOST_ROWS = 100  # that may stand above the header
_HINT = "hint: start the table with a name for each column, with the first row right below"
_UNREADABLE = re.compile("[\0\udc80-\udcff]")
_FIGURE = re.compile(r"\s*[+-]?\.?\d[\d.,:/-]*([eE][+-]?\d+)?\s*")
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
    titles: bool = False  # whether rows above it are taken for titles, with no field to go by

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, which is then no part of a cell."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def find_header(lines: Iterator[str], type: Type, usual: str) -> Header | None:
    """Gives None if all is blank, or raises `InputError`."""
    separators = dict.fromkeys(usual + _SEPARATORS)
    copies = zip(separators, tee(lines, len(separators)), strict=True)
    readings = {mark: islice(split_rows(copy, mark), _MOST_ROWS) for mark, copy in copies}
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
        header = attrs.evolve(_header(row, separator, type), titles=row is not rows[0])
        stands_apart = below is not None and below.line > row.end + 1
        if used <= _filled(row):
            if row.fault is not None:
                raise InputError(f"line {row.line}: {row.fault}")
            if _is_data(row):
                raise InputError(
                    f"line {row.line}: {preview(row.cells)} looks like a row, not a header\n{_HINT}"
                )
            reads_as_prose = not used or (header.is_spaced and below and below.cells[-1][:1] != " ")
            # With no blank line between, a one-column table of sentences looks just the same.
            has_sentences = header.is_spaced and header.titles and rows[0].end + 1 == row.line
            if not (has_sentences or (stands_apart and reads_as_prose)):
                return header
        elif below is not None and (stands_apart or len(_filled(row)) == 1):
            continue
        raise InputError(
            f"line {row.line}: {preview(row.cells)} may be a title or the header\n{_HINT}"
        )
    return None


def _is_data(row: Row) -> bool:
    """Later columns may be named for years, but seldom the first. pandas counts them from 0."""
    is_counted = row.cells == [*map(str, range(len(row.cells)))]
    return _FIGURE.fullmatch(row.cells[0]) is not None and not is_counted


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
