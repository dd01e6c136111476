"""`warning[gap]` and `warning[unpaired]`: values that filters let through, or hold back."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile

import attrs

from kernel._types import Type, preview

from .. import ir as ir
from ..diagnostics import Diagnostic
from ..expressions.names import spelling
from ..values.search import Search, Test
from .flow import Flow, carries_data, is_relay, warning
from .walks import walk

_LOOK_BACK = 64  # for the filters before a stream
_LONGEST_SIDE = 256  # from a barrier back to its fork
_LISTED = 8
# Streams that merge are each followed down the same wires, so some limit must keep that linear.
_STEPS_PER_WIRE = 64


@attrs.frozen
class _Stream:
    """The values of `type` that pass every guard, and then go through `vias`."""

    type: Type
    guards: tuple[Test, ...] = ()
    vias: tuple[ir.Function, ...] = ()

    def along(self, wires: Sequence[ir.Wire]) -> _Stream:
        """What is left after these wires, and the relays and filters that they lead to."""
        guards, vias = self.guards, self.vias
        for wire in wires:
            vias += (wire.via,) if wire.via else ()
            if isinstance(stage := wire.target.node.stage, ir.Filter):
                guards += (Test(stage.expression, (*vias, stage.function)),)
        return _Stream(self.type, guards, vias)


def _stream_at(flow: Flow, port: ir.Port) -> _Stream | None:
    """What leaves the port, given the filters before it. None if that is too far to look."""
    wires: list[ir.Wire] = []
    while _keeps_values(node := port.node) and len(flow.entering[node]) == 1:
        if len(wires) == _LOOK_BACK:
            return None
        wires += flow.entering[node]
        port = wires[-1].source
    if isinstance(stage := node.stage, ir.Filter):
        guard = Test(stage.expression, (stage.function,))
        return _Stream(stage.input_type, (guard,)).along(wires[::-1])
    return _Stream(node.outputs[port.name]).along(wires[::-1])


def _keeps_values(node: ir.Node) -> bool:
    return is_relay(node) or isinstance(node.stage, ir.Filter)


def gaps(flow: Flow, search: Search) -> Iterator[Diagnostic]:
    filters = flow.nodes(ir.Filter)
    if len(filters) < 2:
        return

    def relays_before(node: ir.Node) -> list[ir.Node]:
        return [wire.source.node for wire in flow.entering[node] if is_relay(wire.source.node)]

    def data_before(node: ir.Node) -> list[ir.Node]:
        sources = (wire.source.node for wire in flow.entering[node] if carries_data(wire))
        return [source for source in sources if not isinstance(source.stage, ir.Barrier)]

    filtering = set(walk(filters, relays_before))
    delivering = set(walk([flow.graph.output], data_before))
    splitter = _Splitter(flow, filtering, delivering, _STEPS_PER_WIRE * len(flow.graph.wires))
    for port in dict.fromkeys(wire.source for wire in flow.graph.wires):
        if port.node is flow.graph.input or not is_relay(port.node):
            branches = splitter.branches(port)
            if len(branches) > 1 and (stream := _stream_at(flow, port)):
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
        ways: list[tuple[ir.Wire, ...]] = [(wire,) for wire in self.flow.out_of(port)]
        found, seen = [], set()
        for way in ways:
            wire = way[-1]
            node = wire.target.node
            self.steps -= len(way)
            if self.steps < 0:
                return []
            if node not in self.filtering:
                is_data = wire.target.name == "in" or isinstance(node.stage, ir.Protocol)
                if is_data and node in self.delivering:
                    return []
            elif node not in seen:
                seen.add(node)
                if is_relay(node):
                    before = way if wire.via else way[:-1]
                    ways += [(*before, following) for following in self.flow.leaving[node]]
                else:
                    found.append(way)
        return found


def _gap(stream: _Stream, ways: list[tuple[ir.Wire, ...]], search: Search) -> Iterator[Diagnostic]:
    ways.sort(key=lambda way: way[-1].span.start)
    tests = [stream.along(way).guards[-1] for way in ways]
    if not all(test.probe for test in tests):
        return
    example = search.find(stream.type, stream.guards, tests)
    if example and _differ(stream, tests, search):
        message = f"the value {preview(*example)} passes none of the filters that split this stream"
        fails = [f"it fails {one}" for one in _shown([way[-1].target.node for way in ways])]
        remedy = "widen one; or to drop such values on purpose, add `filter(...) ; discard`"
        yield warning("gap", message, ways[0][-1].span, *fails, remedy)


def _differ(stream: _Stream, tests: list[Test], search: Search) -> bool:
    """Filters that pass the same values select them for several readers, and split nothing."""
    return any(
        search.find(stream.type, (*stream.guards, passed), [failed])
        for other in tests[1:]
        for passed, failed in ((other, tests[0]), (tests[0], other))
    )


def unpaired_barriers(flow: Flow, search: Search) -> Iterator[Diagnostic]:
    for node in flow.graph.nodes:
        if isinstance(kind := node.stage, ir.Barrier) and not (kind.matched or kind.arrival):
            found = (_compare(flow, search, *fork) for fork in _forks(flow, node))
            if diagnostic := next(filter(None, found), None):
                yield diagnostic


def _forks(flow: Flow, barrier: ir.Node) -> Iterator[tuple[list[ir.Wire], list[ir.Wire]]]:
    """Pairs of ways from one port to two sides of the barrier, with no merge on either."""
    ways = [wires for wires in flow.awaited(barrier).values() if len(wires) == 1]  # backwards
    passed: dict[ir.Port, tuple[list[ir.Wire], int]] = {}
    apart = len(ways)
    # In step, so that two short branches meet without a walk up all that lies before them.
    for length in range(1, _LONGEST_SIDE):
        if apart < 2 or not ways:
            return
        for way in ways:
            port = way[-1].source
            other, end = passed.setdefault(port, (way, length))
            if other is not way:
                apart -= 1
                yield other[:end][::-1], way[::-1]
            elif end == length and port.name == "out" and port.node is not barrier:
                wires = next(iter(flow.awaited(port.node).values()), [])
                way += wires if len(wires) == 1 else []
        ways = [way for way in ways if len(way) > length]


def _compare(
    flow: Flow, search: Search, one: list[ir.Wire], other: list[ir.Wire]
) -> Diagnostic | None:
    if _conditions_on(one) == _conditions_on(other):
        return None
    lone = "a value that passes only one side"
    direct = [list(takewhile(lambda w: _keeps_values(w.target.node), way)) for way in (one, other)]
    stream = _stream_at(flow, one[0].source)
    if stream and _filters_on([*direct[0], *direct[1]]) == _filters_on([*one, *other]):
        left, right = (stream.along(way) for way in direct)
        own = len(stream.guards)
        if all(test.is_exact for test in left.guards[own:] + right.guards[own:]):
            examples = (
                search.find(stream.type, passing.guards, [test])
                for passing, failing in ((left, right), (right, left))
                for test in failing.guards[own:]
            )
            if (example := next(filter(None, examples), None)) is None:
                return None
            lone = f"{lone}, such as {preview(*example)},"
    shown = {way[-1].target.name: ", ".join(_shown(_filters_on(way))) for way in (one, other)}
    sides = [f"`{name}` is behind {filters or 'no filter'}" for name, filters in shown.items()]
    return warning(
        "unpaired",
        "the sides of this barrier come from one source through different filters",
        max((way[-1].span for way in (one, other)), key=lambda span: span.start),
        *sorted(sides),
        f"{lone} has no partner, and is stuck",
        "filter before the split or after the barrier; to take either side, use `merge`",
        "`barrier(matched)` drops such a value, and `barrier(arrival)` pairs across inputs",
    )


def _filters_on(way: Sequence[ir.Wire]) -> list[ir.Node]:
    return [wire.target.node for wire in way if isinstance(wire.target.node.stage, ir.Filter)]


def _conditions_on(way: Sequence[ir.Wire]) -> set[Hashable]:
    """Each filter, with whoever made the values that it judges: two agents may answer apart."""
    found: set[Hashable] = set()
    maker = None
    for node in (wire.target.node for wire in way):
        if isinstance(node.stage, ir.Filter):
            found.add((spelling(node.stage.expression), maker))
        elif not _keeps_values(node) and not isinstance(node.stage, ir.Map | ir.Barrier):
            maker = node
    return found


def _shown(filters: Sequence[ir.Node]) -> list[str]:
    shown = [f"`{' '.join(n.span.text[:200].split())}` ({n.span.where})" for n in filters[:_LISTED]]
    return shown + [f"{len(filters) - _LISTED} more"] * (len(filters) > _LISTED)
