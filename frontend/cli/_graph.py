"""`plumb graph`."""

from __future__ import annotations

import click

from .._runtime import Compiled
from .._tools.picture import FORMATS, draw
from ._stdio import Stdout


@click.command("graph")
@click.argument("path", metavar="PROGRAM")
@click.option("--format", type=click.Choice(FORMATS), default="mermaid", show_default=True)
def command(path: str, format: str) -> None:
    """Draw a program's wiring, with its types."""
    Stdout().write_blocking(draw(Compiled.load(path).graph, format).encode())
