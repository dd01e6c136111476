"""`warning[gap]`: filters split a stream, and some value passes none of them."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from kernel._types import preview

from .. import ir as ir
from ..diagnostics import Diagnostic
from .filters import Stream, Test, is_searchable, stream_at
from .flow import Flow, carries_data, is_relay, show_filters
from .search import Search
from .walks import reach

# Streams that merge are each followed down the same wires, so some limit must keep that linear.
_STEPS_PER_WIRE = 64


def gaps(flow: Flow, search: Search) -> Iterator[Diagnostic]:
    filters = flow.nodes(ir.Filter)
    if len(filters) < 2:
        return

    def relays_before(node: ir.Node) -> list[ir.Node]:
        return [wire.source.node for wire in flow.entering[node] if is_relay(wire.source.node)]

    def data_before(node: ir.Node) -> list[ir.Node]:
        sources = (wire.source.node for wire in flow.entering[node] if carries_data(wire))
        return [source for source in sources if not isinstance(source.stage, ir.Barrier)]

    splitter = _Splitter(
        flow,
        reach(filters, relays_before),
        reach([flow.graph.output], data_before),
        _STEPS_PER_WIRE * len(flow.graph.wires),
    )
    for port in dict.fromkeys(wire.source for wire in flow.graph.wires):
        if port.node is flow.graph.input or not is_relay(port.node):
            branches = splitter.branches(port)
            if len(branches) > 1 and (stream := stream_at(flow, port)):
                yield from _gap(stream, branches, search)


@attrs.define(eq=False, repr=False)
class _Splitter:
    flow: Flow
    filtering: set[ir.Node]  # filters, and the relays that lead straight to one
    delivering: set[ir.Node]  # those whose data reaches the output with no barrier to wait at
    steps: int

    def branches(self, port: ir.Port) -> list[tuple[ir.Wire, ...]]:
        """The way to each filter on the port's stream, or none if its values go on unfiltered.

        Of the wires before the last, a way keeps only those that change a value.
        """
        leaving = self.flow.leaving
        ways: list[tuple[ir.Wire, ...]] = [(wire,) for wire in self.flow.out_of(port)]
        found, seen = [], set()
        for way in ways:
            wire = way[-1]
            node = wire.target.node
            self.steps -= len(way)
            if self.steps < 0:
                return []
            if node not in self.filtering:
                if node in self.delivering and (
                    wire.target.name == "in" or isinstance(node.stage, ir.Protocol)
                ):
                    return []
            elif node not in seen:
                seen.add(node)
                if is_relay(node):
                    before = way if wire.via else way[:-1]
                    ways += [(*before, following) for following in leaving[node]]
                else:
                    found.append(way)
        return found


def _gap(stream: Stream, ways: list[tuple[ir.Wire, ...]], search: Search) -> Iterator[Diagnostic]:
    ways.sort(key=lambda way: way[-1].span.start)
    tests = [stream.along(way).guards[-1] for way in ways]
    example = search.failing(stream, tests) if all(map(is_searchable, tests)) else None
    if example and _differ(stream, tests, search):
        shown = show_filters([way[-1].target.node for way in ways])
        yield Diagnostic(
            "gap",
            f"the value {preview(example.value)} passes none of the filters that split this stream",
            ways[0][-1].span,
            "\n".join(
                [
                    *(f"it fails {one}" for one in shown),
                    "widen one; or to drop such values on purpose, add `filter(...) ; discard`",
                ]
            ),
            "warning",
        )


def _differ(stream: Stream, tests: list[Test], search: Search) -> bool:
    """Filters that pass the same values select them for several readers, and split nothing."""
    return any(
        search.failing(attrs.evolve(stream, guards=(*stream.guards, passed)), [failed])
        for other in tests[1:]
        for passed, failed in ((other, tests[0]), (tests[0], other))
    )
