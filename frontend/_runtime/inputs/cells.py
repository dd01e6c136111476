"""What forms of input a type takes, and the text of a table's cell as a value of that type."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kernel import _types as types
from kernel._types import INT, JSON, NUMBER, STRING, UNIT, Field, Type, preview, shapes
from kernel.errors import InputError

ABSENT = object()

_Mapping, _Sequence = types.Record | types.Map, types.List | types.Tuple
_TRUTHS = {"true": True, "false": False}
_OTHER_TRUTHS = {"yes": True, "no": False, "y": True, "n": False, "1": True, "0": False}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?", re.ASCII)
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)  # a thousand, or a fraction?
_ROUNDED = re.compile(r"[+-]?\d[.,]\d+E\+\d\d", re.ASCII)  # as a spreadsheet shows a long number
_NUMBER_HINT = "write a number as 1234.5, with no unit and no separator of thousands"


def is_tabular(type: Type) -> bool:
    """Whether the type names the columns of a table."""
    return any(isinstance(option, _Mapping) for option in shapes(type))


def takes_lists(type: Type) -> bool:
    return any(option is JSON or isinstance(option, _Sequence) for option in shapes(type))


def takes_text(type: Type) -> bool:
    return any(o in (STRING, JSON, types.FILE) or isinstance(o, types.Text) for o in shapes(type))


@types.memoised
def fields_of(type: Type) -> dict[str, Field]:
    """The fields that a row may have. One that only some alternatives need is optional."""
    records = [option.by_name() for option in shapes(type) if isinstance(option, types.Record)]
    fields = {}
    for name in dict.fromkeys(name for record in records for name in record):
        found = [record[name] for record in records if name in record]
        optional = len(found) < len(records) or any(field.optional for field in found)
        fields[name] = Field(name, types.union(field.type for field in found), optional)
    return fields


def type_of_others(type: Type) -> Type | None:
    """The type of a column that no field names, or None if such a column is dropped."""
    values = [option.value for option in shapes(type) if isinstance(option, types.Map)]
    return STRING if JSON in shapes(type) else types.union(values) if values else None


def field_of(type: Type, name: str) -> Field:
    """The field for a column that the header has matched."""
    if (field := fields_of(type).get(name)) is not None:
        return field
    others = type_of_others(type) or STRING
    return Field(name, others, optional=not {STRING, JSON, UNIT} & {*shapes(others)})


class Column:
    def __init__(self, field: Field, separator: str, opener: types.Opener) -> None:
        self._field, self._separator = field, separator
        self._kinds = kinds = shapes(field.type)
        self._check = types.checker(field.type, None, opener)
        self._takes_text = STRING in kinds or JSON in kinds
        self._takes_numbers = INT in kinds or NUMBER in kinds
        self._takes_structures = any(isinstance(kind, _Sequence | _Mapping) for kind in kinds)
        self._words = {kind.value for kind in kinds if isinstance(kind, types.Text)}

    def convert(self, cell: str) -> Any:
        """The first reading of the cell that fits, or `ABSENT`. Raises `InputError`."""
        if self._field.optional and not cell.strip():
            return ABSENT
        if self._field.type is STRING:
            return cell
        first = None
        for reading in self._readings(cell):
            try:
                return self._check(reading)
            except types.Misfit as misfit:
                first = first or misfit
        raise InputError(str(first or self._complaint(cell)))

    def _readings(self, cell: str) -> Iterator[Any]:
        """Where text would fit too, only JSON's own spellings are anything else."""
        kinds, word = self._kinds, cell.strip()
        yield from self._words & {cell} or self._words & {word}
        is_json = JSON in kinds
        if (UNIT in kinds or is_json) and not word:
            yield None
        if self._takes_numbers and (number := self._number(word)) is not None:
            yield number
        if types.BOOL in kinds:
            truths = _TRUTHS if self._takes_text else _TRUTHS | _OTHER_TRUTHS
            if word.lower() in truths:
                yield truths[word.lower()]
        if is_json or (word.startswith(("[", "{")) and self._takes_structures):
            try:
                yield types.parse_json(word.encode())
            except (ValueError, RecursionError) as error:
                if not self._takes_text:
                    raise InputError(f"{preview(cell)} is not JSON: {error}") from None
        if self._takes_text:
            yield cell
        elif word.lower() == "null" and UNIT in kinds:
            yield None
        elif types.FILE in kinds and word:
            yield word

    def _number(self, word: str) -> float | None:
        if self._takes_text and not _JSON_NUMBER.fullmatch(word):
            return None
        if not word.isdecimal():
            word = word.replace("\N{MINUS SIGN}", "-")
            if not self._takes_text:
                self._refuse_doubtful(word)
            if self._separator != "," and _DECIMAL_COMMA.fullmatch(word):
                word = word.replace(",", ".")
        if _NUMBER.fullmatch(word):
            with suppress(ValueError):  # too many digits
                return int(word) if word.lstrip("+-").isdecimal() else float(word)
        return None

    def _refuse_doubtful(self, word: str) -> None:
        is_whole = NUMBER not in self._kinds
        group = _ONE_GROUP.fullmatch(word)
        # Tables with semicolons come from places where a point groups thousands.
        if group and (group[1] == "," or self._separator == ";" or is_whole):
            thousands, fraction = word.replace(group[1], ""), word.replace(",", ".") + "0"
            raise InputError(
                f"{preview(word)} may be thousands or a fraction: write {thousands} or {fraction}"
            )
        if is_whole and _ROUNDED.fullmatch(word):
            raise InputError(
                f"{preview(word)} has lost digits in a spreadsheet: export the column in full"
            )

    def _complaint(self, cell: str) -> str:
        expected = f"expected {types.show(self._field.type)}"
        if not cell.strip():
            return f"{expected}, but the cell is empty\nhint: a field marked with ? may be empty"
        hints = []
        if self._takes_numbers and re.search(r"\d", cell):
            hints.append(_NUMBER_HINT)
        elif self._takes_structures:
            hints.append("write a list or a record as JSON")
        elif types.BOOL in self._kinds:
            hints.append("write true or false")
        elif self._field.optional or UNIT in self._kinds:
            hints.append("for no value, leave the cell empty")
        return "\nhint: ".join([f"{expected}, found {preview(cell)}", *hints])
