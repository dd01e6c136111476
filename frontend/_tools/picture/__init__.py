"""Pictures of a typed graph."""

from __future__ import annotations

from ..._compiler.ir import Graph
from .dot import dot
from .mermaid import mermaid
from .sketch import sketch
from .svg import svg

FORMATS = {"mermaid": mermaid, "dot": dot, "svg": svg}


def draw(graph: Graph, format: str) -> str:
    """In SVG, each node and box has a `data-path`: its path in a trace, without any `[N]`."""
    return FORMATS[format](sketch(graph))
