"""`warning[endless]`: a loop that no value can drop out of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from .. import ir as ir
from ..diagnostics import Diagnostic
from .flow import Flow, carries_data, closing_wire, private_graphs, show_loop
from .walks import loops, reach


def endless_loops(flows: Iterable[Flow]) -> Iterator[Diagnostic]:
    """`flows` has each private graph before any graph that runs it."""
    answering: set[ir.Graph] = set()  # those that give an output for every input
    for flow in flows:
        after = partial(_always_after, flow, answering)
        for loop in loops(flow.graph.nodes, after):
            yield Diagnostic(
                "endless",
                f"nothing ends the loop {show_loop(loop)}",
                closing_wire(flow, loop).span,
                "a value that enters it goes round for ever\n"
                "put a `filter` on the way back, or give an agent on it `max_messages`",
                "warning",
            )
        if flow.graph.output in reach([flow.graph.input], after):
            answering.add(flow.graph)


def _always_after(flow: Flow, answering: set[ir.Graph], node: ir.Node) -> list[ir.Node]:
    """Where a value is sure to go from the node, unless something fails."""
    match node.stage:
        case ir.Filter() | ir.Barrier() | ir.Protocol():
            return []
        case ir.Agent(settings=settings) if "max_messages" in settings:
            return []
        case ir.Race() | ir.Try() if answering.isdisjoint(private_graphs(node.stage)):
            return []
    return [
        wire.target.node
        for wire in flow.leaving[node]
        if wire.source.name == "out" and carries_data(wire)
    ]
