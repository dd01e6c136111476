"""`warning[unpaired]`: a plain barrier's sides come from one fork, and can fall out of step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, islice, takewhile

from kernel._types import preview

from .. import ir as ir
from ..diagnostics import Diagnostic
from .filters import is_exact, keeps_values, stream_at
from .flow import Flow, private_graphs, show_filters
from .pace import LOOK_BACK, Pace, Trail
from .search import Search
from .spelling import conditions_on, filters_on
from .walks import reach

_REMEDY = "to pair only values of the same input, write `barrier(matched)`"


def unpaired_barriers(flows: Mapping[ir.Graph, Flow], search: Search) -> Iterator[Diagnostic]:
    """`flows` has each private graph before any graph that runs it, and so `main` last."""
    if not any(flow.nodes(ir.Barrier) for flow in flows.values()):
        return
    guards = [n for flow in flows.values() for n in (*flow.nodes(ir.Race), *flow.nodes(ir.Try))]
    guarded = {graph for node in guards for graph in private_graphs(node.stage)}
    once: set[ir.Graph] = set()
    for place, (graph, flow) in enumerate(flows.items(), 1):
        pace = Pace(flow, search, once, private=place < len(flows))
        if graph in guarded and pace.answers_once():
            once.add(graph)
        yield from _in_graph(flow, search, pace)


def _in_graph(flow: Flow, search: Search, pace: Pace) -> Iterator[Diagnostic]:
    found: dict[ir.Node, Diagnostic] = {}
    followers: dict[ir.Node, list[ir.Node]] = defaultdict(list)  # of each matched barrier
    behind: dict[ir.Node, list[tuple[list[Trail], Trail, ir.Node]]] = defaultdict(list)
    for barrier in flow.nodes(ir.Barrier):
        names, forks = list(flow.awaited(barrier)), list(_forks(flow, barrier))
        if diagnostic := next(filter(None, (_compare(flow, search, *f) for f in forks)), None):
            found[barrier] = diagnostic
            continue
        for pair in islice(combinations(names, 2), 2 * len(names)):
            trails = pace.trails(barrier, pair)
            if reasons := _reasons(trails, filters_agree=len(forks) >= len(names) - 1):
                found[barrier] = _out_of_step(flow, barrier, trails, reasons)
                break
            for trail in trails:
                for inner in trail.matched:
                    followers[inner].append(barrier)
                    behind[barrier].append((trails, trail, inner))
    # A matched barrier whose sides fall out of step drops values, or lets them overtake.
    uneven = reach(found, followers.__getitem__)
    for barrier in flow.nodes(ir.Barrier):
        kind = barrier.stage
        is_plain = isinstance(kind, ir.Barrier) and not (kind.matched or kind.arrival)
        if is_plain and barrier in uneven:
            if barrier not in found:
                trails, trail, inner = next(way for way in behind[barrier] if way[2] in uneven)
                reason = f"`{trail.name}` is behind `barrier(matched)` ({inner.span.where})"
                found[barrier] = _out_of_step(flow, barrier, trails, [reason])
            yield found[barrier]


def _reasons(trails: list[Trail], *, filters_agree: bool) -> list[str]:
    limits_differ = len({trail.limit() for trail in trails}) > 1
    filters_differ = not filters_agree and (
        len({frozenset(conditions_on(trail.way[::-1])) for trail in trails}) > 1
    )
    reasons = []
    for trail in trails:
        risks = trail.risks[:3]
        if limits_differ and trail.limited:
            agent = trail.limited[0]
            risks.append(f"ends at the `max_messages` of `{agent.name}` ({agent.span.where})")
        if filters_differ and (filters := filters_on(trail.way[::-1])):
            risks.append(f"is behind {', '.join(show_filters(filters))}")
        reasons += [f"`{trail.name}` {risk}" for risk in risks]
    return reasons


def _out_of_step(flow: Flow, barrier: ir.Node, sides: list[Trail], why: list[str]) -> Diagnostic:
    wires = [wire for side in sides for wire in flow.awaited(barrier)[side.name]]
    return Diagnostic(
        "unpaired",
        "the sides of this barrier come from one source, but one can lose, gain or reorder values",
        max((wire.span for wire in wires), key=lambda span: span.start),
        "\n".join([*why, "a value then waits for ever, or pairs with another input's", _REMEDY]),
        "warning",
    )


def _forks(flow: Flow, barrier: ir.Node) -> Iterator[tuple[list[ir.Wire], list[ir.Wire]]]:
    """Pairs of ways from one port to two sides of the barrier, with no merge on either."""
    ways = [wires for wires in flow.awaited(barrier).values() if len(wires) == 1]  # backwards
    passed: dict[ir.Port, tuple[list[ir.Wire], int]] = {}
    apart = len(ways)
    # In step, so that two short branches meet without a walk up all that lies before them.
    for length in range(1, LOOK_BACK):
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
    if conditions_on(one) == conditions_on(other):
        return None
    lone = "a value that passes only one side"
    direct = [list(takewhile(lambda w: keeps_values(w.target.node), way)) for way in (one, other)]
    stream = stream_at(flow, one[0].source)
    if stream and filters_on([*direct[0], *direct[1]]) == filters_on([*one, *other]):
        left, right = (stream.along(way) for way in direct)
        own = len(stream.guards)
        if all(map(is_exact, left.guards[own:] + right.guards[own:])):
            examples = (
                search.failing(passing, [test])
                for passing, failing in ((left, right), (right, left))
                for test in failing.guards[own:]
            )
            if (example := next(filter(None, examples), None)) is None:
                return None
            lone = f"{lone}, such as {preview(example.value)},"
    shown = {way[-1].target.name: ", ".join(show_filters(filters_on(way))) for way in (one, other)}
    sides = [f"`{name}` is behind {filters or 'no filter'}" for name, filters in shown.items()]
    return Diagnostic(
        "unpaired",
        "the sides of this barrier come from one source through different filters",
        max((way[-1].span for way in (one, other)), key=lambda span: span.start),
        "\n".join(
            [
                *sorted(sides),
                f"{lone} waits for ever, or pairs with a later one",
                "filter before the split or after the barrier; to take either side, use `merge`",
                _REMEDY,
            ]
        ),
        "warning",
    )
