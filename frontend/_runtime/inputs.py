"""From bytes to checked inputs."""

from __future__ import annotations

import logging
import os
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import attrs
import msgspec

from kernel._types import (
    JSON,
    MAX_NESTING,
    STRING,
    Misfit,
    NotJson,
    Text,
    Type,
    checker,
    options,
    parse_json,
    preview,
    show,
)
from kernel.errors import InputError

from .._compiler import INPUT_BYTES

_TOO_LARGE = "the value is past the limit of 64 MiB for one input"
_NOT_UTF8 = "this is not UTF-8 text; save it as UTF-8"
_LINE_HINT = "each line is one JSON value; use --text for plain text, or --input-file for one value"
_VALUE_HINT = "only a !string program takes plain text"
_FILE_HINT = f"the file is one JSON value, and JSON Lines go to standard input; {_VALUE_HINT}"
_INDENTED = "`jq -c .` puts each indented value on one line, and `jq -c '.[]'` each item of a list"
_ONLY_CR = "the lines end in a carriage return alone; save the input with LF or CRLF line ends"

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


class InputReader(Protocol):
    async def receive(self) -> Chunk | None:
        """The next inputs, or None at the end. Raises `InputError` after all the good ones."""


class _Parser:
    """Makes one input from its bytes, or raises `InputError`."""

    def __init__(self, type: Type, *, plain: bool, hint: str) -> None:
        self._type = type
        self._hint = hint
        self._decode: Callable[[bytes], Any] = _decode_text if plain else _decode
        self._check = checker(type, self._warn)
        self._warned = False

    def parse(self, data: bytes) -> Any:
        try:
            return self._check(self._decode(data))
        except Misfit as misfit:
            raise InputError(str(misfit)) from None
        except RecursionError:
            raise InputError(f"the value is past the nesting limit of {MAX_NESTING}") from None
        except UnicodeError:
            raise InputError(_NOT_UTF8) from None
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
            return _NOT_UTF8
        why = str(error).removeprefix("JSON is malformed: ")
        try:
            if not isinstance(error, msgspec.ValidationError):  # a number that is out of range
                parse_json(data)
        except (NotJson, Misfit) as plainer:
            why = str(plainer)
        except (ValueError, RecursionError):  # a different fault: keep the first message
            pass
        hint = f"{self._hint}\nhint: {_INDENTED}" if data.strip() in (b"[", b"{") else self._hint
        return f"expected {show(self._type)}, but {found} is not JSON: {why}\nhint: {hint}"

    def _warn(self, path: str) -> None:
        if not self._warned:
            self._warned = True
            self._check = checker(self._type)  # faster, as it does not look for what it drops
            message = "input fields that the type does not name are dropped, such as %s"
            logging.getLogger("plumb").warning(message, path)


def _decode_text(data: bytes) -> str:
    if b"\0" in data:  # UTF-16 without a byte-order mark decodes, to nonsense
        raise UnicodeError
    return data.decode()


class Lines:
    """One input from each line that is not blank. `read` gives chunks, and then `b""`."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], type: Type, *, text: bool) -> None:
        plain = text and any(o in (STRING, JSON) or isinstance(o, Text) for o in options(type))
        self._parser = _Parser(type, plain=plain, hint=_VALUE_HINT if text else _LINE_HINT)
        self._read = read
        self._unfinished = bytearray()
        self._count = 0
        self._ended = False
        self._error: InputError | None = None

    async def receive(self) -> Chunk | None:
        """The chunk is empty if the lines that arrived were blank."""
        if self._error is not None:
            raise self._error
        if self._ended:
            return None
        lines, parse = await self._read_lines(), self._parser.parse
        if self._ended and lines == [b""]:
            return None
        if (clean := self._parser.parse_all(lines)) is not None:
            self._count += len(lines)
            return Chunk(clean, range(self._count - len(lines) + 1, self._count + 1))
        values, numbers = [], []
        for number, line in enumerate(lines, self._count + 1):
            if line and not line.isspace():
                try:
                    values.append(parse(line))
                except InputError as error:
                    self._error = BadLine(f"line {number}: {error}")
                    break
                numbers.append(number)
        self._count += len(lines)
        return Chunk(values, numbers)

    async def _read_lines(self) -> list[bytes]:
        while True:
            chunk = await self._read()
            self._ended = not chunk
            first, newline, others = chunk.partition(b"\n")
            self._unfinished += first
            if len(self._unfinished) - self._unfinished.endswith(b"\r") > INPUT_BYTES:
                raise BadLine(f"line {self._count + 1}: {_TOO_LARGE}")
            if newline or self._ended:
                break
        if self._ended and not self._count and b"\r" in self._unfinished.strip():
            raise BadLine(f"line 1: {_ONLY_CR}")
        others, newline, rest = (newline + others).rpartition(b"\n")
        data = b"".join([b"\n", self._unfinished, others, b"\n"])
        self._unfinished = bytearray(rest)
        # Files that were joined have a byte-order mark where each began.
        return data.replace(b"\n" + BOM_UTF8, b"\n").replace(b"\r\n", b"\n").split(b"\n")[1:-1]


@attrs.define(eq=False, repr=False)
class Single:
    """One input: as it is for a `!string` program, else JSON."""

    _chunk: Chunk | None

    @classmethod
    def of_argument(cls, value: str, type: Type) -> Single:
        return cls._parse("--input", os.fsencode(value), type, _VALUE_HINT)

    @classmethod
    def of_file(cls, path: str, type: Type) -> Single:
        try:
            with open(path, "rb") as file:
                data = file.read(INPUT_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > INPUT_BYTES:
            raise InputError(f"{path}: {_TOO_LARGE}")
        data = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        return cls._parse(path, data, type, _FILE_HINT)

    @classmethod
    def _parse(cls, origin: str, data: bytes, type: Type, hint: str) -> Single:
        try:
            value = _Parser(type, plain=type is STRING, hint=hint).parse(data)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        return cls(Chunk([value], [1]))

    async def receive(self) -> Chunk | None:
        chunk, self._chunk = self._chunk, None
        return chunk
