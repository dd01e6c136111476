"""Reads cases: rows of `{input, expected}`, or those of a data set as it was published."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath

import attrs

from kernel import _types as types
from kernel._types import JSON, Field, Json, Opener, Type, preview
from kernel.errors import InputError

from ..._runtime import Inputs, Place, fields_of, warn_of_dropped

_TABLES = (".csv", ".tsv", ".tab")


@attrs.frozen
class Case:
    place: Place
    input: Json
    expected: Json


@attrs.frozen(eq=False, repr=False)
class Cases:
    """Programs may take different fields of a case, so the files are read once for each type."""

    paths: Sequence[str]
    opener: Opener
    answer: str | None  # the field that holds what is expected, if the user has named one
    _read: dict[tuple[Type, Field], list[Case]] = attrs.Factory(dict)

    async def read(self, input: Type, expected: Field, *, is_strict: bool) -> list[Case]:
        """Raises `InputError`. Only a table needs the type of `expected`, unless `is_strict`."""
        if self.answer is not None:
            expected = Field(self.answer, expected.type)
        if is_strict:
            return await self._once(input, expected)
        if not any(PurePath(path).suffix.lower() in _TABLES for path in self.paths):
            return await self._once(input, attrs.evolve(expected, type=JSON))
        loose = _any_text(types.unconditioned(expected.type))
        if loose is not expected.type:
            with suppress(InputError):
                return await self._once(input, expected)
        # A case may expect what only another variant can give, such as a new label.
        return await self._once(input, attrs.evolve(expected, type=loose))

    async def _once(self, input: Type, expected: Field) -> list[Case]:
        if (input, expected) in self._read:
            return self._read[input, expected]
        if self._read and not all(map(os.path.isfile, self.paths)):
            raise InputError("these programs take different types, so the cases must be in files")
        type, name = types.Record((Field("input", input), expected)), expected.name
        reader = Inputs(self.paths, type, opener=self.opener, answer=name)
        cases, dropped = list[Case](), list[str]()
        check_of = cache(lambda path: types.checker(type, dropped.append, self.opener.beside(path)))
        while chunk := await reader.receive():
            for line, value in zip(chunk.lines, chunk.values, strict=True):
                for place, row in _rows(reader.place(line), value, name):
                    try:
                        case = check_of(place.path)(_arranged(row, input, name))
                    except types.Misfit as misfit:
                        raise InputError(f"{place}: {misfit}{_hint(row, expected)}") from None
                    cases.append(Case(place, case["input"], case.get(name)))
        if dropped:
            warn_of_dropped(dropped[0])
        if not cases:
            raise InputError(f"there are no cases in {', '.join(self.paths)}")
        return self._read.setdefault((input, expected), cases)


def _rows(place: Place, value: Json, answer: str) -> Iterator[tuple[Place, Json]]:
    """A row is one case, unless it only wraps a list of them, as `{"examples": [...]}` does."""
    if isinstance(value, dict) and not {"input", answer} & value.keys():
        lists = [each for each in value.values() if isinstance(each, list) and each]
        lists = [each for each in lists if isinstance(each[0], dict) and answer in each[0]]
        if len(lists) == 1:
            for number, row in enumerate(lists[0], 1):
                yield Place(number, place.path, is_item=True), row
            return
    yield place, value


def _arranged(row: Json, type: Type, answer: str) -> Json:
    """The row with a field `input`, which never holds the answer."""
    if not isinstance(row, dict):
        return row
    is_one_field = "input" in fields_of(type) and not isinstance(row.get("input"), dict)
    if "input" in row and not is_one_field:
        return row
    rest = {key: value for key, value in row.items() if key != answer}
    return {"input": rest} | ({answer: row[answer]} if answer in row else {})


def _hint(row: Json, expected: Field) -> str:
    if not isinstance(row, dict):
        return ""
    if expected.name not in row and not expected.optional:
        return f"\nhint: name the field of the answer with --expected: one of {preview([*row])}"
    if "input" not in row:
        rest = preview([key for key in row if key != expected.name])
        return f"\nhint: with no `input` field, the input is a record of the others: {rest}"
    return ""


def _any_text(type: Type) -> Type:
    return types.STRING if isinstance(type, types.Text) else types.rebuilt(type, _any_text)
