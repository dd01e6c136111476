"""Finds a table's header: the row, and the separator, that give the type's field names."""

from __future__ import annotations

import csv
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice, tee, zip_longest
from typing import TypeAlias

import attrs

from kernel._types import Type, preview
from kernel.errors import InputError

from .cells import fields_of, type_of_others

Keys: TypeAlias = tuple[str, ...]  # the column `input.text` has two

_SEPARATORS = ",\t;|"
_MOST_ROWS = 100  # that may stand above the header


@attrs.frozen
class Header:
    line: int
    end: int  # its last line, as a name may have several
    separator: str
    cells: list[str]
    places: dict[int, Keys]  # the field of each column that has one

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, which is then no part of a cell."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def find_header(lines: Iterator[str], type: Type, usual: str) -> Header | None:
    """Read no further than the header. Gives None if all is blank, or raises `InputError`."""
    separators = dict.fromkeys(usual + _SEPARATORS)
    fields = fields_of(type)
    copies = zip(separators, tee(lines, len(separators)), strict=True)
    nearest = None
    for readings in islice(zip_longest(*(_rows(*each, type) for each in copies)), _MOST_ROWS):
        if not (rows := [row for row in readings if row is not None]):
            break
        if not any(any(map(str.strip, row.cells)) for row in rows):
            continue
        best = max(rows, key=lambda row: len(row.places) if fields else len(row.cells))
        if not any(_missing(type, best.places.values())) and (best.places or not fields):
            _refuse_repeats(best)
            return best
        if nearest is None or len(best.places) > len(nearest.places):
            nearest = best if best.places else max(rows, key=lambda row: len(row.cells))
    if nearest is None:
        return None
    missing = [*_missing(type, nearest.places.values())] or [*fields]
    raise InputError(
        f"line {nearest.line}: the header has no column for {preview(missing)[1:].rstrip(']')}; "
        f"this line has {preview([*map(_name, nearest.cells)])}\n"
        f"hint: one of the first {_MOST_ROWS} rows must name the type's fields, "
        "with commas, tabs, semicolons or | between them"
    )


def _rows(separator: str, lines: Iterator[str], type: Type) -> Iterator[Header]:
    reader, line = csv.reader(lines, delimiter=separator), 1
    with suppress(csv.Error):
        for cells in reader:
            places = sorted(_match(dict(enumerate(cells)), type).items())
            yield Header(line, reader.line_num, separator, cells, dict(places))
            line = reader.line_num + 1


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
