"""Moves values from a reader, through a run, to a sink that writes them as lines."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import attrs
import msgspec
import trio

from kernel._util import open_plain_nursery
from kernel.errors import InputError, RunError, Stuck, Suspended
from kernel.net import BadInput, Batch, controls_of

from .batches import Record
from .inputs import BadLine, Chunk, InputReader, Place
from .running import Running

_encoder = msgspec.json.Encoder()


class Receiver(Protocol):
    async def send(self, values: list[Any]) -> None: ...


@attrs.frozen(eq=False, repr=False)
class Sink:
    _write: Callable[[bytes], Awaitable[None]]  # shields its waits, as nothing else has the values
    _text: bool

    async def send(self, values: list[Any]) -> None:
        if values:
            lines = b"".join(map(_as_text, values)) if self._text else _encoder.encode_lines(values)
            await self._write(lines)


@attrs.frozen(eq=False, repr=False)
class RecordLines:
    """Gives each record the line, and the file, where its input was read."""

    _sink: Receiver
    _place: Callable[[int], Place]

    async def send(self, values: list[Any]) -> None:
        await self._sink.send([record_as_json(each, self._place(each.line)) for each in values])


def record_as_json(record: Record, place: Place) -> dict[str, Any]:
    fields = attrs.asdict(record, recurse=False) | {"line": place.line or record.line}
    fields["error"] = record.error and attrs.asdict(record.error)  # in the order of its fields
    if place.path is None:
        return fields
    return {"file": place.path.encode(errors="replace").decode(), **fields}


def _as_text(value: Any) -> bytes:
    return (value.encode() if isinstance(value, str) else _encoder.encode(value)) + b"\n"


async def pump(
    run: Running,
    reader: InputReader,
    sink: Receiver,
    first: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Return at the run's end, or raise what ended it. Either way, every output is written.

    `first` has the run to itself before the pump starts, as a chat does.
    """
    bad_input: InputError | None = None
    (run.inlet if isinstance(run, Batch) else controls_of(run)).name_lines(reader.place)

    async def receive() -> Chunk | None:
        try:
            return await reader.receive()
        except BadLine as bad:
            if not isinstance(run, Batch):
                raise
            return Chunk([BadInput(str(bad), bad.ends_file)], [bad.line])

    async def feed() -> None:
        nonlocal bad_input
        try:
            with suppress(RunError):  # the outlet raises it too, after the outputs
                while chunk := await receive():
                    await run.inlet.send_batch(chunk.values, chunk.lines)
        except InputError as error:
            bad_input = error
        await run.inlet.aclose()

    try:
        if first is not None:
            await first()
        async with open_plain_nursery() as nursery:
            nursery.start_soon(feed)
            with suppress(trio.EndOfChannel):
                while True:
                    await sink.send(await run.outlet.receive_batch())
    except RunError as error:
        # The bad line is what ends the run: a batch outlives its failures, and the lines after
        # the bad one might have freed stuck values.
        is_outlived = isinstance(run, Batch) and not isinstance(error, Suspended)
        if bad_input is None and is_outlived and isinstance(run, Batch) and run.bad_inputs:
            raise BadLine(str(error)) from None
        if bad_input is None or not (is_outlived or isinstance(error, Stuck)):
            raise
        logging.getLogger("plumb").error("%s", error)
    finally:
        await sink.send(await run.outlet.drain())
    if bad_input is not None:
        raise bad_input
