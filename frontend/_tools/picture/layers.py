"""Draws a directed graph in rows: ranks its nodes, orders each row by Sugiyama's sweeps, and spaces
it as Brandes and Köpf do.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise, product
from random import Random
from typing import NamedTuple, TypeVar

import attrs

from ..._compiler import components

_GAP = 22
_SWEEPS, _TRIES, _EFFORT = 5, 30, 3000
T = TypeVar("T")


def rank(following: Mapping[T, Sequence[T]], starts: Iterable[T]) -> dict[T, int]:
    """Each edge leads to a higher rank, but for those that close loops.

    A loop is cut as near to `starts` as it can be. Depth-first search alone would cut it where
    it first returns, and so draw the second of two agents in parallel below the whole loop.
    """
    waiting = Counter(other for others in following.values() for other in others)
    distances = {node: place for place, node in enumerate(_nearest_first(following, starts))}
    ranks = dict.fromkeys(following, 0)
    placed: set[T] = set()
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


def _nearest_first(following: Mapping[T, Sequence[T]], starts: Iterable[T]) -> list[T]:
    found = [*starts]
    seen = set(found)
    for node in found:
        for other in following[node]:
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


@attrs.define(eq=False, repr=False)
class Cell:
    """A place in a row: for a node, for a label, or for a wire to pass."""

    row: int
    width: float = 0
    height: float = 0
    passing: bool = False  # holds a wire; these are kept in line before all others
    x: float = 0  # of the cell's middle
    above: list[Edge] = attrs.Factory(list)
    below: list[Edge] = attrs.Factory(list)


class Edge(NamedTuple):
    """An edge to a cell in the next row. The offsets are from the middles of the two cells."""

    cell: Cell
    there: float
    here: float


def link(upper: Cell, lower: Cell, leaves: float = 0, enters: float = 0) -> None:
    upper.below.append(Edge(lower, enters, leaves))
    lower.above.append(Edge(upper, leaves, enters))


def order(cells: Sequence[Cell]) -> list[list[Cell]]:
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


def _place(link: Edge, places: Mapping[Cell, int]) -> float:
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


def spread(rows: list[list[Cell]]) -> None:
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
) -> Iterable[tuple[Cell, Edge]]:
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
