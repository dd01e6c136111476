"""The stages that can grow a value without end, and with no expression to notice it."""

from __future__ import annotations

from kernel._types import Type, any_depth, memoised, options, parts

from .. import ir as ir
from .flow import Flow
from .walks import components

_MOST_PARTS = 256  # a type with more may come from a row of stages that each double a value


def growing_ports(graph: ir.Graph) -> set[ir.Port]:
    """The outputs whose lists and records a run must hold to the limits for input."""
    ports = [
        ir.Port(node, "failed" if isinstance(node.stage, ir.Try) else "out")
        for node in graph.nodes
        if isinstance(node.stage, ir.Barrier | ir.Each | ir.With | ir.Try)
    ]
    if not ports:
        return set()
    flow = Flow(graph)
    groups = components(graph.nodes, lambda node: [w.target.node for w in flow.leaving[node]])
    looping = {node for group in groups if len(group) > 1 for node in group}
    looping |= {wire.source.node for wire in graph.wires if wire.source.node is wire.target.node}

    def grows(port: ir.Port) -> bool:
        type = port.node.outputs[port.name]
        if port.node in looping and (isinstance(port.node.stage, ir.Each) or any_depth(type)):
            return True
        return _count(type) > _MOST_PARTS

    return set(filter(grows, ports))


@memoised
def _count(type: Type) -> int:
    most = 0
    for option in options(type):
        most = max(most, sum(map(_count, parts(option))))
    return 1 + most
