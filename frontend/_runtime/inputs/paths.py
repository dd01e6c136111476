"""The inputs in a list of files, each in any of the forms."""

from __future__ import annotations

import logging
import os
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import PurePath

import attrs
import msgspec

from kernel._types import Type
from kernel._util import in_own_thread
from kernel.errors import InputError
from kernel.stm import _simulated

from .array import Array
from .cells import is_tabular, takes_lists
from .folders import files_at, is_file, read_file
from .lines import LineFile, takes_text
from .table import Table
from .values import BadLine, Chunk, InputReader, Place

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON_LINES = {".jsonl", ".ndjson"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods", ".numbers", ".parquet"}
_ARCHIVES = {".gz", ".zip", ".bz2", ".xz", ".zst"}
_HEAD = 1 << 16


class Inputs(InputReader):
    """Reads `paths` in turn, a little at a time. With `text`, a text file gives plain lines.

    If the type is `file`, each file is one input, and a folder stands for the files in it.

    A chunk's lines rise from file to file: each file goes on from the last input before it. In a
    JSON array, items are counted in place of lines. `place` turns one back into a file and line.
    """

    def __init__(self, paths: Sequence[str], type: Type, *, text: bool = False) -> None:
        """Raises `InputError` at once for a path that cannot be read."""
        self._type = type
        self._text = text
        self.paths = [*paths]
        for path in paths:
            _require_readable(path)
            if not is_file(type):
                _require_rows(path)
        if is_file(type):
            self.paths = [file for path in paths for file in _files_at(path)]
        self._starts: list[tuple[int, Place]] = []  # for each file, the line before it
        self._chunks = self._read_files() if is_file(type) else self._read()

    async def receive(self) -> Chunk | None:
        if _simulated():
            return next(self._chunks, None)
        return await in_own_thread(next, self._chunks, None, abandon_on_cancel=True)

    def place(self, line: int) -> Place:
        if is_file(self._type) and 0 < line <= len(self.paths):
            return Place(None, self.paths[line - 1])
        if not (index := bisect_left(self._starts, line, key=lambda start: start[0])):
            return Place(line)  # of an earlier run, from its journal
        before, place = self._starts[index - 1]
        return attrs.evolve(place, line=line - before)

    def count(self) -> int | None:
        """How many inputs there are. It is unknown for a pipe, which can be read only once."""
        if is_file(self._type):
            return len(self.paths)
        if all(map(os.path.isfile, self.paths)):
            with suppress(InputError):  # `receive` reports it, after the inputs before it
                return sum(map(self._count, self.paths))
        return None

    def _count(self, path: str) -> int:
        with self._open(path) as form:
            return form.count()

    def _read_files(self) -> Iterator[Chunk]:
        for number, path in enumerate(self.paths, 1):
            yield Chunk([read_file(path, self._type)], [number])

    def _read(self) -> Iterator[Chunk]:
        last = 0
        for path in self.paths:
            with self._open(path) as form:
                before = last
                self._starts.append((before, Place(0, path, is_item=isinstance(form, Array))))
                for chunk in form.chunks():
                    if chunk.values:
                        last = before + chunk.lines[-1]
                        yield Chunk(chunk.values, [before + line for line in chunk.lines])
            if last == before:
                _warn_of_empty(path)

    @contextmanager
    def _open(self, path: str) -> Iterator[LineFile | Array | Table]:
        try:
            with open(path, "rb", buffering=_HEAD) as file:
                assert isinstance(file, BufferedReader)
                yield self._form(file, PurePath(path).suffix.lower())
        except OSError as error:
            raise BadLine(f"cannot read {path}: {error.strerror}") from None
        except InputError as error:
            raise BadLine(f"{path}: {error}") from None

    def _form(self, file: BufferedReader, suffix: str) -> LineFile | Array | Table:
        """The name decides. Where it does not say, the start of the file and the type do."""
        type = self._type
        if suffix in _SEPARATORS:
            return Table(file, type, _SEPARATORS[suffix])
        if suffix in _JSON_LINES:
            return LineFile(file, type, False)
        if suffix != ".json" and self._text and takes_text(type):
            return LineFile(file, type, True)
        head = file.peek().removeprefix(BOM_UTF8).lstrip()
        if head.startswith(b"["):
            first, _, rest = head.partition(b"\n")
            if not (takes_lists(type) and rest.strip() and _is_json(first)):
                return Array(file, type)
        elif suffix != ".json" and head[:1] not in b"{" and is_tabular(type):
            return Table(file, type, ",")
        return LineFile(file, type, False)


def _files_at(path: str) -> list[str]:
    if not (files := [*files_at(path)]):
        _warn_of_empty(path)
    return files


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
        raise InputError(f"{path}: {suffix} files are not read; export it as CSV, in UTF-8")
    if suffix in _ARCHIVES:
        raise InputError(f"{path}: this is compressed; unpack it first")
