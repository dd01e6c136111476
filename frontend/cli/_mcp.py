"""`plumb mcp`."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, Self, TextIO, Unpack

import attrs
import click
import trio

from kernel.errors import RunError, SettingsError

from .._runtime.assembly import door_for
from .._runtime.program import load
from .._runtime.settings import Options
from . import _run
from ._signals import interruptible
from ._stdio import OutputClosed, Stdout
from ._terminal import say

_FLAGS = "provider model endpoint script max_calls max_tokens max_cost prices max_in_flight"


@click.command("mcp", params=[flag for flag in _run.command.params if flag.name in _FLAGS.split()])
@click.argument("paths", metavar="PROGRAM...", nargs=-1)
def command(paths: tuple[str, ...], **options: Unpack[Options]) -> None:
    """Serve programs as MCP tools over stdio, with a tool that checks source.

    Each call is a fresh run, with a budget of its own.
    """
    if find_spec("mcp") is None:
        raise SettingsError("this command needs the extra `mcp`: pip install 'plumb-kernel[mcp]'")
    wire: Any = _Wire.claim()  # before the user's modules are imported
    programs = [*map(load, paths)]
    for warning in (warning for program in programs for warning in program.warnings):
        say(warning.render(), end="\n\n")

    from mcp import stdio_server

    from .._servers.mcp.server import make_server

    server = make_server(programs, options)

    async def serve() -> None:
        async with door_for(options):  # refuses a bad script now, not at each call
            pass
        with interruptible():
            try:
                async with stdio_server(wire, wire) as (read, write):
                    await server.run(read, write, server.create_initialization_options())
            except* (OutputClosed, RunError) as group:
                raise group.exceptions[0] from None

    if wire.lines.isatty():
        say("Waiting for an MCP client on standard input. Ctrl-D ends this.")
    trio.run(serve)


@attrs.frozen(eq=False, repr=False)
class _Wire:
    """Both of the files that `stdio_server` takes.

    Its own cannot be interrupted as they read, and give standard output back while an abandoned
    Python stage may still print.
    """

    lines: TextIO
    stdout: Stdout

    @classmethod
    def claim(cls) -> Self:
        """Whatever else reads standard input finds it empty."""
        try:
            lines = os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace")
        except OSError:
            raise SettingsError("standard input must be open") from None
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        return cls(lines, Stdout.claim())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if line := await trio.to_thread.run_sync(self.lines.readline, abandon_on_cancel=True):
            return line
        self.lines.close()
        raise StopAsyncIteration

    async def write(self, text: str) -> None:
        await self.stdout.write(text.encode())

    async def flush(self) -> None:
        """Nothing is held back."""
