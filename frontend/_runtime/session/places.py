"""Follows each node of a program through an edit, by what the user wrote and never by position."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TypeAlias

import attrs

from ..._compiler import ir


@attrs.frozen
class Use:
    """One step of a path. A `let` has only its `name`. Stored as JSON, under these fields."""

    name: str
    text: str = ""  # with its arguments
    before: str = ""  # the rest of its chain
    after: str = ""
    copy: int = 0  # tells apart chains that are written twice, where either will do


Place: TypeAlias = tuple[Use, ...]

# What may identify a use among its siblings, from the most telling to the least.
_CLUES: list[Callable[[Use], object]] = [
    attrgetter("name", "text", "before", "after", "copy"),
    attrgetter("name", "text"),
    attrgetter("name", "text", "before"),
    attrgetter("name", "before", "after"),
]


def places_in(graph: ir.Graph) -> dict[str, Place]:
    """The place of each node that can hold something between turns, by its path."""
    return {path: place for path, place, _ in lasting_nodes(graph)}


def lasting_nodes(
    graph: ir.Graph, prefix: str = "", outer: Place = ()
) -> Iterator[tuple[str, Place, ir.Node]]:
    uses, seen = {}, Counter[tuple[str, Use]]()
    for path, (name, span, chain) in graph.unnamed.items():
        source = span.source.text
        parts = span.text, source[chain.start : span.start], source[span.end : chain.end]
        text, before, after = map(_without_layout, parts)
        alike = re.sub(r"[^/\[]*$", "", path), Use(f"{name}()", text, before, after)
        uses[path] = attrs.evolve(alike[1], copy=seen[alike])
        seen[alike] += 1
    for node in graph.nodes:
        steps = re.finditer(r"[^/]+", node.path)
        place = (*outer, *(uses.get(node.path[: s.end()]) or Use(s[0]) for s in steps))
        yield (path := prefix + node.path), place, node
        if isinstance(node.stage, ir.Race):
            for i, racer in enumerate(node.stage.processes):
                within = *place, uses[f"{node.path}[{i}]"]
                yield from lasting_nodes(racer, f"{path}[{i}]/", within)
        elif isinstance(node.stage, ir.Try | ir.With):
            yield from lasting_nodes(node.stage.process, f"{path}/", place)


def _without_layout(text: str) -> str:
    return re.sub(r'("(?:\\.|[^"\\])*")|\s+', r"\1", text).replace("⊗", "*")


def follow(old: list[Place], unused: list[Place], new: list[Place]) -> dict[Place, Place]:
    """Where each place is now. One that is gone keeps the steps that it has lost."""
    were, are, moved = _tree(old), _tree(new), dict[Place, Place]({(): ()})
    for outer, uses in sorted(_tree([*old, *unused]).items(), key=lambda e: len(e[0])):
        now, pairs = are[moved[outer]], dict[Use, Use]()
        tries = [(clue, uses) for clue in _CLUES]
        tries.append((attrgetter("name"), were[outer]))  # one use before the edit, and one after
        for clue, among in tries:
            found, taken = _unique(now, clue), set(pairs.values())
            for key, use in _unique(among, clue).items():
                if key in found and found[key] not in taken:
                    pairs.setdefault(use, found[key])
        moved |= {(*outer, use): (*moved[outer], pairs.get(use, use)) for use in uses}
    return moved


def _tree(places: Iterable[Place]) -> defaultdict[Place, set[Use]]:
    tree = defaultdict[Place, set[Use]](set)
    for place in places:
        for depth, use in enumerate(place):
            tree[place[:depth]].add(use)
    return tree


def _unique(uses: set[Use], clue: Callable[[Use], object]) -> dict[object, Use]:
    counts = Counter(map(clue, uses))
    return {clue(use): use for use in uses if counts[clue(use)] == 1}
