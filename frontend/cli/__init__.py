"""The `plumb` command."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from .._compiler import collector_paused
from ._process import reporting

__all__ = ["main"]

# Each command is the function of its name in this module.
_COMMANDS = {
    "run": "._run",
    "eval": "._eval",
    **dict.fromkeys(["check", "fmt", "graph", "explore", "lsp"], "._sources"),
    **dict.fromkeys(["replay", "answer", "show", "sessions"], "._journals"),
    **dict.fromkeys(["worker", "mcp"], "._serve"),
}


class _Plumb(click.Group):
    """Imports a command only when it is asked for, so that none slows another's start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with collector_paused():
            command: click.Command = getattr(import_module(_COMMANDS[cmd_name], __name__), cmd_name)
            # Modules last as long as the process, so no collection need walk them, even at exit.
            # A user's own are imported later, and are still finalised.
            gc.freeze()
        gc.set_threshold(10_000)  # so that most runs of a batch end before a collection walks them
        return command

    def invoke(self, ctx: click.Context) -> Any:
        with reporting():
            return super().invoke(ctx)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the `plumb` command with `argv`, or else the process's arguments.

    It blocks until the command has ended, and then raises `SystemExit` with its exit code.
    """
    plumb = _Plumb(
        help="Check and run plumbing programs.",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    click.version_option(package_name="plumb-kernel")(plumb)
    plumb.main(argv, prog_name="plumb")
