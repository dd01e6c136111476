"""Pictures of a typed graph."""

from __future__ import annotations

from ..._compiler import ir
from .languages import dot, mermaid
from .sketch import sketch
from .svg import svg

__all__ = ["FORMATS", "draw"]

FORMATS = {"mermaid": mermaid, "dot": dot, "svg": svg}


def draw(graph: ir.Graph, format: str) -> str:
    """In SVG, each node and box has a `data-path`: its path in a trace, without any `[N]`."""
    return FORMATS[format](sketch(graph))
