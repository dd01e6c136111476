"""The inputs in a list of files, each in any of the forms."""

from __future__ import annotations

import logging
import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import PurePath

import msgspec

from kernel._types import JSON, LOCAL, Decoder, Opener, Type, holds_files
from kernel._util import in_own_thread
from kernel.errors import InputError

from .array import Array
from .cells import is_tabular, takes_lists
from .lines import LineFile, as_utf8, takes_text
from .table import Table
from .values import BadLine, Chunk, InputReader, Piece, Place, Places, in_chunks, is_file, read_file

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON_LINES = {".jsonl", ".ndjson"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods", ".numbers", ".parquet"}
_ARCHIVES = {".gz", ".zip", ".bz2", ".xz", ".zst"}
_CHUNK_BYTES = 1 << 16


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
        self._type = type
        self._text = text
        self._answer = answer
        self._opener = opener
        self.paths = [*paths]
        for path in paths:
            _require_readable(path)
            if not is_file(type):
                _require_rows(path)
        self.place = Places()
        self._pieces = self._read()
        if is_file(type):
            found = [(file, path) for path in paths for file in _files_at(path)]
            self.paths = [file for file, _ in found]
            self._pieces = self._read_files(found)
            self.place.starts.extend(enumerate(Place(None, file) for file in self.paths))

    async def receive(self) -> Chunk | None:
        piece = await in_own_thread(lambda: next(self._pieces, None), abandon_on_cancel=True)
        if isinstance(piece, BadLine):
            raise piece
        return piece

    def count(self) -> int | None:
        """How many inputs there are, with the bad ones. A pipe, read only once, gives None."""
        if is_file(self._type):
            return len(self.paths)
        return sum(map(self._count, self.paths)) if all(map(os.path.isfile, self.paths)) else None

    def _count(self, path: str) -> int:
        count = 0
        try:
            with self._open(path, None) as form:
                for _ in form.units():
                    count += 1
        except BadLine:  # the rest of the file fails as one input
            count += 1
        return count

    def _read_files(self, found: list[tuple[str, str]]) -> Iterator[Piece]:
        """A link may lead anywhere under the path by which it was found."""
        for line, (file, path) in enumerate(found, 1):
            try:
                yield Chunk(
                    [read_file(file, self._type, self._opener.allowing(path), line)], [line]
                )
            except BadLine as bad:
                yield bad

    def _read(self) -> Iterator[Piece]:
        last = 0
        for path in self.paths:
            before = last
            self.place.starts.append((before, Place(0, path)))
            try:
                with self._open(path, path) as form:
                    self.place.starts[-1] = before, Place(0, path, isinstance(form, Array))
                    for piece in self._pieces_of(form, path):
                        if isinstance(piece, BadLine):
                            last = before + piece.line
                            yield BadLine(f"{path}: {piece}", last, ends_file=piece.ends_file)
                        elif piece.values:
                            last = before + piece.lines[-1]
                            yield Chunk(piece.values, [before + line for line in piece.lines])
            except BadLine as bad:
                last += 1
                yield BadLine(str(bad), last, ends_file=True)
            if last == before:
                _warn_of_empty(path)

    def _pieces_of(self, form: LineFile | Array | Table, path: str) -> Iterator[Piece]:
        """A pipe's inputs go singly, as the next may be late. So do files, which may be large."""
        if isinstance(form, LineFile):
            return form.pieces()
        in_bulk = os.path.isfile(path) and not holds_files(self._type)
        return in_chunks(form.inputs(), _CHUNK_BYTES * in_bulk)

    @contextmanager
    def _open(self, path: str, name: str | None) -> Iterator[LineFile | Array | Table]:
        """Without a `name`, there is no warning."""
        suffix = PurePath(path).suffix.lower()
        decoder = Decoder(name, self._opener.encoding, suffix not in {".json", *_JSON_LINES})
        try:
            with open(path, "rb") as file:
                yield self._form(as_utf8(file, decoder), path, suffix)
        except OSError as error:
            raise BadLine(f"cannot read {path}: {error.strerror}") from None
        except InputError as error:
            raise BadLine(f"{path}: {error}") from None

    def _form(self, file: BufferedReader, path: str, suffix: str) -> LineFile | Array | Table:
        """The name decides. Where it does not say, the start of the file and the type do."""
        type, opener = JSON if self._answer else self._type, self._opener.beside(path)
        if suffix in _SEPARATORS:
            return Table(file, path, self._type, opener, _SEPARATORS[suffix], self._answer)
        if suffix in _JSON_LINES:
            return LineFile(file, type, opener)
        if suffix != ".json" and self._text and takes_text(type):
            return LineFile(file, type, opener, True)
        head = file.peek().removeprefix(BOM_UTF8).lstrip()
        if head.startswith(b"["):
            first, _, rest = head.partition(b"\n")
            if not (takes_lists(self._type) and rest.strip() and _is_json(first)):
                return Array(file, type, opener)
        elif suffix != ".json" and head[:1] not in b"{" and is_tabular(self._type):
            return Table(file, path, self._type, opener, ",", self._answer)
        return LineFile(file, type, opener)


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


def _require_readable(path: str) -> None:
    try:
        os.stat(path)
        if os.path.isfile(path):  # to open a named pipe would take its writer's one connection
            open(path, "rb").close()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _require_rows(path: str) -> None:
    suffix = PurePath(path).suffix.lower()
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, which only a !file program takes: name its files")
    if suffix in _SPREADSHEETS:
        raise InputError(f"{path}: {suffix} files are not read; export it as CSV")
    if suffix in _ARCHIVES:
        raise InputError(f"{path}: this is compressed; unpack it first")
