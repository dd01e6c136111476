"""Moving values from a source, through a run, to a sink."""

from __future__ import annotations

from contextlib import suppress

import trio

from kernel._util.nursery import open_plain_nursery
from kernel.errors import InputError, RunError, Stuck
from kernel.net import Run

from .._runtime.assembly import Running
from ._input import Source
from ._output import Sink
from ._report import report
from ._terminal import say


async def pump(run: Running, source: Source, sink: Sink, *, chat: bool = False) -> None:
    """Return at the run's end, or raise what ended it. Either way, every output is written."""
    bad_input: InputError | None = None

    async def feed() -> None:
        nonlocal bad_input
        try:
            with suppress(RunError):  # the outlet raises it too, after the outputs
                while batch := await source.receive():
                    if isinstance(run, Run):
                        await run.inlet.send_batch(batch.values)
                    else:
                        await run.inlet.send_batch(batch.values, batch.lines)
        except InputError as error:
            bad_input = error
        await run.inlet.aclose()

    try:
        if chat and isinstance(run, Run):
            await _converse(run, source, sink)
        async with open_plain_nursery() as nursery:
            nursery.start_soon(feed)
            with suppress(trio.EndOfChannel):
                while True:
                    await sink.send(await run.outlet.receive_batch())
    except Stuck as stuck:
        if bad_input is None:
            raise
        report(stuck)  # the lines that were never read might have freed these values
    finally:
        await sink.send(await run.outlet.drain())
    if bad_input is not None:
        raise bad_input


async def _converse(run: Run, source: Source, sink: Sink) -> None:
    """Take turns until the source ends: prompt only when all that was said has been answered."""

    async def answer() -> None:
        while await run.outlet._wait_for_news():
            await sink.send(await run.outlet.receive_batch())

    async def repeat() -> None:
        while True:
            values = await run.outlet.receive_batch()
            with trio.CancelScope(shield=True):
                await sink.send(values)

    say("Ctrl-D ends the chat.")
    async with open_plain_nursery() as nursery:  # what a journal holds is not typed again
        nursery.start_soon(repeat)
        await run.inlet._send_recorded()
        nursery.cancel_scope.cancel()
    while True:
        await answer()
        say("> ", end="")
        if (batch := await source.receive()) is None:
            say("")
            return
        for value in batch.values:
            with suppress(RunError):
                await run.inlet.send(value)
            await answer()
