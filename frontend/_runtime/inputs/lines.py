"""Inputs on lines of their own, and a single input."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterator
from io import BufferedReader, BytesIO

import attrs

from kernel._types import FILE, JSON, STRING, Text, Type, holds_files, shapes
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .folders import is_file, read_file
from .values import TOO_LARGE, BadLine, Chunk, InputReader, Parser, opener_for

_LINE_HINT = "each line is one JSON value; use --text for plain text, or --input-file for one value"
_VALUE_HINT = "only a !string program takes plain text"
_FILE_HINT = (
    f"the file is one JSON value, and JSON Lines go to standard input or --inputs; {_VALUE_HINT}"
)
_ONLY_CR = "the lines end in a carriage return alone; save the input with LF or CRLF line ends"
_BLOCK = 1 << 18


def takes_text(type: Type) -> bool:
    return any(o in (STRING, JSON, FILE) or isinstance(o, Text) for o in shapes(type))


class _Splitter:
    """Makes one input from each line that is not blank, from bytes that come in any pieces."""

    def __init__(self, type: Type, text: bool, source: BufferedReader | None = None) -> None:
        hint = _VALUE_HINT if text else _LINE_HINT
        self._parser = Parser(type, opener_for(source), plain=text and takes_text(type), hint=hint)
        self._unfinished = bytearray()
        self._count = 0
        self._ended = False
        self._error: InputError | None = None

    def wants_more(self) -> bool:
        """False at the end. After the last good input, it raises the bad line's error."""
        if self._error is not None:
            raise self._error
        return not self._ended

    def feed(self, data: bytes) -> Chunk | None:
        """Take the next bytes, or `b""` at the end. Gives a chunk if they end any line."""
        lines, parse = self._split(data), self._parser.parse
        if not lines or (self._ended and lines == [b""]):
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

    def _split(self, chunk: bytes) -> list[bytes]:
        self._ended = not chunk
        first, newline, others = chunk.partition(b"\n")
        self._unfinished += first
        if len(self._unfinished) - self._unfinished.endswith(b"\r") > INPUT_BYTES:
            raise BadLine(f"line {self._count + 1}: {TOO_LARGE}")
        if not (newline or self._ended):
            return []
        if self._ended and not self._count and b"\r" in self._unfinished.strip():
            raise BadLine(f"line 1: {_ONLY_CR}")
        others, newline, rest = (newline + others).rpartition(b"\n")
        data = b"".join([b"\n", self._unfinished, others, b"\n"])
        self._unfinished = bytearray(rest)
        # Files that were joined have a byte-order mark where each began.
        return data.replace(b"\n" + BOM_UTF8, b"\n").replace(b"\r\n", b"\n").split(b"\n")[1:-1]


@attrs.define(eq=False, repr=False)
class _LineByLine:
    """Keeps the files that later lines name from being read all at once."""

    _read: Callable[[], Awaitable[bytes]]
    _ahead: BytesIO = attrs.Factory(BytesIO)

    async def read(self) -> bytes:
        if line := self._ahead.readline():
            return line
        self._ahead = BytesIO(await self._read())
        return self._ahead.readline()


class Lines(InputReader):
    """One input from each line that is not blank. `read` gives chunks, and then `b""`."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], type: Type, *, text: bool) -> None:
        self._read = _LineByLine(read).read if holds_files(type) else read
        self._splitter = _Splitter(type, text)

    async def receive(self) -> Chunk | None:
        """The chunk is empty if the lines that arrived were blank."""
        while self._splitter.wants_more():
            if chunk := self._splitter.feed(await self._read()):
                return chunk
        return None


@attrs.frozen(eq=False, repr=False)
class LineFile:
    """A file of JSON Lines or, with `text`, of plain lines."""

    _file: BufferedReader
    _type: Type
    _text: bool

    def chunks(self) -> Iterator[Chunk]:
        splitter = _Splitter(self._type, self._text, self._file)
        read = self._file.readline if holds_files(self._type) else self._file.read1
        while splitter.wants_more():
            if chunk := splitter.feed(read(_BLOCK)):
                yield chunk

    def count(self) -> int:
        return count_lines(self._file)


def count_lines(file: BufferedReader) -> int:
    """Read to the end, and count the lines that are not blank."""
    lines = iter(lambda: file.readline(INPUT_BYTES), b"")
    return sum(bool(line.removeprefix(BOM_UTF8).strip()) for line in lines)


@attrs.define(eq=False, repr=False)
class Single(InputReader):
    """One input: as it is for a `!string` or `!file` program, else JSON."""

    _chunk: Chunk | None

    @classmethod
    def of_argument(cls, value: str, type: Type) -> Single:
        return cls._parse("--input", os.fsencode(value), type, _VALUE_HINT)

    @classmethod
    def of_file(cls, path: str, type: Type) -> Single:
        if is_file(type):
            return cls(Chunk([read_file(path, type)], [1]))
        try:
            with open(path, "rb") as file:
                data = file.read(INPUT_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > INPUT_BYTES:
            raise InputError(f"{path}: {TOO_LARGE}")
        data = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        return cls._parse(path, data, type, _FILE_HINT)

    @classmethod
    def _parse(cls, origin: str, data: bytes, type: Type, hint: str) -> Single:
        plain = type is STRING or (is_file(type) and not data.startswith(b'"'))
        try:
            value = Parser(type, opener_for(None), plain=plain, hint=hint).parse(data)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        return cls(Chunk([value], [1]))

    async def receive(self) -> Chunk | None:
        chunk, self._chunk = self._chunk, None
        return chunk
