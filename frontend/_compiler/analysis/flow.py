"""A graph's wires by node, and the words that every analysis uses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from .. import ir as ir
from ..diagnostics import Diagnostic, Span
from .walks import walk

_LISTED = 8


class Flow:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.entering: dict[ir.Node, list[ir.Wire]] = {node: [] for node in graph.nodes}
        self.leaving: dict[ir.Node, list[ir.Wire]] = {node: [] for node in graph.nodes}
        for wire in graph.wires:
            self.entering[wire.target.node].append(wire)
            self.leaving[wire.source.node].append(wire)

    def into(self, port: ir.Port) -> list[ir.Wire]:
        return self._by_target.get(port, [])

    def out_of(self, port: ir.Port) -> list[ir.Wire]:
        return [wire for wire in self.leaving[port.node] if wire.source == port]

    @cached_property
    def _by_target(self) -> dict[ir.Port, list[ir.Wire]]:
        wires: dict[ir.Port, list[ir.Wire]] = {}
        for wire in self.graph.wires:
            wires.setdefault(wire.target, []).append(wire)
        return wires

    def after(self, node: ir.Node) -> list[ir.Node]:
        return [wire.target.node for wire in self.leaving[node]]

    def reached(self, start: ir.Node, until: ir.Node) -> set[ir.Node]:
        """The nodes that a value from `start` may come to before it is at `until`."""
        return set(walk([start], lambda node: (n for n in self.after(node) if n is not until)))

    def nodes(self, stage: type[ir.Stage]) -> list[ir.Node]:
        return [node for node in self.graph.nodes if isinstance(node.stage, stage)]

    def awaited(self, node: ir.Node) -> dict[str, list[ir.Wire]]:
        """The wires into each input that the node needs a value at, to give one at `out`."""
        is_barrier = isinstance(node.stage, ir.Barrier)
        ports: dict[str, list[ir.Wire]] = {n: [] for n in (node.inputs if is_barrier else ["in"])}
        for wire in self.entering[node]:
            if is_barrier and self._is_latest(wire.source.node):
                ports.pop(wire.target.name, None)
            elif wire.target.name in ports:
                ports[wire.target.name].append(wire)
        return ports

    def _is_latest(self, node: ir.Node) -> bool:
        if self.is_own_port(node):
            node = self.entering[node][0].source.node
        return isinstance(node.stage, ir.Buffer) and node.stage.policy == "latest"

    def is_own_port(self, node: ir.Node) -> bool:
        """Whether the node only gives the output of the `let` before it a declared type."""
        wires = self.entering[node]
        if not isinstance(node.stage, ir.Pass) or len(wires) != 1 or node is self.graph.output:
            return False
        owner = wires[0].source.node
        return owner.name == node.name and owner.span == node.span


def is_relay(node: ir.Node) -> bool:
    """Whether the node hands values on as they are."""
    return isinstance(node.stage, ir.Pass | ir.Buffer | ir.Initial)


def carries_data(wire: ir.Wire) -> bool:
    """Whether neither end is one of an agent's control, tool, operator or telemetry ports."""
    return all(
        port.name in ("in", "out") or not isinstance(port.node.stage, ir.Agent)
        for port in (wire.source, wire.target)
    )


def private_graphs(stage: ir.Stage) -> Sequence[ir.Graph]:
    match stage:
        case ir.Each(process=process) | ir.With(process=process) | ir.Try(process=process):
            return [process]
        case ir.Race(processes=processes):
            return processes
        case ir.Agent(tools=tools):
            return [tool.process for tool in tools if isinstance(tool, ir.Tool) and tool.process]
    return ()


def warning(code: str, message: str, span: Span, *hints: str) -> Diagnostic:
    return Diagnostic(code, message, span, "\n".join(hints), "warning")


def show_loop(loop: Sequence[ir.Node]) -> str:
    names = [node.name for node in loop]
    if len(names) > _LISTED:
        names[_LISTED - 2 : -1] = ["..."]
    return f"`{' ; '.join([*names, names[0]])}`"


def closing_wire(flow: Flow, loop: Sequence[ir.Node]) -> ir.Wire:
    """The wire of the loop that is written last, whichever way an instance enters the loop."""
    following = dict(zip(loop, [*loop[1:], loop[0]], strict=True))
    wires = [w for node in loop for w in flow.leaving[node] if w.target.node is following[node]]
    # The outermost body is the one that ties the loop: those inside it may be sound by themselves.
    return max(wires, key=lambda wire: (-_depth(wire), wire.span.start))


def _depth(wire: ir.Wire) -> int:
    ends = (port.node.path.split("/")[:-1] for port in (wire.source, wire.target))
    return sum(a == b for a, b in zip(*ends, strict=False))


def inner_graphs(graph: ir.Graph) -> list[ir.Graph]:
    return [inner for node in graph.nodes for inner in private_graphs(node.stage)]


def all_graphs(graph: ir.Graph) -> list[ir.Graph]:
    """The graph, and each private one inside it, once."""
    return list(walk([graph], inner_graphs))
