"""Whether two sides of a barrier keep pace: get values of the same inputs, in the same order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Set
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any

import attrs

from .. import ir as ir
from .feeds import EITHER, Feed, Feeds
from .flow import Flow, private_graphs
from .queues import queue_policies
from .search import Search
from .spelling import conditions_on, filters_on
from .walks import reach

LOOK_BACK = 256


@attrs.define(eq=False, repr=False)
class Trail:
    """What lies on one side, from the barrier back to where the walk has come."""

    name: str
    way: list[ir.Wire] = attrs.Factory(list)  # backwards
    risks: list[str] = attrs.Factory(list)
    limited: list[ir.Node] = attrs.Factory(list)  # agents with `max_messages`
    matched: list[ir.Node] = attrs.Factory(list)  # barriers
    end: Feed | None = None  # where the walk could go no further

    def limit(self) -> int | None:
        agents = (node.stage for node in self.limited if isinstance(node.stage, ir.Agent))
        return min((agent.settings["max_messages"] for agent in agents), default=None)


class Pace:
    def __init__(self, flow: Flow, search: Search, once: Set[ir.Graph], *, private: bool) -> None:
        """`once` has the private graphs that give exactly one output for each input."""
        self._flow, self._search, self._once, self._private = flow, search, once, private
        self._known: dict[tuple[ir.Node, str], tuple[Feed, Hashable]] = {}

    def answers_once(self) -> bool:
        trail = Trail("in")
        for _ in islice(self._walk(self._flow.graph.output, trail), LOOK_BACK):
            pass
        whole = [strand.source.node for strand in trail.end or ()] == [self._flow.graph.input]
        return whole and not (trail.risks or trail.limited or filters_on(trail.way))

    def trails(self, barrier: ir.Node, names: Sequence[str]) -> list[Trail]:
        """Two sides, back to where they part. Empty if one is seeded, or they are unrelated."""
        trails = [Trail(name) for name in names]
        walks = [islice(self._walk(barrier, trail), LOOK_BACK) for trail in trails]
        passed: list[dict[Hashable, tuple[int, ...]]] = [{}, {}]
        # In step, so that two short branches meet without a walk up all that lies before them.
        for keys in zip_longest(*walks):
            for side, key in enumerate(keys):
                if key is not None:
                    passed[side].setdefault(key, tuple(map(len, _lists(trails[side]))))
                    if key in passed[1 - side]:
                        for trail, marks in zip(trails, passed, strict=True):
                            for items, mark in zip(_lists(trail), marks[key], strict=True):
                                del items[mark:]
                        return trails
        ends = [trail.end or [] for trail in trails]
        seeded = {any(strand.source.node in self._seeded for strand in end) for end in ends}
        if len(seeded) > 1 or not all(map(self._is_from_input, ends)):
            return []
        for trail, end in zip(trails, ends, strict=True):
            trail.way.clear()  # with no fork in sight, filters cannot be compared
            if len(end) > 1:
                trail.risks.append(f"merges {len(end)} streams at {_named(_merger(end))}")
        return trails

    def _is_from_input(self, end: Feed) -> bool:
        return len(end) > 1 or any(strand.source.node is self._flow.graph.input for strand in end)

    def _walk(self, node: ir.Node, trail: Trail) -> Iterator[Hashable]:
        """Go back queue by queue. Equal keys mean values of the same inputs, in the same order."""
        port = trail.name
        while True:
            if (node, port) in self._lossy:
                trail.risks.append(f"has a buffer that drops values before {_named(node)}")
            feed, key = self._feed(node, port)
            if len(feed) == 1:
                trail.way += reversed(feed[0].way)
            yield key
            if len(feed) != 1 or not self._can_cross(source := feed[0].source):
                trail.end = feed
                return
            node, port = source.node, "in"
            match node.stage:
                case ir.Barrier(matched=matched):
                    port = self._leading_side(node)
                    trail.matched += [node] * matched
                case ir.Agent(settings=settings) if "max_messages" in settings:
                    trail.limited.append(node)
                case ir.Try() if source.name != EITHER:
                    trail.risks.append(f"takes only one of the two outputs of {_named(node)}")
                case ir.Try() | ir.Race() if not self._answers_once(node):
                    trail.risks.append(f"can get no value, or several, from {_named(node)}")

    def _can_cross(self, source: ir.Port) -> bool:
        node = source.node
        if isinstance(node.stage, ir.Agent):
            return source.name == "out"
        return node is not self._flow.graph.input and not isinstance(
            node.stage, ir.Initial | ir.Protocol
        )

    def _answers_once(self, node: ir.Node) -> bool:
        return all(graph in self._once for graph in private_graphs(node.stage))

    def _leading_side(self, barrier: ir.Node) -> str:
        """A barrier that keeps pace gives one value for each at any side that has no seed."""
        sides = self._flow.awaited(barrier)
        return min(sides, key=lambda n: any(w.source.node in self._seeded for w in sides[n]))

    def _feed(self, node: ir.Node, port: str) -> tuple[Feed, Hashable]:
        if (node, port) not in self._known:
            feed = self._feeds.of(self._flow.awaited(node)[port])
            strands = ((strand.source, frozenset(conditions_on(strand.way))) for strand in feed)
            key = feed[0].source if len(feed) == 1 else frozenset(Counter(strands).items())
            self._known[node, port] = feed, key
        return self._known[node, port]

    @cached_property
    def _feeds(self) -> Feeds:
        return Feeds(self._flow, self._search, self._is_clear)

    def _is_clear(self, node: ir.Node) -> bool:
        """A private instance has one input at a time, so there a queue lets none overtake."""
        match node.stage:
            case ir.Pass() | ir.Map() | ir.Filter() | ir.Buffer():
                return True
            case ir.Initial() | ir.Barrier() | ir.Protocol() | ir.Try():
                return False
            case ir.Agent(settings=settings) if "max_messages" in settings:
                return False
            case ir.Race() if not self._answers_once(node):
                return False
        return self._private and (node, "in") not in self._lossy

    @cached_property
    def _lossy(self) -> set[tuple[ir.Node, str]]:
        if not self._flow.nodes(ir.Buffer):
            return set()
        return {queue for queue, policy in queue_policies(self._flow.graph) if policy._drops}

    @cached_property
    def _seeded(self) -> set[ir.Node]:
        """The nodes that a seed reaches by itself, with no barrier on the way."""

        def after(node: ir.Node) -> list[ir.Node]:
            targets = (wire.target.node for wire in self._flow.leaving[node])
            return [target for target in targets if not isinstance(target.stage, ir.Barrier)]

        return reach(self._flow.nodes(ir.Initial), after)


def _lists(trail: Trail) -> tuple[list[Any], ...]:
    return trail.way, trail.risks, trail.limited, trail.matched


def _merger(feed: Feed) -> ir.Node:
    """The node at which the strands have all come together."""
    for wires in zip(*(strand.way[::-1] for strand in feed), strict=False):
        if len(set(wires)) > 1:
            merging: ir.Wire = wires[0]
            return merging.target.node
    return feed[0].source.node


def _named(node: ir.Node) -> str:
    return f"`{node.name}` ({node.span.where})"
