"""What feeds each queue: the nearest ports whose values reach it with no queue in between.

Two queues with the same feed get values of the same inputs in the same order, because a value
reaches all its destinations in one transaction.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, islice, product, takewhile
from typing import TypeAlias

import attrs

from .. import ir as ir
from .filters import Stream, is_exact, keeps_values, stream_at
from .flow import Flow
from .search import Search
from .spelling import are_opposite, filters_on
from .walks import components

EITHER = "either"  # stands for both outputs of a `try`, merged again

_MOST_STRANDS = 32
_LONGEST = 64
_MOST_CASES = 32


@attrs.frozen(eq=False, repr=False)
class Strand:
    source: ir.Port
    way: tuple[ir.Wire, ...] = ()


Feed: TypeAlias = list[Strand]


class Feeds:
    def __init__(self, flow: Flow, search: Search, is_clear: Callable[[ir.Node], bool]) -> None:
        """Strands go through the nodes that are clear, unless those form a loop."""
        self._flow, self._search = flow, search
        self._leaving: dict[ir.Node, Feed] = {}
        clear = dict.fromkeys(n for n in flow.graph.nodes if flow.entering[n] and is_clear(n))

        def before(node: ir.Node) -> list[ir.Node]:
            return [w.source.node for w in flow.awaited(node)["in"] if w.source.node in clear]

        for node, *others in components(clear, before):
            if not others and node not in before(node):
                feed = self.of(flow.awaited(node)["in"])
                if len(feed) <= _MOST_STRANDS and all(len(s.way) < _LONGEST for s in feed):
                    self._leaving[node] = feed

    def of(self, wires: Iterable[ir.Wire]) -> Feed:
        """The feed of these wires, merged. Strands that share out one stream count as one."""
        by_source: dict[ir.Port, Feed] = defaultdict(list)
        for wire in wires:
            known = self._leaving.get(wire.source.node) if wire.source.name == "out" else None
            for strand in known or [Strand(wire.source)]:
                by_source[strand.source].append(Strand(strand.source, (*strand.way, wire)))
        for source, strands in by_source.items():
            by_source[source] = self._rejoined(strands)
        for source in [port for port in by_source if port.name == "failed"]:
            out = ir.Port(source.node, "out")
            both = by_source[source] + by_source.get(out, [])
            if (
                out in by_source
                and len(both) == 2
                and not any(filters_on(s.way[:-1]) for s in both)
            ):
                del by_source[source], by_source[out]
                either = ir.Port(source.node, EITHER)
                by_source[either].append(Strand(either, both[1].way))
        return [strand for strands in by_source.values() for strand in strands]

    def _rejoined(self, strands: Feed) -> Feed:
        if not 1 < len(strands) <= _MOST_STRANDS:
            return strands
        rows = zip(*(strand.way for strand in strands), strict=False)
        shared = tuple(row[0] for row in takewhile(lambda row: len(set(row)) == 1, rows))
        branches = [strand.way[len(shared) : -1] for strand in strands]
        if not all(branches) or not self._share_out(branches):
            return strands
        # The other stages stay on the way, so that a later filter is known to judge new values.
        rest = [wire for way in branches for wire in way if not keeps_values(wire.target.node)]
        return [Strand(strands[0].source, (*shared, *rest, strands[0].way[-1]))]

    def _share_out(self, branches: Sequence[Sequence[ir.Wire]]) -> bool:
        """Whether each value at the fork passes the filters of exactly one branch."""
        direct = [list(takewhile(lambda w: keeps_values(w.target.node), way)) for way in branches]
        filters = [filters_on(way) for way in direct]
        if not all(filters) or filters != [filters_on(way) for way in branches]:
            return False
        if not (stream := stream_at(self._flow, branches[0][0].source)):
            return False
        tests = [stream.along(way).guards[len(stream.guards) :] for way in direct]
        match tests:
            case [[one], [other]] if are_opposite(one.filter.expression, other.filter.expression):
                return True
        cases = list(islice(product(*tests), _MOST_CASES + 1))
        if len(cases) > _MOST_CASES or not all(is_exact(test) for row in tests for test in row):
            return False
        twice = (Stream(stream.type, stream.guards + a + b) for a, b in combinations(tests, 2))
        failing = self._search.failing
        return not any(failing(stream, c) for c in cases) and not any(failing(s, []) for s in twice)
