"""`plumb check`."""

from __future__ import annotations

import sys
from contextlib import suppress

import click
import msgspec

from .._compiler import CompileError, Files, as_json, compile_graph
from ._choices import choice_options
from ._report import Exit
from ._stdio import OutputClosed, Stdout
from ._terminal import say


@click.command("check")
@click.argument("path", metavar="PROGRAM")
@click.option(
    "--format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Text on standard error (the default), or one JSON array on standard output.",
)
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@choice_options
def command(path: str, files: Files, format: str, strict: bool) -> None:
    """Report a program's errors and warnings, and run nothing."""
    try:
        _, diagnostics = compile_graph(files, path)
    except CompileError as error:
        diagnostics = error.diagnostics
    if format == "json":
        with suppress(OutputClosed):
            Stdout().write_blocking(msgspec.json.encode([*map(as_json, diagnostics)]) + b"\n")
    elif diagnostics:
        say("\n\n".join(diagnostic.render() for diagnostic in diagnostics))
    if any(strict or diagnostic.severity == "error" for diagnostic in diagnostics):
        sys.exit(Exit.DOES_NOT_COMPILE)
