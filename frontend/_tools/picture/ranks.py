"""Decides how far down each node of a directed graph is drawn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def rank(following: Mapping[T, Sequence[T]], starts: Iterable[T]) -> dict[T, int]:
    """Each edge leads to a higher rank, but for those that close loops.

    A loop is cut as near to `starts` as it can be. Depth-first search alone would cut it where
    it first returns, and so draw the second of two agents in parallel below the whole loop.
    """
    waiting = Counter(other for others in following.values() for other in others)
    distances = {node: place for place, node in enumerate(_reach(following, starts, set()))}
    ranks = dict.fromkeys(following, 0)
    placed: set[T] = set()
    for component in _components(following):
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


def _reach(following: Mapping[T, Sequence[T]], starts: Iterable[T], seen: set[T]) -> list[T]:
    """The reachable nodes that are not yet `seen`, nearest first."""
    found = [node for node in starts if node not in seen]
    seen.update(found)
    for node in found:
        for other in following[node]:
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def _components(following: Mapping[T, Sequence[T]]) -> list[list[T]]:
    """The strongly connected components, upstream first, by Kosaraju's algorithm."""
    finished: list[T] = []
    preceding: dict[T, list[T]] = {node: [] for node in following}
    seen: set[T] = set()
    for root in following:
        path = [] if root in seen else [(root, iter(following[root]))]
        seen.add(root)
        while path:
            node, rest = path[-1]
            for other in rest:
                preceding[other].append(node)
                if other not in seen:
                    seen.add(other)
                    path.append((other, iter(following[other])))
                    break
            else:
                finished.append(path.pop()[0])
    taken: set[T] = set()
    return [_reach(preceding, [node], taken) for node in reversed(finished)]
