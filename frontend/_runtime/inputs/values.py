"""From the bytes of one input, or a file that is one, to a checked value."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import attrs
import msgspec

from kernel._types import (
    FILE,
    MAX_NESTING,
    NOT_TEXT,
    BadFile,
    Json,
    Misfit,
    NotJson,
    Opener,
    Type,
    checker,
    parse_json,
    preview,
    shapes,
    show,
)
from kernel.errors import InputError

TOO_LARGE = "the value is past the limit of 64 MiB for one input"
_INDENTED = "`jq -c .` puts each indented value on one line, and `jq -c '.[]'` each item of a list"

_decode = msgspec.json.Decoder().decode


class BadLine(InputError):
    """What stands at `line` is no input. With `ends_file`, nor can the rest of its file be read."""

    def __init__(self, message: str, line: int = 0, *, ends_file: bool = False) -> None:
        super().__init__(message)
        self.line, self.ends_file = line, ends_file
        self.outputs: list[Any] = []  # those before it, when it ends a replay


@attrs.frozen
class Chunk:
    """Inputs that arrived together, and the line that each was on."""

    values: list[Any]
    lines: Sequence[int]


Piece: TypeAlias = Chunk | BadLine
Item: TypeAlias = tuple[int, Any, int] | BadLine  # one input's line, value and size


@attrs.frozen
class Place:
    """Where an input was read."""

    line: int | None  # None for a whole file
    path: str | None = None
    is_item: bool = False  # `line` counts the items of a JSON array, which may share a line

    def __str__(self) -> str:
        if self.line is None:
            return str(self.path)
        within = f"{'item' if self.is_item else 'line'} {self.line}"
        return within if self.path is None else f"{self.path}: {within}"


@attrs.frozen
class Places:
    """Turns a chunk's line into the place where its input was read."""

    starts: list[tuple[int, Place]] = attrs.Factory(list)  # for each file, the line before it

    def __call__(self, line: int) -> Place:
        if index := bisect_left(self.starts, line, key=lambda start: start[0]):
            before, place = self.starts[index - 1]
            if place.line is not None:
                return attrs.evolve(place, line=line - before)
            if line == before + 1:
                return place
        return Place(line)


class InputReader(Protocol):
    place: Places = Places()

    async def receive(self) -> Chunk | None:
        """The next inputs, or None at the end.

        Raises `BadLine` in the turn of a bad input, and can then be called again for the rest.
        """


def in_chunks(items: Iterable[Item], most: int) -> Iterator[Piece]:
    """Gather inputs into chunks of about `most` bytes."""
    values, lines, total = [], [], 0
    try:
        for item in items:
            if not isinstance(item, BadLine):
                lines.append(item[0])
                values.append(item[1])
                total += item[2]
            if isinstance(item, BadLine) or total >= most:
                yield Chunk(values, lines)
                values, lines, total = [], [], 0
            if isinstance(item, BadLine):
                yield item
    except InputError:
        yield Chunk(values, lines)
        raise
    yield Chunk(values, lines)


class Parser:
    """Makes one input from its bytes, or raises `InputError`."""

    def __init__(self, type: Type, opener: Opener, *, plain: bool = False, hint: str = "") -> None:
        self._opener = opener
        self._type = type
        self._hint = hint
        self._decode: Callable[[bytes], Any] = _decode_text if plain else _decode
        self._check = checker(type, self._warn, opener)
        self._warned = False

    def parse(self, data: bytes) -> Any:
        try:
            return self._check(self._decode(data))
        except Misfit as misfit:
            raise InputError(str(misfit)) from None
        except RecursionError:
            raise InputError(f"the value is past the nesting limit of {MAX_NESTING}") from None
        except UnicodeError:
            raise InputError(NOT_TEXT) from None
        except msgspec.DecodeError as error:
            raise InputError(self._not_json(data, error)) from None

    def parse_all(self, lines: list[bytes]) -> list[Any] | None:
        """Parse many JSON lines quickly, or return None if one is blank or bad."""
        try:
            return list(map(self._check, map(_decode, lines))) if self._decode is _decode else None
        except (ValueError, RecursionError):
            return None

    def _not_json(self, data: bytes, error: msgspec.DecodeError) -> str:
        try:
            found = preview(_decode_text(data))
        except UnicodeError:
            return NOT_TEXT
        why = str(error).removeprefix("JSON is malformed: ")
        try:
            if not isinstance(error, msgspec.ValidationError):  # a number that is out of range
                parse_json(data)
        except (NotJson, Misfit) as plainer:
            why = str(plainer)
        except (ValueError, RecursionError):  # a different fault: keep the first message
            pass
        hint = f"{self._hint}\nhint: {_INDENTED}" if data.strip() in (b"[", b"{") else self._hint
        problem = f"expected {show(self._type)}, but {found} is not JSON: {why}"
        return f"{problem}\nhint: {hint}" if hint else problem

    def _warn(self, path: str) -> None:
        if not self._warned:
            self._warned = True
            # This is faster, as it does not look for what it drops.
            self._check = checker(self._type, None, self._opener)
            warn_of_dropped(path)


def warn_of_dropped(example: str) -> None:
    message = "input fields that the type does not name are dropped, such as %s"
    logging.getLogger("plumb").warning(message, example)


def _decode_text(data: bytes) -> str:
    if b"\0" in data:  # UTF-16 without a byte-order mark decodes, to nonsense
        raise UnicodeError
    return data.decode()


def is_file(type: Type) -> bool:
    return shapes(type) == (FILE,)


def read_file(path: str, type: Type, opener: Opener, line: int = 1) -> Json:
    try:
        return checker(type)(opener.read([path]))
    except (BadFile, Misfit) as why:
        raise BadLine(f"{path}: {why}", line) from None
