"""`warning[may-block]`.

Which policy a queue gets is the planner's rule, so it is asked, about an outline of the graph.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernel import net
from kernel.net._graph import Stage, Worker

from ..._runtime.lower import _POLICIES
from .. import ir as ir
from ..diagnostics import Diagnostic
from .flow import Flow, closing_wire, is_relay, show_loop
from .walks import loops


class _Task(Worker):
    """Any stage that has a queue at each input."""

    def __init__(self, inputs: tuple[str, ...] = ("in",)) -> None:
        self._inputs = inputs

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._inputs


def queue_faults(flow: Flow) -> Iterator[Diagnostic]:
    named = {f"`{node.path}`": node for node in flow.graph.nodes}
    queues = _outline(flow.graph, named)._plan.queues
    roomy = {
        (named.get(queue.port.node.name), queue.port.name)
        for queue in queues
        if queue.policy._drops or queue.policy._capacity is None
    }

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


def _outline(graph: ir.Graph, named: dict[str, ir.Node]) -> net.Network:
    network = net.Network()
    firsts, lasts = {}, {}
    for name, node in named.items():
        firsts[node] = lasts[node] = network.add(_stage(node), name)
        if isinstance(node.stage, ir.Barrier):
            # With a task on the loop, the planner adds no queue of its own to a barrier's loop.
            lasts[node] = network.add(_Task())
            network.wire(firsts[node], lasts[node])
    for wire in graph.wires:
        network.wire(lasts[wire.source.node], firsts[wire.target.node][wire.target.name])
    return network


def _stage(node: ir.Node) -> Stage:
    if isinstance(node.stage, ir.Buffer):
        return net.Buffer(_POLICIES[node.stage.policy](node.stage.argument))
    if isinstance(node.stage, ir.Barrier):
        return net.Barrier(len(node.inputs))
    if is_relay(node) or isinstance(node.stage, ir.Map | ir.Filter):
        return net.Pass()
    return _Task(tuple(node.inputs))
