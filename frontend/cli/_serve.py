"""The commands that run programs for others: a Temporal worker, and an MCP server."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, Self, Unpack

import click
import trio

from kernel._util import in_own_thread
from kernel.errors import RunError, SettingsError

from .._compiler import Files
from .._loops import Library
from .._runtime import Compiled, Options, RunSettings, TemporalTarget, open_doors
from ._options import COUNT, choice_options, flag, loop_option, model_options, temporal_options
from ._process import OutputClosed, Stdout, interruptible, say, say_warnings


@click.command()
@flag("--temporal ADDRESS", "The server, as HOST:PORT.", required=True)
@temporal_options
@flag("--slots N", "Inputs at once. Default: 8.", COUNT, default=8)
@flag("--max-in-flight N", "Requests at once, to one endpoint. Default: 16.", COUNT, default=16)
@flag(
    "--allow-endpoint URL...",
    "A model server that jobs may use. As the submitter's --endpoint, it gets this worker's key. "
    "As an agent's `endpoint`, it gets only what `api_key_env` names.",
)
@flag("--allow-python MODULE:FUNCTION...", "A function for Python stages.")
@flag("--allow-mcp COMMAND...", "An MCP server's command line, or URL.")
@flag("--allow-env NAME...", "A variable that a job may name, for a key.")
@loop_option
def worker(
    temporal: str,
    namespace: str | None,
    task_queue: str | None,
    slots: int,
    max_in_flight: int,
    allow_endpoint: tuple[str, ...],
    allow_python: tuple[str, ...],
    allow_mcp: tuple[str, ...],
    allow_env: tuple[str, ...],
    loop: Library | None,
) -> None:
    """Run the inputs that `plumb run --each --temporal` submits.

    Each --allow flag can be given many times.
    """
    from .._servers.temporal import Permits, serve

    target = TemporalTarget(temporal, namespace, task_queue)
    permits = Permits.of(allow_python, allow_mcp, allow_endpoint, allow_env, loop or "asyncio")

    async def run() -> None:
        with interruptible():
            await serve(target, permits, slots, max_in_flight, lambda: say("Waiting for inputs."))

    trio.run(run)


@click.command()
@click.argument("paths", metavar="PROGRAM...", nargs=-1)
@model_options
@choice_options
def mcp(paths: tuple[str, ...], files: Files, **options: Unpack[Options]) -> None:
    """Serve programs as MCP tools over stdio, with a tool that checks source.

    Each call is a fresh run, with a budget of its own.
    """
    if find_spec("mcp") is None:
        raise SettingsError("this command needs the extra `mcp`: pip install 'plumb-kernel[mcp]'")
    stdio: Any = _Stdio()  # before the user's modules are imported
    programs = [Compiled.load(path, Files(choices=files.choices)) for path in paths]
    say_warnings(warning for program in programs for warning in program.warnings)

    from mcp import stdio_server

    from .._servers.mcp import make_server

    settings = RunSettings.of(options)
    server = make_server(programs, settings)

    async def serve() -> None:
        async with open_doors(settings):  # refuses a bad script now, not at each call
            pass
        with interruptible():
            try:
                async with stdio_server(stdio, stdio) as (read, write):
                    await server.run(read, write, server.create_initialization_options())
            except* (OutputClosed, RunError) as group:
                raise group.exceptions[0] from None

    if stdio.lines.isatty():
        say("Waiting for an MCP client on standard input. Ctrl-D ends this.")
    trio.run(serve)


class _Stdio:
    """Standard input and output, as the two files that `stdio_server` takes.

    The SDK's default files cannot be interrupted during a read, and they restore standard output
    while an abandoned Python stage may still print.
    """

    def __init__(self) -> None:
        """Take over both streams. Any other reader of standard input finds it empty."""
        try:
            self.lines = os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace")
        except OSError:
            raise SettingsError("standard input must be open") from None
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._stdout = Stdout.claim()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if line := await in_own_thread(self.lines.readline, abandon_on_cancel=True):
            return line
        self.lines.close()
        raise StopAsyncIteration

    async def write(self, text: str) -> None:
        await self._stdout.write(text.encode())

    async def flush(self) -> None:
        """Do nothing, as `write` has no buffer."""
