"""Reads the cases of an evaluation."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

import attrs

from kernel._types import (
    JSON,
    LOCAL,
    STRING,
    Field,
    Json,
    Opener,
    Record,
    Text,
    Type,
    rebuilt,
    unconditioned,
)
from kernel.errors import InputError

from ..._runtime import Inputs, Place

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
    opener: Opener = LOCAL
    _read: dict[tuple[Type, Field], list[Case]] = attrs.Factory(dict)

    async def read(self, input: Type, expected: Field, *, is_strict: bool) -> list[Case]:
        """Raises `InputError`. Only a table needs the type of `expected`, unless `is_strict`."""
        if is_strict:
            return await self._once(input, expected)
        if not any(PurePath(path).suffix.lower() in _TABLES for path in self.paths):
            return await self._once(input, attrs.evolve(expected, type=JSON))
        loose = _any_text(unconditioned(expected.type))
        if loose is not expected.type:
            with suppress(InputError):
                return await self._once(input, expected)
        # A case may expect what only another variant can give, such as a new label.
        return await self._once(input, attrs.evolve(expected, type=loose))

    async def _once(self, input: Type, expected: Field) -> list[Case]:
        if (input, expected) not in self._read:
            self._read[input, expected] = await self._all(Record((Field("input", input), expected)))
        return self._read[input, expected]

    async def _all(self, type: Type) -> list[Case]:
        if self._read and not all(map(os.path.isfile, self.paths)):
            raise InputError("these programs take different types, so the cases must be in files")
        reader, cases = Inputs(self.paths, type, opener=self.opener), []
        while chunk := await reader.receive():
            for line, row in zip(chunk.lines, chunk.values, strict=True):
                cases.append(Case(reader.place(line), row["input"], row.get("expected")))
        if not cases:
            raise InputError(f"there are no cases in {', '.join(self.paths)}")
        return cases


def _any_text(type: Type) -> Type:
    return STRING if isinstance(type, Text) else rebuilt(type, _any_text)
