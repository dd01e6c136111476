"""What a run must know of a graph: where values outlast an input, and where they can grow."""

from __future__ import annotations

from collections.abc import Iterator

from kernel._buffers import sides_in_step, spread_seeds
from kernel._types import any_depth

from .. import ir as ir
from ..values.terms import parts_in
from .flow import Flow, private_graphs
from .walks import components, walk

_MOST_PARTS = 256  # a type with more may come from a row of stages that each double a value


def carries_values(graph: ir.Graph) -> ir.Node | None:
    """A node that carries values from one input to the next. An agent's memory does not count."""

    def kept(graph: ir.Graph) -> list[ir.Graph]:
        keepers = (n for n in graph.nodes if isinstance(n.stage, ir.Try | ir.With | ir.Race))
        return [inner for node in keepers for inner in private_graphs(node.stage)]

    found = (node for each in walk([graph], kept) for node in _carriers(Flow(each)))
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
    outside = flow.reached(flow.graph.input, until=node)
    fed = {wire.target.name for wire in flow.entering[node] if wire.source.node in outside}
    later = (moves for state, moves in protocol.states.items() if state != protocol.start)
    return any(move.port in fed for moves in later for move in moves)


def growing_ports(graph: ir.Graph) -> set[ir.Port]:
    """The outputs whose lists and records a run must hold to the limits for input."""
    ports = [
        ir.Port(node, "failed" if isinstance(node.stage, ir.Try) else "out")
        for node in graph.nodes
        if isinstance(node.stage, ir.Barrier | ir.Each | ir.With | ir.Try)
    ]
    if not ports:
        return set()
    groups = components(graph.nodes, Flow(graph).after)
    looping = {node for group in groups if len(group) > 1 for node in group}
    looping |= {wire.source.node for wire in graph.wires if wire.source.node is wire.target.node}

    def grows(port: ir.Port) -> bool:
        type = port.node.outputs[port.name]
        if port.node in looping and (isinstance(port.node.stage, ir.Each) or any_depth(type)):
            return True
        return parts_in(type) > _MOST_PARTS

    return set(filter(grows, ports))
