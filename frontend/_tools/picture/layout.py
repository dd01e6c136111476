"""Gives each part of a sketch a place, and each arrow a route.

A box is laid out by itself, and is then one large node of the box around it. Parts lie in the odd
rows and labels in the even ones. Every arrow leaves downwards and arrives from above, and moves
sideways only between rows, so it passes through no part. Each row is ordered by Sugiyama's sweeps,
and spaced as Brandes and Köpf do.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise, product
from random import Random
from typing import NamedTuple, TypeAlias

import attrs

from ..._compiler import components, walk
from .sketch import FONT, LINE, SMALL_FONT, Arrow, Box, Shape, Sketch, text_width

Part: TypeAlias = Shape | Box

MARGIN, PORT_HEIGHT = 14, 24
_GAP = 22
_SWEEPS, _TRIES, _EFFORT = 5, 30, 3000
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


@attrs.define(eq=False)
class Route:
    """An arrow, between two parts of one box."""

    arrow: Arrow
    source: Part
    target: Part
    leaves: float = 0  # how far from the middle of `source`
    enters: float = 0
    cells: list[Cell] = attrs.Factory(list)  # the cells that it passes
    label: Cell = attrs.field(init=False)  # one of those
    back: bool = False
    points: list[Point] = attrs.Factory(list)  # upright at each; between two level ones, it turns
    turns: list[float] = attrs.Factory(list)  # how far below those two points each turn is steered
    label_at: Point = attrs.field(init=False)  # the middle of the label's left edge


@attrs.frozen(repr=False)
class Layout:
    """The layout of one box, measured from its top left corner."""

    width: float
    height: float
    frames: Mapping[Part, Frame]
    routes: list[Route]
    inner: Mapping[Box, Layout]


def lay_out(sketch: Sketch) -> Layout:
    boxes = [*walk([sketch.root], lambda box: (p for p in box.parts if isinstance(p, Box)))]
    homes = {part: box for box in boxes for part in box.parts}
    inputs = {port for box in boxes[1:] for port in box.inputs}
    outputs = {port for box in boxes[1:] for port in box.outputs}
    arrows: dict[Box, list[Route]] = defaultdict(list)
    for arrow in sketch.arrows:
        source = homes[arrow.source] if arrow.source in outputs else arrow.source
        target = homes[arrow.target] if arrow.target in inputs else arrow.target
        arrows[homes[source]].append(Route(arrow, source, target))
    return _lay_out(sketch.root, arrows, title="")


def _lay_out(box: Box, arrows: Mapping[Box, list[Route]], title: str) -> Layout:
    inner = {p: _lay_out(p, arrows, p.title) for p in box.parts if isinstance(p, Box)}
    edges = arrows[box]
    cells = _cells(box, edges, inner)
    for edge in edges:
        if isinstance(edge.source, Box):
            edge.leaves = _offset(inner[edge.source], edge.arrow.source)
        if isinstance(edge.target, Box):
            edge.enters = _offset(inner[edge.target], edge.arrow.target)
    turns = _thread(edges, cells)
    rows = _order([*(cells[port] for port in box.inputs), *cells.values()] or [Cell(1)])
    for turn in turns:  # they matter to the order, but take no room
        for other in (*turn.above, *turn.below):
            links = other.cell.below if turn.above else other.cell.above
            links[:] = [link for link in links if link.cell not in turns]
    rows = [[cell for cell in row if cell not in turns] for row in rows]
    _spread(rows)
    width = _fit(rows, text_width((title,), SMALL_FONT) + MARGIN if title else 0)
    tops, bottoms = _stack(rows, edges, cells)
    _fan_out(edges, cells)
    middles = [(top + bottom) / 2 for top, bottom in zip(tops, bottoms, strict=True)]
    frames = {
        part: Frame(c.x - c.width / 2, middles[c.row] - c.height / 2, c.width, c.height)
        for part, c in cells.items()
    }
    for edge in edges:
        source, target, label = cells[edge.source], cells[edge.target], edge.label
        start, end = source.x + edge.leaves, target.x + edge.enters
        stops = [(start, frames[edge.source].y + source.height), (start, bottoms[source.row])]
        for cell in edge.cells:
            ys = tops[cell.row], bottoms[cell.row]
            stops += ((cell.x + _lane(cell), y) for y in (ys[::-1] if edge.back else ys))
        stops += (end, tops[target.row]), (end, frames[edge.target].y)
        edge.points = [Point(*stop) for stop in stops]
        edge.label_at = Point(label.x + _lane(label) + 6, middles[label.row])
    return Layout(width, bottoms[-1] + (0 if box.outputs else 2 * MARGIN), frames, edges, inner)


def _cells(box: Box, edges: list[Route], inner: Mapping[Box, Layout]) -> dict[Part, Cell]:
    """The first row holds only the box's inputs, and the last only its outputs."""
    following: dict[Part, list[Part]] = {part: [] for part in box.parts}
    for edge in edges:
        following[edge.source].append(edge.target)
    inputs, outputs = set(box.inputs), set(box.outputs)
    ranks = _rank(following, box.inputs)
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


