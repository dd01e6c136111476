"""The readers of inputs: from a stream of lines, a single value, or a list of files."""

from __future__ import annotations

import logging
import os
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedReader, BytesIO, RawIOBase
from pathlib import PurePath
from typing import Any, Literal, Protocol

import attrs
import msgspec

from kernel import _types as types
from kernel._types import JSON, LOCAL, STRING, Decoder, Opener, Type, holds_files
from kernel._util import in_own_thread
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from . import parsing
from .cells import is_tabular, takes_lists, takes_text
from .parsing import BadLine, Chunk, Item, Piece, Splitter, in_chunks
from .table import table_items

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON_LINES = {".jsonl", ".ndjson"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods", ".numbers", ".parquet"}
_ARCHIVES = {".gz", ".zip", ".bz2", ".xz", ".zst"}
_FILE_HINT = "the file is one JSON value, and JSON Lines go to standard input or --inputs"
_BLOCK, _CHUNK_BYTES = 1 << 18, 1 << 16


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
        self._read, self._singly, self._ahead = read, singly or holds_files(type), BytesIO()
        self._decoder = Decoder("standard input", opener.encoding, text and takes_text(type))
        self._splitter = Splitter(type, text, opener)
        self._pieces: Iterator[Piece] = iter(())
        self._has_ended = False

    async def receive(self) -> Chunk | None:
        """The chunk is empty if the lines that arrived were blank."""
        while (piece := next(self._pieces, None)) is None and not self._has_ended:
            data = await (self._read_line() if self._singly else self._read())
            self._has_ended = not data
            self._pieces = self._splitter.feed(self._decoder.feed(data, not data), not data)
        if isinstance(piece, BadLine):
            raise piece
        return piece

    async def _read_line(self) -> bytes:
        if not (line := self._ahead.readline()):
            self._ahead = BytesIO(await self._read())
        return line or self._ahead.readline()


def count_stdin(encoding: str | None) -> int | None:
    """How many inputs are still to come, if standard input is a file."""
    if not os.path.isfile(0):
        return None
    with suppress(OSError), open(0, "rb", closefd=False) as file:  # reading it reports errors
        start, text = file.tell(), _as_utf8(file, Decoder(None, encoding, False))
        count = _count(Splitter(STRING, True, LOCAL).read(text.read1))
        os.lseek(0, start, os.SEEK_SET)
        return count
    return None


def _count(items: Iterable[Item | Piece]) -> int:
    count = 0
    try:
        for item in items:
            count += len(item.values) if isinstance(item, Chunk) else 1
    except InputError:  # the rest of the file fails as one input
        count += 1
    return count


@attrs.define(eq=False, repr=False)
class Single(InputReader):
    """One input: as it is for a `!string` or `!file` program, else JSON."""

    _chunk: Chunk | None

    @classmethod
    def of_argument(cls, value: str, type: Type, opener: Opener = LOCAL) -> Single:
        if _is_file(type):  # the user has typed the path itself
            opener = opener.allowing(os.sep)
        try:
            return cls._parse("--input", value.encode(), type, opener, parsing.VALUE_HINT)
        except UnicodeEncodeError:
            raise InputError("--input: this is not UTF-8") from None

    @classmethod
    def of_file(cls, path: str, type: Type, opener: Opener = LOCAL) -> Single:
        if _is_file(type):
            return cls(Chunk([_read_file(path, type, opener.allowing(path))], [1]))
        try:
            with open(path, "rb") as file:
                decoder = Decoder(path, opener.encoding, type is STRING)
                data = _as_utf8(file, decoder).read(INPUT_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > INPUT_BYTES:
            raise InputError(f"{path}: {parsing.TOO_LARGE}")
        data = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        return cls._parse(
            path, data, type, opener.beside(path), f"{_FILE_HINT}; {parsing.VALUE_HINT}"
        )

    @classmethod
    def _parse(cls, origin: str, data: bytes, type: Type, opener: Opener, hint: str) -> Single:
        plain = type is STRING or (_is_file(type) and not data.startswith(b'"'))
        return cls(
            Chunk([parsing.Parser(type, opener, plain=plain, hint=hint).parse(data, origin)], [1])
        )

    async def receive(self) -> Chunk | None:
        chunk, self._chunk = self._chunk, None
        return chunk


class Inputs(InputReader):
    """Reads `paths` in turn, a little at a time. With `text`, a text file gives plain lines.

    If the type is `file`, each file is one input, and a folder stands for the files in it.

    A chunk's lines rise from file to file: each file goes on from the last input before it. In a
    JSON array, items are counted in place of lines. `place` turns one back into a file and line.

    With `answer`, the type is a case: a record of `input` and that field. A table's columns are
    arranged so. JSON is given as it is, for the caller to arrange and check.
    """

    def __init__(
        self,
        paths: Sequence[str],
        type: Type,
        *,
        text: bool = False,
        opener: Opener = LOCAL,
        answer: str | None = None,
    ) -> None:
        """Raises `InputError` at once for a path that cannot be read."""
        self._type, self._text, self._opener, self._answer = type, text, opener, answer
        for path in paths:
            _require_readable(path, type)
        # Each file, with the path by which it was found: a link may lead anywhere under that.
        self._files = [(file, path) for path in paths for file in _files_at(path)]
        self.paths = [file for file, _ in self._files]
        self.place = Places()
        self._pieces = self._read_files() if _is_file(type) else self._read_rows()

    async def receive(self) -> Chunk | None:
        piece = await in_own_thread(lambda: next(self._pieces, None), abandon_on_cancel=True)
        if isinstance(piece, BadLine):
            raise piece
        return piece

    def count(self) -> int | None:
        """How many inputs there are, with the bad ones. A pipe, read only once, gives None."""
        if _is_file(self._type):
            return len(self.paths)
        if not all(map(os.path.isfile, self.paths)):
            return None
        return sum(_count(self._items(path, is_counting=True)) for path in self.paths)

    def _read_files(self) -> Iterator[Piece]:
        self.place.starts.extend(enumerate(Place(None, file) for file in self.paths))
        return in_chunks(
            Item(line, 1, partial(_read_file, file, self._type, self._opener.allowing(path)))
            for line, (file, path) in enumerate(self._files, 1)
        )

    def _read_rows(self) -> Iterator[Piece]:
        last = 0
        for path in self.paths:
            before = last
            self.place.starts.append((before, Place(0, path)))
            # A pipe's inputs go singly, as the next may be late. So do files, which may be large.
            in_bulk = os.path.isfile(path) and not holds_files(self._type)
            for piece in in_chunks(self._items(path), _CHUNK_BYTES * in_bulk):
                if isinstance(piece, BadLine):
                    last = before + piece.line
                    yield BadLine(f"{path}: {piece}", last, ends_file=piece.ends_file)
                elif piece.values:
                    last = before + piece.lines[-1]
                    yield Chunk(piece.values, [before + line for line in piece.lines])
            if last == before:
                _warn_of_empty(path)

    def _items(self, path: str, *, is_counting: bool = False) -> Iterator[Item | Piece]:
        suffix, name = PurePath(path).suffix.lower(), None if is_counting else path  # for warnings
        type, opener = JSON if self._answer else self._type, self._opener.beside(path)
        try:
            with open(path, "rb") as raw:
                decoder = Decoder(name, opener.encoding, suffix not in {".json", *_JSON_LINES})
                form = self._form(file := _as_utf8(raw, decoder), suffix)
                if form == "table":
                    usual = _SEPARATORS.get(suffix, ",")
                    yield from table_items(file, name, self._type, opener, usual, self._answer)
                elif form == "array":
                    if not is_counting:
                        self.place.starts[-1] = self.place.starts[-1][0], Place(0, path, True)
                    yield from parsing.Array(file, type, opener).items()
                else:
                    plain = Splitter(STRING, True, opener)  # it reads no file that a line names
                    lines = plain if is_counting else Splitter(type, form == "text", opener)
                    yield from lines.read(file.readline if holds_files(type) else file.read1)
        except OSError as error:
            raise InputError(f"it cannot be read: {error.strerror}") from None

    def _form(self, file: BufferedReader, suffix: str) -> Literal["table", "array", "json", "text"]:
        """The name decides. Where it does not say, the start of the file and the type do."""
        if suffix in _SEPARATORS or suffix in _JSON_LINES:
            return "table" if suffix in _SEPARATORS else "json"
        if suffix != ".json" and self._text and takes_text(self._type):
            return "text"
        head = file.peek().removeprefix(BOM_UTF8).lstrip()
        if head.startswith(b"["):
            first, _, rest = head.partition(b"\n")
            is_a_line = takes_lists(self._type) and rest.strip() and _is_json(first)
            return "json" if is_a_line else "array"
        is_table = suffix != ".json" and head[:1] not in b"{" and is_tabular(self._type)
        return "table" if is_table else "json"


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


def _as_utf8(file: BufferedReader, decoder: Decoder) -> BufferedReader:
    return BufferedReader(_Decoded(file, decoder), _BLOCK)


def _is_file(type: Type) -> bool:
    return types.shapes(type) == (types.FILE,)


def _read_file(path: str, type: Type, opener: Opener) -> Any:
    try:
        return types.checker(type)(opener.read([path]))
    except (types.BadFile, types.Misfit) as why:
        raise InputError(f"{path}: {why}") from None


def _files_at(path: str) -> list[str]:
    if not (files := [*_walk(path)]):
        _warn_of_empty(path)
    return files


def _walk(path: str) -> Iterator[str]:
    """The path, or the files in a folder and below it, in name order, without hidden ones."""
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError:  # a file; or a folder that cannot be listed, which reading refuses
        yield path
        return
    for entry in entries:
        if not entry.name.startswith("."):
            # A link to a folder may lead back here, so it is not followed. Reading refuses it.
            yield from [entry.path] if entry.is_symlink() else _walk(entry.path)


def _warn_of_empty(path: str) -> None:
    logging.getLogger("plumb").warning("%s holds no inputs", path)


def _is_json(data: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        msgspec.json.decode(data)
        return True
    return False


def _require_readable(path: str, type: Type) -> None:
    try:
        os.stat(path)
        if os.path.isfile(path):  # to open a named pipe would take its writer's one connection
            open(path, "rb").close()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if _is_file(type):
        return
    suffix = PurePath(path).suffix.lower()
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, which only a !file program takes: name its files")
    if suffix in _SPREADSHEETS:
        raise InputError(f"{path}: {suffix} files are not read; export it as CSV")
    if suffix in _ARCHIVES:
        raise InputError(f"{path}: this is compressed; unpack it first")
