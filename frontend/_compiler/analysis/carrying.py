"""Whether a program gives the same for its inputs one by one as for all of them together."""

from __future__ import annotations

from collections.abc import Iterator

from kernel._buffers import sides_in_step, spread_seeds

from .. import ir as ir
from .flow import Flow, private_graphs
from .walks import reach


def carries_values(graph: ir.Graph) -> ir.Node | None:
    """A node that carries values from one input to the next. An agent's memory does not count."""

    def kept(graph: ir.Graph) -> list[ir.Graph]:
        keepers = (n for n in graph.nodes if isinstance(n.stage, ir.Try | ir.With | ir.Race))
        return [inner for node in keepers for inner in private_graphs(node.stage)]

    found = (node for each in reach([graph], kept) for node in _carriers(Flow(each)))
    return min(found, key=lambda node: (node.span.start, node.span.where), default=None)


def _carriers(flow: Flow) -> Iterator[ir.Node]:
    wires = [(w.source.node, w.source.name, w.target.node, w.target.name) for w in flow.graph.wires]
    sides = {node: list(flow.awaited(node)) for node in flow.nodes(ir.Barrier)}
    seeds = spread_seeds(wires, flow.nodes(ir.Initial), sides)
    yield from seeds[flow.graph.output, "in"]  # a stream has its value once, not for each input
    for node in flow.graph.nodes:
        match node.stage:
            case ir.Barrier(matched=matched, arrival=arrival):
                own = {side: seeds[node, side] for side in sides[node]}
                if arrival or len(own if matched else sides_in_step(own)) < len(node.inputs):
                    yield node
            case ir.Protocol() as protocol if _spans_inputs(flow, node, protocol):
                yield node


def _spans_inputs(flow: Flow, node: ir.Node, protocol: ir.Protocol) -> bool:
    """Whether a step in the middle of a round takes a value that comes from the input alone."""

    def after(other: ir.Node) -> list[ir.Node]:
        return [wire.target.node for wire in flow.leaving[other] if wire.target.node is not node]

    outside = reach([flow.graph.input], after)
    fed = {wire.target.name for wire in flow.entering[node] if wire.source.node in outside}
    later = (moves for state, moves in protocol.states.items() if state != protocol.start)
    return any(move.port in fed for moves in later for move in moves)