def _thread(edges: list[Route], cells: Mapping[Part, Cell]) -> set[Cell]:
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
            _link(upper, lower, _lane(upper), _lane(lower))
        first, last = edge.cells[0], edge.cells[-1]
        if edge.back:
            under, over = Cell(source.row + 1), Cell(target.row - 1)
            turns |= {under, over}
            _link(source, under, edge.leaves)
            _link(first, under)
            _link(over, target, enters=edge.enters)
            _link(over, last)
        else:
            _link(source, first, edge.leaves, _lane(first))
            if last.row + 1 == target.row:
                _link(last, target, _lane(last), edge.enters)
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
    rows: list[list[Cell]], edges: list[Route], cells: Mapping[Part, Cell]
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


def _nest_turns(edges: list[Route], cells: Mapping[Part, Cell]) -> Iterator[tuple[int, float]]:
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


def _fan_out(edges: list[Route], cells: Mapping[Part, Cell]) -> None:
    """Arrows that share a side of a shape get a point each, in the order of where they lead."""
    sides: dict[tuple[Shape, bool], list[tuple[tuple[int, float], Route]]] = defaultdict(list)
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


def _rank(following: Mapping[Part, Sequence[Part]], starts: Iterable[Part]) -> dict[Part, int]:
    """Each edge leads to a higher rank, but for those that close loops.

    A loop is cut as near to `starts` as it can be. Depth-first search alone would cut it where
    it first returns, and so draw the second of two agents in parallel below the whole loop.
    """
    waiting = Counter(other for others in following.values() for other in others)
    distances = {node: n for n, node in enumerate(walk(starts, following.__getitem__))}
    ranks = dict.fromkeys(following, 0)
    placed: set[Part] = set()
    for component in reversed([*components(following, following.__getitem__)]):  # upstream first
        for first in sorted(component, key=lambda node: distances.get(node, len(distances))):
            ready = [] if first in placed else [first]
            for node in ready:
                placed.add(node)
                for other in following[node]:
                    if other not in placed:
                        ranks[other] = max(ranks[other], ranks[node] + 1)
                        waiting[other] -= 1
                        ready += [] if waiting[other] else [other]
    return ranks


@attrs.define(eq=False, repr=False)
class Cell:
    """A place in a row: for a node, for a label, or for a wire to pass."""

    row: int
    width: float = 0
    height: float = 0
    passing: bool = False  # holds a wire; these are kept in line before all others
    x: float = 0  # of the cell's middle
    above: list[_Link] = attrs.Factory(list)
    below: list[_Link] = attrs.Factory(list)


class _Link(NamedTuple):
    """A step to a cell in the next row. The offsets are from the middles of the two cells."""

    cell: Cell
    there: float
    here: float


def _link(upper: Cell, lower: Cell, leaves: float = 0, enters: float = 0) -> None:
    upper.below.append(_Link(lower, enters, leaves))
    lower.above.append(_Link(upper, leaves, enters))


def _order(cells: Sequence[Cell]) -> list[list[Cell]]:
    """The rows, each in an order in which few links cross."""
    rows: list[list[Cell]] = [[] for _ in range(max(cell.row for cell in cells) + 1)]
    seen: set[Cell] = set()
    waiting = list(reversed(cells))
    while waiting:  # depth first, so that a tree has no crossing
        if (cell := waiting.pop()) not in seen:
            seen.add(cell)
            rows[cell.row].append(cell)
            waiting += (link.cell for link in reversed((*cell.below, *cell.above)))
    return min(_orders(rows, len(seen)), key=lambda found: found[0])[1]


