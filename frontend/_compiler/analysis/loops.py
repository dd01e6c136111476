"""Loops that no value drops out of (`endless`), or whose queues are all bounded (`may-block`)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from kernel._buffers import find_cuts, spread_policies
from kernel.policies import Bounded, SingleSlot

from .. import ir as ir
from ..diagnostics import Diagnostic
from .flow import Flow, carries_data, closing_wire, is_relay, private_graphs, show_loop, warning
from .walks import loops, walk


def endless_loops(flows: Iterable[Flow]) -> Iterator[Diagnostic]:
    """`flows` has each private graph before any graph that runs it."""
    answering: set[ir.Graph] = set()  # those that give an output for every input
    for flow in flows:
        after = partial(_always_after, flow, answering)
        for loop in loops(flow.graph.nodes, after):
            message = f"nothing ends the loop {show_loop(loop)}"
            why = "a value that enters it goes round for ever"
            remedy = "put a `filter` on the way back, or give an agent on it `max_messages`"
            yield warning("endless", message, closing_wire(flow, loop).span, why, remedy)
        if flow.graph.output in walk([flow.graph.input], after):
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
    wires = (wire for wire in flow.leaving[node] if wire.source.name == "out")
    return [wire.target.node for wire in wires if carries_data(wire)]


def queue_faults(flow: Flow) -> Iterator[Diagnostic]:
    blocking = _blocking(flow.graph)

    def after(node: ir.Node) -> list[ir.Node]:
        targets = (wire.target for wire in flow.leaving[node])
        return [port.node for port in targets if (port.node, port.name) in blocking]

    for loop in loops(flow.graph.nodes, after):
        message = f"every queue on the loop {show_loop(loop)} is bounded"
        why = "once they are all full, each stage waits for the next, and none can go on"
        remedy = "take the `buffer` off one of them, or let it drop values: `buffer(newest: 8)`"
        yield warning("may-block", message, closing_wire(flow, loop).span, why, remedy)


def _blocking(graph: ir.Graph) -> set[tuple[ir.Node, str]]:
    """The inputs that can hold up a writer: all but the queues that grow, or drop values."""
    wires = [(wire.source.node, wire.target.node, wire.target.name) for wire in graph.wires]
    fused = [n for n in graph.nodes if is_relay(n) or isinstance(n.stage, ir.Map | ir.Filter)]
    queued = {*graph.nodes} - {*fused}
    buffers = {n: n.stage.as_policy() for n in fused if isinstance(n.stage, ir.Buffer)}
    policies = spread_policies(wires, buffers, queued)
    queues = [(node, port) for _, node, port in wires if node in queued]
    queues += [wires[cut][1:] for cut in find_cuts(fused, wires)[1]]
    roomy = {queue for queue in queues if not isinstance(policies.get(queue), Bounded | SingleSlot)}
    return {(node, port) for _, node, port in wires} - roomy
