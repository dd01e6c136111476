"""`warning[may-block]`: a loop on which every queue is bounded."""

from __future__ import annotations

from collections.abc import Iterator

from kernel._buffers import find_cuts, spread_policies
from kernel.policies import Linear

from .. import ir as ir
from ..diagnostics import Diagnostic
from .flow import Flow, closing_wire, is_relay, show_loop
from .walks import loops


def queue_faults(flow: Flow) -> Iterator[Diagnostic]:
    roomy = _never_full(flow.graph)

    def after(node: ir.Node) -> list[ir.Node]:
        targets = (wire.target for wire in flow.leaving[node])
        return [port.node for port in targets if (port.node, port.name) not in roomy]

    for loop in loops(flow.graph.nodes, after):
        yield Diagnostic(
            "may-block",
            f"every queue on the loop {show_loop(loop)} is bounded",
            closing_wire(flow, loop).span,
            "once they are all full, each stage waits for the next, and none can go on\n"
            "take the `buffer` off one of them, or let it drop values: `buffer(newest: 8)`",
            "warning",
        )


def _never_full(graph: ir.Graph) -> set[tuple[ir.Node, str]]:
    """The inputs whose queue is unbounded, or drops values, and so never blocks a writer."""
    wires = [(wire.source.node, wire.target.node, wire.target.name) for wire in graph.wires]
    fused = [n for n in graph.nodes if is_relay(n) or isinstance(n.stage, ir.Map | ir.Filter)]
    queued = {*graph.nodes} - {*fused}
    buffers = {n: n.stage.as_policy() for n in fused if isinstance(n.stage, ir.Buffer)}
    policies = spread_policies(wires, buffers, queued)
    queues = [(node, port) for _, node, port in wires if node in queued]
    queues += [wires[cut][1:] for cut in find_cuts(fused, wires)[1]]
    found = ((queue, policies.get(queue, Linear())) for queue in queues)
    return {queue for queue, policy in found if policy._drops or policy._capacity is None}
