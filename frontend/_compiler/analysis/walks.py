"""Walks over any directed graph. None recurses: a chain may be longer than Python's stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

V = TypeVar("V")


def walk(starts: Iterable[V], after: Callable[[V], Iterable[V]]) -> Iterator[V]:
    """The starts and all that they lead to, each once, the nearest first."""
    pending = list(dict.fromkeys(starts))
    seen = set(pending)
    for vertex in pending:
        yield vertex
        for following in after(vertex):
            if following not in seen:
                seen.add(following)
                pending.append(following)


def components(vertices: Iterable[V], after: Callable[[V], Iterable[V]]) -> Iterator[list[V]]:
    """The strongly connected components, each after all that it leads to (Gabow's algorithm)."""
    places: dict[V, int] = {}  # in `unsettled`, or -1 once settled
    unsettled: list[V] = []
    starts: list[int] = []
    path: list[tuple[int, Iterator[V]]] = [(-1, iter(vertices))]
    while path:
        place, following = path[-1]
        for vertex in following:
            if vertex not in places:
                places[vertex] = len(unsettled)
                starts.append(len(unsettled))
                path.append((len(unsettled), iter(after(vertex))))
                unsettled.append(vertex)
                break
            while 0 <= places[vertex] < starts[-1]:
                starts.pop()
        else:
            path.pop()
            if starts and starts[-1] == place:
                component = unsettled[starts.pop() :]
                del unsettled[place:]
                places.update(dict.fromkeys(component, -1))
                yield component


def loops(vertices: Iterable[V], after: Callable[[V], Iterable[V]]) -> Iterator[list[V]]:
    """One shortest loop from each component that has any."""
    for component in components(vertices, after):
        if len(component) > 1 or component[0] in after(component[0]):
            yield loop_from(component[0], set(component), after)


def loop_from(start: V, within: set[V], after: Callable[[V], Iterable[V]]) -> list[V]:
    """A shortest way from `start` back to itself, which must exist. `start` is listed once."""
    before: dict[V, V] = {}
    frontier = [start]
    for vertex in frontier:
        for following in after(vertex):
            if following in within and following not in before:
                before[following] = vertex
                frontier.append(following)
    loop = [before[start]]
    while loop[-1] != start:
        loop.append(before[loop[-1]])
    return loop[::-1]
