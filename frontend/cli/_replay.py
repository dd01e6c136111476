"""`plumb replay`."""

from __future__ import annotations

import click
import trio

from .._runtime import Single, Sink, open_recording, pump
from ._signals import interruptible
from ._stdio import Stdout


@click.command("replay")
@click.argument("journal")
@click.option("--text", is_flag=True, help="Write strings as plain text.")
def command(journal: str, text: bool) -> None:
    """Print a journal's outputs again, with no model, tool or network."""

    async def replay() -> None:
        with interruptible():
            async with open_recording(journal) as recording, recording.open() as run:
                await pump(run, Single(None), Sink(Stdout().write, text))

    trio.run(replay)
