"""A run's events on standard output: as JSON Lines, or as an answer that is being written."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import msgspec
import trio

from kernel._events import Audience, Event, Output, Retracted, Text, ToolUse

from .._compiler import ir
from .._runtime import bound_for_output

_encoder = msgspec.json.Encoder()


class Printer(Audience):
    """An `Audience`, and a `Receiver` of outputs. A speaker waits until its event is written."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._unwritten: list[bytes] = []
        self._writing = trio.Lock()

    def tell(self, event: Event) -> None:
        kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(event).__name__).lower()
        fields = attrs.asdict(event, recurse=False)
        self._unwritten.append(_encoder.encode({"event": kind, **fields}) + b"\n")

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
                text = value if isinstance(value, str) else _encoder.encode(value).decode()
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
