"""Other forms of output than a line for each value: a table, events, and an answer being typed."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import chain, count
from tempfile import SpooledTemporaryFile
from typing import Any, TypeAlias

import attrs
import msgspec
import trio

from kernel._events import Audience, Event, Output, Retracted, Text, ToolUse

from .._compiler import ir
from .._runtime import bound_for_output
from ._process import Stdout

_Keys: TypeAlias = tuple[str, ...]

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")  # full-width signs count too
_BLOCK = 1 << 20


class Table:
    """A `Receiver` that makes a row of each value.

    It is written however its `with` block ends, and only then: any row may add a column.
    """

    def __init__(self, stdout: Stdout, *, of_records: bool = False) -> None:
        self._stdout, self._of_records = stdout, of_records
        self._ranks: dict[_Keys, int] = {}  # of each field, in order of appearance
        self._is_filled: dict[_Keys, bool] = {}  # by column
        self._is_ascii = True

    def __enter__(self) -> Table:
        self._spool = SpooledTemporaryFile(16 * _BLOCK)
        return self

    def __exit__(self, *_: object) -> None:
        with self._spool:
            if columns := self._columns():
                self._write(columns)

    async def send(self, values: list[Any]) -> None:
        self.add(values)

    def add(self, values: Iterable[Any]) -> None:
        for value in map(msgspec.to_builtins, values):
            if self._of_records:  # the same columns whether or not an input fails
                value["outputs"] = dict(enumerate(value["outputs"] or [None]))
                value["error"] = value["error"] or {"reason": None, "message": None}
            cells = [*self._cells(value, ())]
            for keys, text in cells:
                self._is_filled[keys] = bool(text) or self._is_filled.get(keys, False)
            self._spool.write(line := msgspec.json.encode(cells) + b"\n")
            self._is_ascii &= line.isascii()

    def _cells(self, value: Any, keys: _Keys) -> Iterator[tuple[_Keys, str]]:
        self._ranks.setdefault(keys, len(self._ranks))
        if isinstance(value, dict) and value:
            for key, part in value.items():
                yield from self._cells(part, (*keys, str(key)))
        elif isinstance(value, str):
            yield keys, _as_text(value)
        else:
            yield keys, "" if value is None else msgspec.json.encode(value).decode()

    def _columns(self) -> list[_Keys]:
        """A record's fields stand together, and its null needs no column beside them."""
        records = {keys[:-1] for keys in self._ranks if keys}
        kept = (keys for keys, filled in self._is_filled.items() if filled or keys not in records)
        return sorted(kept, key=lambda keys: [self._ranks[keys[:n]] for n in range(len(keys) + 1)])

    def _write(self, columns: list[_Keys]) -> None:
        text, for_terminal = io.StringIO(), os.isatty(self._stdout.descriptor)
        if not (for_terminal or self._is_ascii):
            text.write("\ufeff")  # or Excel would not read it as UTF-8
        writer = csv.writer(text, lineterminator="\n" if for_terminal else "\r\n")
        writer.writerow(_names(columns))
        self._spool.seek(0)
        for line in self._spool:
            cells = dict(msgspec.json.decode(line, type=list[tuple[_Keys, str]]))
            writer.writerow(cells.get(keys, "") for keys in columns)
            if text.tell() >= _BLOCK:
                self._stdout.write_blocking(text.getvalue().encode())
                text.truncate(text.seek(0))
        self._stdout.write_blocking(text.getvalue().encode())


def _names(columns: list[_Keys]) -> list[str]:
    """Names may clash, as those of `{"a.b": 1}` and `{"a": {"b": 1}}` do."""
    names: dict[str, None] = {}
    for keys in columns:
        name = _as_text(".".join(keys) if keys else "value")
        forms = chain([name], (f"{name} ({number})" for number in count(2)))
        names[next(form for form in forms if form not in names)] = None
    return [*names]


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


class Printer(Audience):
    """An `Audience`, and a `Receiver` of outputs. A speaker waits until its event is written."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._unwritten: list[bytes] = []
        self._writing = trio.Lock()

    def tell(self, event: Event) -> None:
        kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(event).__name__).lower()
        fields = attrs.asdict(event, recurse=False)
        self._unwritten.append(msgspec.json.encode({"event": kind, **fields}) + b"\n")

    async def wait_for_room(self) -> None:
        with trio.CancelScope(shield=True):  # nothing else holds these
            async with self._writing:
                if self._unwritten:
                    data, self._unwritten = b"".join(self._unwritten), []
                    await self._write(data)

    async def send(self, values: list[Any]) -> None:
        for value in values:
            self.tell(Output(value))
        await self.wait_for_room()


class Typist(Printer):
    """Shows the text of an agent whose reply is the program's output, as it is written.

    It follows one agent at a time. An output that it has not shown is printed whole.
    """

    def __init__(self, write: Callable[[bytes], Awaitable[None]], graph: ir.Graph) -> None:
        super().__init__(write)
        self._paths = {path for path, is_whole in bound_for_output(graph) if is_whole}
        self.is_on = True  # not while a journal's earlier turns go by, many at once
        self._speaker: str | None = None
        self._shown: list[str] = []

    def hears(self, agent: str, path: str) -> bool:
        return path in self._paths

    def tell(self, event: Event) -> None:
        match event:
            case Text() if not self.is_on:
                pass
            case Text(path=path) if self._speaker in (None, path):
                self._speaker = path
                self._shown.append(event.text)
                self._unwritten.append(event.text.encode())
            case Retracted(path=path) if path == self._speaker:
                self._end_line(" [withdrawn]")
            case ToolUse(path=path) if path == self._speaker:
                self._end_line()
            case Output(value=value):
                text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
                is_shown = (
                    self._speaker is not None and "".join(self._shown).strip() == text.strip()
                )
                self._end_line()
                if not is_shown:
                    self._unwritten.append(f"{text}\n".encode())

    def _end_line(self, note: str = "") -> None:
        if self._speaker is not None:
            self._unwritten.append(f"{note}\n".encode())
        self._speaker, self._shown = None, []
