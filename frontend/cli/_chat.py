"""A run as a chat on the terminal."""

from __future__ import annotations

from contextlib import suppress

import trio

from kernel._util import open_plain_nursery
from kernel.errors import RunError
from kernel.net import Run

from .._runtime import InputReader, Sink
from ._terminal import say


async def chat(run: Run, reader: InputReader, sink: Sink) -> None:
    """Take turns until the input ends. A prompt appears only once the run is quiet."""

    async def answer() -> None:
        while await run.outlet._wait_for_news():
            await sink.send(await run.outlet.receive_batch())

    async def repeat() -> None:
        while True:
            values = await run.outlet.receive_batch()
            with trio.CancelScope(shield=True):
                await sink.send(values)

    say("Ctrl-D ends the chat.")
    async with open_plain_nursery() as nursery:  # first show the journal's earlier turns
        nursery.start_soon(repeat)
        await run.inlet._send_recorded()
        nursery.cancel_scope.cancel()
    while True:
        await answer()
        say("> ", end="")
        if (chunk := await reader.receive()) is None:
            say("")
            return
        for value in chunk.values:
            with suppress(RunError):
                await run.inlet.send(value)
            await answer()
