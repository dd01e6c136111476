"""A sketch in the language of Graphviz."""

from __future__ import annotations

from collections.abc import Iterator

from .sketch import COLOURS, Box, Lines, Sketch

_STYLES = {"data": "", "control": ", style=dashed", "runs": ", style=dotted, arrowhead=none"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def dot(sketch: Sketch) -> str:
    lines = [
        "digraph main {",
        '  graph [fontname="monospace", fontsize=10]',
        '  node [fontname="monospace", fontsize=11, shape=box, style="filled,rounded"]',
        '  edge [fontname="monospace", fontsize=10]',
        *_parts(sketch.root, "  "),
    ]
    for arrow in sketch.arrows:
        attributes = f"label={_quote(arrow.label)}{_STYLES[arrow.style]}"
        lines.append(f"  {arrow.source.id} -> {arrow.target.id} [{attributes}]")
    if sketch.legend:
        lines.append(f"  label={_quote(sketch.legend)}")
    return "\n".join(lines) + "\n}\n"


def _parts(box: Box, indent: str) -> Iterator[str]:
    for part in box.parts:
        if isinstance(part, Box):
            style = "dotted" if part.private else "solid"
            yield f"{indent}subgraph cluster_{part.id} {{"
            yield f"{indent}  graph [label={_quote((part.title,))}, labeljust=l, style={style}]"
            yield from _parts(part, indent + "  ")
            yield f"{indent}}}"
        else:
            fill, stroke = COLOURS[part.kind]
            colours = f'fillcolor="{fill}", color="{stroke}"'
            yield f"{indent}{part.id} [label={_quote(part.label)}, {colours}]"


def _quote(lines: Lines) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'
