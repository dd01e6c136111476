"""Pictures of a typed graph. Mermaid and Graphviz lay a sketch out themselves, and SVG does not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import escape
from itertools import pairwise

from ..._compiler import ir
from .layout import MARGIN, PORT_HEIGHT, Frame, Layout, Point, Route, lay_out
from .sketch import FONT, LINE, SMALL_FONT, Box, Lines, Shape, Sketch, sketch, text_width

__all__ = ["FORMATS", "draw"]

# The fill and the outline of each kind of shape.
_COLOURS = {
    "port": ("#e6f4ea", "#3d8551"),
    "stage": ("#f6f8fa", "#8c959f"),
    "agent": ("#dbeafe", "#2f6bc4"),
    "outside": ("#fff3d6", "#b07d12"),
}
_FAMILY = "ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace"
_INK, _FAINT = "#1f2328", "#57606a"
_STROKES = {
    "data": (_FAINT, ""),
    "control": ("#8250df", ' stroke-dasharray="6 4"'),
    "runs": (_FAINT, ' stroke-dasharray="1.5 3"'),
}
_DOT_STYLES = {"data": "", "control": ", style=dashed", "runs": ", style=dotted, arrowhead=none"}
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_BRACKETS = {"port": "([{}])", "stage": "[{}]", "agent": "({})", "outside": "({})"}
_LINKS = {"data": "-->", "control": "-.->", "runs": "-.-"}

# Even between quotes, Mermaid reads HTML, Markdown, icons, directives and `direction TB`.
_SPECIAL = re.compile(
    r"""["#$%&*;<>\\`~] | :(?!\ ) | (?<=\])\( | (?<=direction)\  | ^[-+]
      | (?<![^\W_])_ | _(?![^\W_])""",
    re.VERBOSE,
)


def draw(graph: ir.Graph, format: str) -> str:
    """In SVG, each node and box has a `data-path`: its path in a trace, without any `[N]`."""
    return "\n".join(FORMATS[format](sketch(graph))) + "\n"


def _mermaid(sketch: Sketch) -> Iterator[str]:
    yield "flowchart TB"
    yield from _mermaid_parts(sketch.root, "  ")
    for arrow in sketch.arrows:
        label = f"|{_mermaid_quote(arrow.label)}|" if arrow.label else ""
        yield f"  {arrow.source.id} {_LINKS[arrow.style]}{label} {arrow.target.id}"
    if sketch.legend:
        yield f"  types[{_mermaid_quote(sketch.legend)}]"
        yield "  style types fill:none,stroke:none"
    for kind, (fill, stroke) in _COLOURS.items():
        yield f"  classDef {kind} fill:{fill},stroke:{stroke},color:{_INK}"


def _mermaid_parts(box: Box, indent: str) -> Iterator[str]:
    for part in box.parts:
        if isinstance(part, Box):
            yield f"{indent}subgraph {part.id} [{_mermaid_quote((part.title,))}]"
            yield from _mermaid_parts(part, indent + "  ")
            yield f"{indent}end"
            if part.private:
                yield f"{indent}style {part.id} stroke-dasharray:2 3"
        else:
            outline = _BRACKETS[part.kind].format(_mermaid_quote(part.label))
            yield f"{indent}{part.id}{outline}:::{part.kind}"


def _mermaid_quote(lines: Lines) -> str:
    escaped = (_SPECIAL.sub(lambda match: f"#{ord(match[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped)}"'


def _dot(sketch: Sketch) -> Iterator[str]:
    yield "digraph main {"
    yield '  graph [fontname="monospace", fontsize=10]'
    yield '  node [fontname="monospace", fontsize=11, shape=box, style="filled,rounded"]'
    yield '  edge [fontname="monospace", fontsize=10]'
    yield from _dot_parts(sketch.root, "  ")
    for arrow in sketch.arrows:
        attributes = f"label={_dot_quote(arrow.label)}{_DOT_STYLES[arrow.style]}"
        yield f"  {arrow.source.id} -> {arrow.target.id} [{attributes}]"
    if sketch.legend:
        yield f"  label={_dot_quote(sketch.legend)}"
    yield "}"


def _dot_parts(box: Box, indent: str) -> Iterator[str]:
    for part in box.parts:
        if isinstance(part, Box):
            style = "dotted" if part.private else "solid"
            yield f"{indent}subgraph cluster_{part.id} {{"
            yield f"{indent}  graph [label={_dot_quote((part.title,))}, labeljust=l, style={style}]"
            yield from _dot_parts(part, indent + "  ")
            yield f"{indent}}}"
        else:
            fill, stroke = _COLOURS[part.kind]
            colours = f'fillcolor="{fill}", color="{stroke}"'
            yield f"{indent}{part.id} [label={_dot_quote(part.label)}, {colours}]"


def _dot_quote(lines: Lines) -> str:
    return '"' + "\\n".join(line.translate(_DOT_ESCAPES) for line in lines) + '"'


def _svg(sketch: Sketch) -> Iterator[str]:
    """It has no style sheet, script or `id`, so a page can embed several."""
    layout = lay_out(sketch)
    width = round(max(layout.width, text_width(sketch.legend, SMALL_FONT) + 2 * MARGIN))
    legend = LINE * len(sketch.legend) + MARGIN if sketch.legend else 0
    height = round(layout.height + legend + 2 * MARGIN)
    size = f'width="{width}" height="{height}"'
    view = f'viewBox="0 0 {width} {height}" font-family="{_FAMILY}" font-size="{SMALL_FONT}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} {view}>'
    yield f'<rect {size} rx="8" fill="#fff"/>'
    yield from _contents(layout, Point((width - layout.width) / 2, MARGIN))
    yield from _text(sketch.legend, Point(MARGIN, height - (legend + MARGIN) / 2), _FAINT)
    yield "</svg>"


def _contents(layout: Layout, corner: Point) -> Iterator[str]:
    yield f'<g transform="translate({_at(corner)})">'
    for part, frame in layout.frames.items():
        if isinstance(part, Box):
            yield from _box(part, frame, layout.inner[part])
    for route in layout.routes:
        yield from _arrow(route)
    for part, frame in layout.frames.items():
        if isinstance(part, Shape):
            yield from _shape(part, frame)
    yield "</g>"


def _box(box: Box, frame: Frame, layout: Layout) -> Iterator[str]:
    inset = PORT_HEIGHT / 2  # its ports sit astride its edge
    edge = frame._replace(y=frame.y + inset, height=frame.height - 2 * inset)
    dots = ' stroke-dasharray="1.5 3"' if box.private else ""
    yield f'<g class="box" data-path="{escape(box.path)}">'
    yield _rect(edge, 10, f'fill="{_FAINT}" fill-opacity="0.05" stroke="#8c959f"{dots}')
    yield from _text((box.title,), Point(edge.x + 10, edge.y + 13), _FAINT, ' font-weight="bold"')
    yield from _contents(layout, Point(frame.x, frame.y))
    yield "</g>"


def _shape(shape: Shape, frame: Frame) -> Iterator[str]:
    fill, stroke = _COLOURS[shape.kind]
    radius = {"port": PORT_HEIGHT // 2, "stage": 3}.get(shape.kind, 8)
    middle = Point(frame.x + frame.width / 2, frame.y + frame.height / 2)
    yield f'<g class="node {shape.kind}" data-path="{escape(shape.path)}">'
    yield _rect(frame, radius, f'fill="{fill}" stroke="{stroke}"')
    yield from _text(shape.label, middle, _INK, f' font-size="{FONT}" text-anchor="middle"')
    yield "</g>"


def _arrow(route: Route) -> Iterator[str]:
    colour, dashes = _STROKES[route.arrow.style]
    line = f'fill="none" stroke="{colour}" stroke-width="1.2"{dashes}'
    yield f'<g class="wire {route.arrow.style}">'
    yield f'<path d="{"".join(_steps(route))}" {line}/>'
    if route.arrow.style != "runs":
        yield f'<path d="M{_at(route.points[-1])}l-3.5 -7h7z" fill="{colour}"/>'
    yield from _text(route.arrow.label, route.label_at, colour)
    yield "</g>"


def _steps(route: Route) -> Iterator[str]:
    yield f"M{_at(route.points[0])}"
    turns = iter(route.turns)
    for one, other in pairwise(route.points):
        if abs(one.x - other.x) < 0.1:
            yield f"V{other.y:.1f}"
        else:
            bend = one.y + next(turns, 0) if one.y == other.y else (one.y + other.y) / 2
            yield f"C{_at(Point(one.x, bend))} {_at(Point(other.x, bend))} {_at(other)}"


def _rect(frame: Frame, radius: int, paint: str) -> str:
    place = " ".join(f'{name}="{value:.1f}"' for name, value in frame._asdict().items())
    return f'<rect {place} rx="{radius}" {paint}/>'


def _text(lines: Lines, middle: Point, colour: str, style: str = "") -> Iterator[str]:
    for number, line in enumerate(lines):
        y = middle.y + LINE * (number - (len(lines) - 1) / 2) + 4
        text = escape(line, quote=False)
        yield f'<text x="{middle.x:.1f}" y="{y:.1f}" fill="{colour}"{style}>{text}</text>'


def _at(point: Point) -> str:
    return f"{point.x:.1f} {point.y:.1f}"


FORMATS = {"mermaid": _mermaid, "dot": _dot, "svg": _svg}
