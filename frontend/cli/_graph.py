"""`plumb graph`."""

from __future__ import annotations

import click

from .._compiler import Files
from .._runtime import Compiled
from .._tools.picture import FORMATS, draw
from ._choices import choice_options
from ._stdio import Stdout


@click.command("graph")
@click.argument("path", metavar="PROGRAM")
@click.option("--format", type=click.Choice(FORMATS), default="mermaid", show_default=True)
@choice_options
def command(path: str, files: Files, format: str) -> None:
    """Draw a program's wiring, with its types."""
    Stdout().write_blocking(draw(Compiled.load(path, files).graph, format).encode())
