"""`plumb lsp`."""

from __future__ import annotations

import sys
from importlib.util import find_spec

import click

from kernel.errors import SettingsError

from ._stdio import Stdout
from ._terminal import say


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, hidden=True)  # some clients add it
def command() -> None:
    """Serve an editor over stdio, by the Language Server Protocol."""
    if find_spec("pygls") is None:
        raise SettingsError("this command needs the extra `lsp`: pip install 'plumb-kernel[lsp]'")

    from .._servers.lsp import serve

    if sys.stdin is None:
        raise SettingsError("standard input must be open")
    if sys.stdin.isatty():
        say("Waiting for an editor on standard input. Ctrl-D ends this.")
    serve(0, Stdout.claim().write_blocking)
