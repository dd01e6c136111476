"""`warning[unpaired]`: a plain barrier's sides come from one fork through different filters."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from kernel._types import preview

from .. import ir as ir
from ..diagnostics import Diagnostic
from .filters import is_exact, keeps_values, stream_at
from .flow import Flow, show_filters
from .search import Search
from .spelling import conditions_on, filters_on

_LOOK_BACK = 256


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
    for length in range(1, _LOOK_BACK):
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
                f"{lone} has no partner, and is stuck",
                "filter before the split or after the barrier; to take either side, use `merge`",
                "`barrier(matched)` drops such a value, and `barrier(arrival)` pairs across inputs",
            ]
        ),
        "warning",
    )
