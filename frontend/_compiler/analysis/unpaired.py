"""`warning[unpaired]`: one source feeds two sides of a barrier through different filters."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile

import attrs

from kernel._types import preview

from .. import ir as ir
from ..diagnostics import Diagnostic
from ..syntax import tree
from .filters import is_exact, keeps_values, stream_at
from .flow import Flow, show_filters
from .search import Search
from .walks import reach

_LAYOUT = ("span", "depth")
_LOOK_BACK = 256


def unpaired_barriers(flow: Flow, search: Search) -> Iterator[Diagnostic]:
    filtered = reach(flow.nodes(ir.Filter), lambda n: [w.target.node for w in flow.leaving[n]])
    for barrier in filter(filtered.__contains__, flow.nodes(ir.Barrier)):
        for one, other in _forks(flow, barrier):
            if diagnostic := _compare(flow, search, one, other):
                yield diagnostic
                break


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
    if _conditions(one) == _conditions(other):
        return None
    lone = "a value that passes only one side"
    direct = [list(takewhile(lambda w: keeps_values(w.target.node), way)) for way in (one, other)]
    stream = stream_at(flow, one[0].source)
    if stream and _filters([*direct[0], *direct[1]]) == _filters([*one, *other]):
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
    sides = [
        f"`{way[-1].target.name}` is behind {', '.join(show_filters(_filters(way))) or 'no filter'}"
        for way in (one, other)
    ]
    return Diagnostic(
        "unpaired",
        "the sides of this barrier come from one source through different filters",
        max((way[-1].span for way in (one, other)), key=lambda span: span.start),
        "\n".join(
            [
                *sorted(sides),
                f"{lone} waits for ever, or pairs with a later one",
                "filter before the split or after the barrier; to take either side, use `merge`",
            ]
        ),
        "warning",
    )


def _filters(way: Sequence[ir.Wire]) -> list[ir.Node]:
    return [wire.target.node for wire in way if isinstance(wire.target.node.stage, ir.Filter)]


def _conditions(way: Sequence[ir.Wire]) -> set[Hashable]:
    """Each filter, with whoever made the values that it judges: two agents may answer apart."""
    found: set[Hashable] = set()
    maker = None
    for node in (wire.target.node for wire in way):
        if isinstance(node.stage, ir.Filter):
            found.add((_spelling(node.stage.expression), maker))
        elif not keeps_values(node) and not isinstance(node.stage, ir.Map | ir.Barrier):
            maker = node
    return found


def _spelling(syntax: object) -> Hashable:
    """Equal for expressions that differ only in layout."""
    match syntax:
        case tree.Access(target=tree.This()):
            return tree.Variable, syntax.field.text
        case tree.Syntax():
            names = [name for name in attrs.fields_dict(type(syntax)) if name not in _LAYOUT]
            return type(syntax), *[_spelling(getattr(syntax, name)) for name in names]
        case tuple():
            return tuple(map(_spelling, syntax))
    return syntax
