"""Inputs on lines of their own, and a single input."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterator
from io import BufferedReader, BytesIO, RawIOBase
from typing import Any

import attrs

from kernel._types import (
    FILE,
    JSON,
    LOCAL,
    STRING,
    Decoder,
    Opener,
    Text,
    Type,
    holds_files,
    shapes,
)
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .values import TOO_LARGE, BadLine, Chunk, InputReader, Parser, Piece, is_file, read_file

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

    def __init__(self, type: Type, text: bool, opener: Opener) -> None:
        hint = _VALUE_HINT if text else _LINE_HINT
        self._parser = Parser(type, opener, plain=text and takes_text(type), hint=hint)
        self._unfinished = bytearray()
        self._count = 0
        self._is_skipping = False  # the rest of a line that is too long

    def feed(self, data: bytes, is_last: bool) -> Iterator[Piece]:
        """Gives a chunk if the bytes end any line, even a blank one."""
        first, newline, others = data.partition(b"\n")
        if self._is_skipping:
            if newline:
                self._is_skipping = False
                yield from self.feed(others, is_last)
            return
        self._unfinished += first
        if len(self._unfinished) - self._unfinished.endswith(b"\r") > INPUT_BYTES:
            self._unfinished, self._is_skipping = bytearray(), True
            self._count += 1
            yield BadLine(f"line {self._count}: {TOO_LARGE}", self._count)
            yield from self.feed(newline + others, is_last)
        elif newline:
            others, _, rest = (newline + others).rpartition(b"\n")
            whole, self._unfinished = self._unfinished + others, bytearray()
            yield from self._parse(whole)
            yield from self.feed(rest, is_last)
        elif is_last and not self._count and b"\r" in self._unfinished.strip():
            yield BadLine(f"line 1: {_ONLY_CR}", 1, ends_file=True)
        elif is_last and self._unfinished:
            yield from self._parse(self._unfinished)

    def _parse(self, whole: bytearray) -> Iterator[Piece]:
        # Files that were joined have a byte-order mark where each began.
        data = b"".join([b"\n", whole, b"\n"]).replace(b"\n" + BOM_UTF8, b"\n")
        lines, first = data.replace(b"\r\n", b"\n").split(b"\n")[1:-1], self._count + 1
        self._count += len(lines)
        if (clean := self._parser.parse_all(lines)) is not None:
            yield Chunk(clean, range(first, self._count + 1))
            return
        values, numbers = [], []
        for number, line in enumerate(lines, first):
            if line and not line.isspace():
                try:
                    values.append(self._parser.parse(line))
                    numbers.append(number)
                except InputError as error:
                    yield Chunk(values, numbers)
                    yield BadLine(f"line {number}: {error}", number)
                    values, numbers = [], []
        yield Chunk(values, numbers)


@attrs.define(eq=False, repr=False)
class _LineByLine:
    _read: Callable[[], Awaitable[bytes]]
    _ahead: BytesIO = attrs.Factory(BytesIO)

    async def read(self) -> bytes:
        if line := self._ahead.readline():
            return line
        self._ahead = BytesIO(await self._read())
        return self._ahead.readline()


class Lines(InputReader):
    """One input from each line that is not blank. `read` gives chunks, and then `b""`.

    `singly` takes a line at a time, so that the sizes of chunks cannot affect a simulation. So does
    a type with files, or those that later lines name would be read all at once.
    """

    def __init__(
        self,
        read: Callable[[], Awaitable[bytes]],
        type: Type,
        *,
        text: bool,
        opener: Opener = LOCAL,
        singly: bool = False,
    ) -> None:
        self._read = _LineByLine(read).read if singly or holds_files(type) else read
        self._decoder = Decoder("standard input", opener.encoding, text and takes_text(type))
        self._splitter = _Splitter(type, text, opener)
        self._pieces: Iterator[Piece] = iter(())
        self._has_ended = False

    async def receive(self) -> Chunk | None:
        """The chunk is empty if the lines that arrived were blank."""
        while (piece := next(self._pieces, None)) is None and not self._has_ended:
            self._has_ended = not (data := await self._read())
            data = self._decoder.feed(data, self._has_ended)
            self._pieces = self._splitter.feed(data, self._has_ended)
        if isinstance(piece, BadLine):
            raise piece
        return piece


@attrs.frozen(eq=False, repr=False)
class LineFile:
    """A file of JSON Lines or, with `text`, of plain lines."""

    _file: BufferedReader
    _type: Type
    _opener: Opener
    _text: bool = False

    def pieces(self) -> Iterator[Piece]:
        splitter = _Splitter(self._type, self._text, self._opener)
        read = self._file.readline if holds_files(self._type) else self._file.read1
        while data := read(_BLOCK):
            yield from splitter.feed(data, False)
        yield from splitter.feed(b"", True)

    def units(self) -> Iterator[object]:
        return _filled_lines(self._file)


def _filled_lines(file: BufferedReader) -> Iterator[bytes]:
    lines = iter(lambda: file.readline(INPUT_BYTES), b"")
    return (line for line in lines if line.removeprefix(BOM_UTF8).strip())


class _Decoded(RawIOBase):
    def __init__(self, file: BufferedReader, decoder: Decoder) -> None:
        self._file, self._decoder = file, decoder
        self._ready, self._has_ended = BytesIO(), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)) and not self._has_ended:
            self._has_ended = not (data := self._file.read1(_BLOCK))
            self._ready = BytesIO(self._decoder.feed(data, self._has_ended))
        return count


def as_utf8(file: BufferedReader, decoder: Decoder) -> BufferedReader:
    return BufferedReader(_Decoded(file, decoder), _BLOCK)


def count_lines(file: BufferedReader, encoding: str | None) -> int:
    """Read to the end, and count the lines that are not blank."""
    return sum(1 for _ in _filled_lines(as_utf8(file, Decoder(None, encoding, False))))


@attrs.define(eq=False, repr=False)
class Single(InputReader):
    """One input: as it is for a `!string` or `!file` program, else JSON."""

    _chunk: Chunk | None

    @classmethod
    def of_argument(cls, value: str, type: Type, opener: Opener = LOCAL) -> Single:
        if is_file(type):  # the user has typed the path itself
            opener = opener.allowing(os.sep)
        try:
            return cls._parse("--input", value.encode(), type, opener, _VALUE_HINT)
        except UnicodeEncodeError:
            raise InputError("--input: this is not UTF-8") from None

    @classmethod
    def of_file(cls, path: str, type: Type, opener: Opener = LOCAL) -> Single:
        if is_file(type):
            return cls(Chunk([read_file(path, type, opener.allowing(path))], [1]))
        try:
            with open(path, "rb") as file:
                decoder = Decoder(path, opener.encoding, type is STRING)
                data = as_utf8(file, decoder).read(INPUT_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > INPUT_BYTES:
            raise InputError(f"{path}: {TOO_LARGE}")
        data = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        return cls._parse(path, data, type, opener.beside(path), _FILE_HINT)

    @classmethod
    def _parse(cls, origin: str, data: bytes, type: Type, opener: Opener, hint: str) -> Single:
        plain = type is STRING or (is_file(type) and not data.startswith(b'"'))
        try:
            value = Parser(type, opener, plain=plain, hint=hint).parse(data)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        return cls(Chunk([value], [1]))

    async def receive(self) -> Chunk | None:
        chunk, self._chunk = self._chunk, None
        return chunk
