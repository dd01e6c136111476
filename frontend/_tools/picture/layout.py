"""Gives each part of a sketch a place, and each arrow a route.

A box is laid out by itself, and is then one large node of the box around it. Parts lie in the odd
rows and labels in the even ones. Every arrow leaves downwards and arrives from above, and moves
sideways only between rows, so it passes through no part.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import attrs

from ..._compiler import columns
from .layers import Cell, link, order, rank, spread
from .sketch import Arrow, Box, Lines, Shape, Sketch

Part: TypeAlias = Shape | Box

# Text is monospaced, so that its size is known without the font.
FONT, SMALL_FONT, LINE = 13, 11, 14
MARGIN = 14
PORT_HEIGHT = 24
_CHARACTER = 0.61  # of the font's size
_BEND = 13
_TURN, _NESTED_TURN, _DEEPEST_TURN = 24, 11, 68

# Long arrows can need a number of cells that is quadratic in the size of the graph. Past this
# allowance, the longest go straight to their targets.
_CELLS, _CELLS_PER_ARROW = 2000, 4


class Point(NamedTuple):
    x: float
    y: float


class Frame(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@attrs.frozen
class Route:
    arrow: Arrow
    points: list[Point]  # it is upright at each; between two at one height, it turns back
    turns: list[float]  # how far below those two points each turn is steered
    label: Point  # the middle of the label's left edge


@attrs.frozen(repr=False)
class Layout:
    """The layout of one box, measured from its top left corner."""

    width: float
    height: float
    frames: Mapping[Part, Frame]
    routes: list[Route]
    inner: Mapping[Box, Layout]


def text_width(lines: Lines, font: int) -> float:
    return max(map(columns, lines), default=0) * font * _CHARACTER


def lay_out(sketch: Sketch) -> Layout:
    homes = dict(_homes(sketch.root))
    boxes = [part for part in homes if isinstance(part, Box)]
    inputs = {port for box in boxes for port in box.inputs}
    outputs = {port for box in boxes for port in box.outputs}
    arrows: dict[Box, list[_Edge]] = defaultdict(list)
    for arrow in sketch.arrows:
        source = homes[arrow.source] if arrow.source in outputs else arrow.source
        target = homes[arrow.target] if arrow.target in inputs else arrow.target
        arrows[homes[source]].append(_Edge(arrow, source, target))
    return _lay_out(sketch.root, arrows, title="")


def _homes(box: Box) -> Iterator[tuple[Part, Box]]:
    boxes = [box]
    for home in boxes:
        boxes += (part for part in home.parts if isinstance(part, Box))
        yield from ((part, home) for part in home.parts)


@attrs.define(eq=False)
class _Edge:
    """An arrow, between two parts of one box."""

    arrow: Arrow
    source: Part
    target: Part
    leaves: float = 0  # how far from the middle of `source`
    enters: float = 0
    cells: list[Cell] = attrs.Factory(list)  # the cells that it passes
    label: Cell | None = None
    back: bool = False
    turns: list[float] = attrs.Factory(list)


def _lay_out(box: Box, arrows: Mapping[Box, list[_Edge]], title: str) -> Layout:
    inner = {p: _lay_out(p, arrows, p.title) for p in box.parts if isinstance(p, Box)}
    edges = arrows[box]
    cells = _cells(box, edges, inner)
    for edge in edges:
        if isinstance(edge.source, Box):
            edge.leaves = _offset(inner[edge.source], edge.arrow.source)
        if isinstance(edge.target, Box):
            edge.enters = _offset(inner[edge.target], edge.arrow.target)
    turns = _thread(edges, cells)
    rows = order([*(cells[port] for port in box.inputs), *cells.values()] or [Cell(1)])
    for turn in turns:  # they matter to the order, but take no room
        for other in (*turn.above, *turn.below):
            links = other.cell.below if turn.above else other.cell.above
            links[:] = [link for link in links if link.cell not in turns]
    rows = [[cell for cell in row if cell not in turns] for row in rows]
    spread(rows)
    width = _fit(rows, text_width((title,), SMALL_FONT) + MARGIN if title else 0)
    tops, bottoms = _stack(rows, edges, cells)
    _fan_out(edges, cells)
    frames = {
        part: Frame(
            c.x - c.width / 2, (tops[c.row] + bottoms[c.row] - c.height) / 2, c.width, c.height
        )
        for part, c in cells.items()
    }
    routes = [_route(edge, cells, frames, tops, bottoms) for edge in edges]
    return Layout(width, bottoms[-1] + (0 if box.outputs else 2 * MARGIN), frames, routes, inner)


def _cells(box: Box, edges: list[_Edge], inner: Mapping[Box, Layout]) -> dict[Part, Cell]:
    """The first row holds only the box's inputs, and the last only its outputs."""
    following: dict[Part, list[Part]] = {part: [] for part in box.parts}
    for edge in edges:
        following[edge.source].append(edge.target)
    inputs, outputs = set(box.inputs), set(box.outputs)
    ranks = rank(following, box.inputs)
    ranks = {part: 0 if part in inputs else max(1, at) for part, at in ranks.items()}
    last = max((at + 1 for part, at in ranks.items() if part not in outputs), default=1)
    return {
        part: Cell(2 * (last if part in outputs else at) + 1, *_size(part, inner))
        for part, at in ranks.items()
    }


