"""From the bytes of one input to a checked value."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedReader
from typing import Any, Protocol

import attrs
import msgspec

from kernel._types import (
    MAX_NESTING,
    Misfit,
    NotJson,
    Opener,
    Type,
    checker,
    holds_files,
    parse_json,
    preview,
    show,
)
from kernel.errors import InputError

TOO_LARGE = "the value is past the limit of 64 MiB for one input"
NOT_UTF8 = "this is not UTF-8 text; save it as UTF-8"
_INDENTED = "`jq -c .` puts each indented value on one line, and `jq -c '.[]'` each item of a list"
_CHUNK_BYTES = 1 << 16

_decode = msgspec.json.Decoder().decode


class BadLine(InputError):
    """Reading has stopped at a line that is no input."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.outputs: list[Any] = []  # those before it, when it ends a replay


@attrs.frozen
class Chunk:
    """Inputs that arrived together, and the line that each was on."""

    values: list[Any]
    lines: Sequence[int]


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


class InputReader(Protocol):
    def place(self, line: int) -> Place:
        """Where the input of a chunk's `line` was read."""
        return Place(line)

    async def receive(self) -> Chunk | None:
        """The next inputs, or None at the end. Raises `InputError` after all the good ones."""


def opener_for(source: BufferedReader | None) -> Opener:
    """The user's own input may name files: from the working folder, or from that of its file."""
    return Opener(("",) if source is None else ("", os.path.dirname(source.name)))


def in_chunks(
    inputs: Iterable[tuple[int, Any, int]], file: BufferedReader, type: Type
) -> Iterator[Chunk]:
    """Gather (line, value, size) into chunks.

    A pipe's inputs go singly, as the next may be late. So do those with files, which may be large.
    """
    most = _CHUNK_BYTES if file.seekable() and not holds_files(type) else 0
    values, lines, total = [], [], 0
    try:
        for line, value, size in inputs:
            values.append(value)
            lines.append(line)
            if (total := total + size) >= most:
                yield Chunk(values, lines)
                values, lines, total = [], [], 0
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
            raise InputError(NOT_UTF8) from None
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
            return NOT_UTF8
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