def _orders(rows: list[list[Cell]], size: int) -> Iterator[tuple[int, list[list[Cell]]]]:
    """Sweeps soon reach a local minimum, so a small graph gets several shuffled starts."""
    random = Random(0).random
    for _ in range(min(_TRIES, 1 + _EFFORT // size)):
        places = {cell: place for row in rows for place, cell in enumerate(row)}
        for sweep in range(_SWEEPS):
            crossings = _crossings(rows, places)
            yield crossings, [*map(list, rows)]
            if not crossings:
                return
            down = sweep % 2 == 0
            for row in rows if down else reversed(rows):
                _sort(row, places, down)
        for row in rows:
            row.sort(key=lambda _: random())


def _place(link: _Link, places: Mapping[Cell, int]) -> float:
    return places[link.cell] + link.there / (link.cell.width + 1)


def _sort(row: list[Cell], places: dict[Cell, int], down: bool) -> None:
    """Move each cell to the mean of its neighbours in the last row. One that has none stays."""
    means = {
        cell: sum(_place(link, places) for link in links) / len(links)
        for cell in row
        if (links := cell.above if down else cell.below)
    }
    moved = iter(sorted(means, key=means.__getitem__))
    row[:] = [next(moved) if cell in means else cell for cell in row]
    places.update((cell, place) for place, cell in enumerate(row))


def _crossings(rows: list[list[Cell]], places: Mapping[Cell, int]) -> int:
    total = 0
    for row in rows:
        ends: list[float] = []
        for cell in row:
            for _, end in sorted((link.here, _place(link, places)) for link in cell.below):
                total += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return total


def _spread(rows: list[list[Cell]]) -> None:
    """Set each `x`: a compromise between packing towards each of the four corners."""
    packings = [_pack(rows, down, sign) for down, sign in product((True, False), (1, -1))]
    extents = [
        (min(x - c.width / 2 for c, x in xs.items()), max(x + c.width / 2 for c, x in xs.items()))
        for xs in packings
    ]
    narrowest = min(extents, key=lambda extent: extent[1] - extent[0])
    shifts = [narrowest[i % 2] - extent[i % 2] for i, extent in enumerate(extents)]
    for cell in packings[0]:
        xs = sorted(xs[cell] + shift for xs, shift in zip(packings, shifts, strict=True))
        cell.x = (xs[1] + xs[2]) / 2


def _pack(rows: list[list[Cell]], down: bool, sign: int) -> dict[Cell, float]:
    """Join cells into upright columns, and push those as far to one side as they go."""
    rows = [row[::sign] for row in (rows if down else reversed(rows))]
    places = {cell: place for row in rows for place, cell in enumerate(row)}
    heads = {cell: cell for cell in places}
    offsets = dict.fromkeys(places, 0.0)
    for row in rows:
        for cell, link in _upright(row, places, down, sign):
            heads[cell] = heads[link.cell]
            offsets[cell] = offsets[link.cell] + sign * (link.there - link.here)
    after: dict[Cell, dict[Cell, float]] = {head: {} for head in heads.values()}
    for row in rows:
        for near, far in pairwise(row):
            least = offsets[near] - offsets[far] + (near.width + far.width) / 2 + _GAP
            gaps = after[heads[far]]
            gaps[heads[near]] = max(least, gaps.get(heads[near], least))
    xs: dict[Cell, float] = {}
    for head in TopologicalSorter(after).static_order():
        xs[head] = max((xs[near] + gap for near, gap in after[head].items()), default=0)
    # A column that nothing holds back would lie far from the rest: move it up to its neighbour.
    room: dict[Cell, float] = {}
    for head in reversed(xs):
        xs[head] = room.get(head, xs[head])
        for near, gap in after[head].items():
            room[near] = min(xs[head] - gap, room.get(near, xs[head] - gap))
    return {cell: sign * (xs[heads[cell]] + offsets[cell]) for cell in places}


def _upright(
    row: list[Cell], places: Mapping[Cell, int], down: bool, sign: int
) -> Iterable[tuple[Cell, _Link]]:
    """Links to the last row that neither meet nor cross; for each cell, one of its middle ones."""
    middles = []
    for cell in row:
        links = sorted(
            cell.above if down else cell.below, key=lambda k: (places[k.cell], sign * k.there)
        )
        middles += [(cell, k) for k in links[(len(links) - 1) // 2 : len(links) // 2 + 1]]
    middles.sort(key=lambda pair: not (pair[0].passing and pair[1].cell.passing))
    chosen = [(-1, -1), (len(places), len(places))]
    for cell, link in middles:
        here, there = places[cell], places[link.cell]
        at = bisect_right(chosen, (here, there))
        if chosen[at - 1][0] < here < chosen[at][0] and chosen[at - 1][1] < there < chosen[at][1]:
            chosen.insert(at, (here, there))
            yield cell, link