def _size(part: Part, inner: Mapping[Box, Layout]) -> tuple[float, float]:
    if isinstance(part, Box):
        return inner[part].width, inner[part].height
    height = {"port": PORT_HEIGHT, "stage": 26}.get(part.kind, 36)
    return max(56, text_width(part.label, FONT) + 24), height + LINE * (len(part.label) - 1)


def _offset(layout: Layout, port: Shape) -> float:
    frame = layout.frames[port]
    return frame.x + (frame.width - layout.width) / 2


def _thread(edges: list[_Edge], cells: Mapping[Part, Cell]) -> set[Cell]:
    """Give each edge a cell in each row that it passes. Returns those where edges turn back."""
    turns: set[Cell] = set()
    allowance = _CELLS + _CELLS_PER_ARROW * len(edges)
    for edge in sorted(edges, key=lambda e: abs(cells[e.source].row - cells[e.target].row)):
        source, target = cells[edge.source], cells[edge.target]
        edge.back = target.row <= source.row
        rows = range(source.row + 1, target.row) or range(source.row, target.row - 1, -1)
        allowance -= len(rows)
        if allowance < 0:
            edge.back, rows = False, range(source.row + 1, source.row + 2)
        edge.cells = [Cell(row, passing=True) for row in rows]
        between = [cell for cell in edge.cells if cell.row % 2 == 0] or edge.cells
        label = edge.label = between[len(between) // 2 if edge.back else 0]
        label.width = text_width(edge.arrow.label, SMALL_FONT) + 6
        label.height = LINE * len(edge.arrow.label)
        for one, other in pairwise(edge.cells):
            upper, lower = (other, one) if edge.back else (one, other)
            link(upper, lower, _lane(upper), _lane(lower))
        first, last = edge.cells[0], edge.cells[-1]
        if edge.back:
            under, over = Cell(source.row + 1), Cell(target.row - 1)
            turns |= {under, over}
            link(source, under, edge.leaves)
            link(first, under)
            link(over, target, enters=edge.enters)
            link(over, last)
        else:
            link(source, first, edge.leaves, _lane(first))
            if last.row + 1 == target.row:
                link(last, target, _lane(last), edge.enters)
    return turns


def _lane(cell: Cell) -> float:
    """An arrow runs along the left edge of its label."""
    return -cell.width / 2


def _fit(rows: list[list[Cell]], title: float) -> float:
    """Move the cells inside the margin, and the inputs clear of the title. Returns the width."""
    cells = [cell for row in rows for cell in row]
    shift = MARGIN - min(cell.x - cell.width / 2 for cell in cells)
    for first in rows[1][:1]:
        shift = max(shift, title + MARGIN / 2 - (first.x - first.width / 2))
    for cell in cells:
        cell.x += shift
    return max(title, *(cell.x + cell.width / 2 for cell in cells)) + MARGIN


def _stack(
    rows: list[list[Cell]], edges: list[_Edge], cells: Mapping[Part, Cell]
) -> tuple[list[float], list[float]]:
    """The top and the bottom of each row. Rows lie further apart where arrows swerve further."""
    swerves = [
        max((abs(c.x + k.here - k.cell.x - k.there) for c in row for k in c.below), default=0)
        for row in rows
    ]
    gaps = [min(_BEND + swerve / 7, 70) for swerve in swerves]
    for row, depth in _nest_turns(edges, cells):
        gaps[row] = max(gaps[row], depth)
    heights = [max((cell.height for cell in row), default=0) for row in rows]
    gaps[0] = 0  # nothing enters a box's inputs from inside
    steps = (height + gap for height, gap in zip(heights[:-1], gaps, strict=False))
    tops = list(accumulate(steps, initial=0.0))
    return tops, [top + height for top, height in zip(tops, heights, strict=True)]


def _nest_turns(edges: list[_Edge], cells: Mapping[Part, Cell]) -> Iterator[tuple[int, float]]:
    """Make wider turns deeper, so that no two run together. Yields the room needed below rows."""
    loops = [edge for edge in edges if edge.back]
    for leaving in True, False:
        ends = {e: cells[e.source if leaving else e.target] for e in loops}
        widths = {e: abs(ends[e].x - e.cells[0 if leaving else -1].x) for e in loops}
        earlier: Counter[int] = Counter()
        for edge in sorted(loops, key=widths.__getitem__):
            row = ends[edge].row
            depth = min(_TURN + _NESTED_TURN * earlier[row], _DEEPEST_TURN)
            earlier[row] += 1
            edge.turns.append(depth if leaving else -depth)
            yield row if leaving else row - 1, depth


def _fan_out(edges: list[_Edge], cells: Mapping[Part, Cell]) -> None:
    """Arrows that share a side of a shape get a point each, in the order of where they lead."""
    sides: dict[tuple[Shape, bool], list[tuple[tuple[int, float], _Edge]]] = defaultdict(list)
    for edge in edges:
        for shape, leaving in (edge.arrow.source, True), (edge.arrow.target, False):
            if shape in cells:  # and so not a port of an inner box
                cell = edge.cells[0 if leaving else -1]
                x = cell.x + _lane(cell) - cells[shape].x
                # Those that turn back go outside the rest, the tightest turn outermost.
                key = ((1 if x > 0 else -1), -x) if edge.back else (0, x)
                sides[shape, leaving].append((key, edge))
    for (shape, leaving), fan in sides.items():
        step = min(16, (cells[shape].width - 24) / len(fan))
        for place, (_, edge) in enumerate(sorted(fan, key=lambda pair: pair[0])):
            offset = step * (place - (len(fan) - 1) / 2)
            edge.leaves, edge.enters = (offset, edge.enters) if leaving else (edge.leaves, offset)


def _route(
    edge: _Edge,
    cells: Mapping[Part, Cell],
    frames: Mapping[Part, Frame],
    tops: list[float],
    bottoms: list[float],
) -> Route:
    source, target, label = cells[edge.source], cells[edge.target], edge.label
    start, end = source.x + edge.leaves, target.x + edge.enters
    points = [
        Point(start, frames[edge.source].y + source.height),
        Point(start, bottoms[source.row]),
    ]
    for cell in edge.cells:
        ys = tops[cell.row], bottoms[cell.row]
        points += (Point(cell.x + _lane(cell), y) for y in (ys[::-1] if edge.back else ys))
    points += Point(end, tops[target.row]), Point(end, frames[edge.target].y)
    assert label
    middle = (tops[label.row] + bottoms[label.row]) / 2
    return Route(edge.arrow, points, edge.turns, Point(label.x + _lane(label) + 6, middle))
