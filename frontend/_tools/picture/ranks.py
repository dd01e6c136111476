"""Decides how far down each node of a directed graph is drawn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ..._compiler import components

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
