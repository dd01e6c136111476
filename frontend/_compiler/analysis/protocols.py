"""`error[protocol]`: wiring that would let a protocol and its peer fall out of step."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from kernel._steps import END
from kernel._types import NEVER, meet, show

from .. import ir as ir
from ..diagnostics import CompileError, Diagnostic, Span, error
from ..ports import CONTROL_IN, CONTROL_OUT
from .flow import Flow

_ANSWERS = {"in": "out", CONTROL_IN: CONTROL_OUT}  # each message gets exactly one
_ASKS = {"tool_in": "tool_out", "oitl_in": "oitl_out"}  # here an agent speaks first
_ONE_FOR_ONE = ir.Agent, ir.Python, ir.Human, ir.Map, ir.Pass, ir.Buffer, ir.Each, ir.With


def protocol_faults(flow: Flow) -> Iterator[Diagnostic]:
    for node in flow.nodes(ir.Protocol):
        assert isinstance(node.stage, ir.Protocol)
        checker = _Checker(flow, node, node.stage)
        yield from checker.unwired_steps()
        try:
            checker.require_linear()
        except CompileError as failure:
            yield from failure.diagnostics
        else:
            yield from checker.impossible_answers()
            yield from checker.unbalanced()


@attrs.frozen(eq=False, repr=False)
class _Checker:
    flow: Flow
    node: ir.Node
    stage: ir.Protocol

    def unwired_steps(self) -> Iterator[Diagnostic]:
        name = self.node.name
        for move in self.stage.moves:
            if move.word != "recv" and not self._into(ir.Port(self.node, move.port)):
                is_send = move.word == "send"
                yield Diagnostic(
                    "protocol" if is_send else "unused",
                    f"no wire leads to `{name}@{move.port}`, so `{name}` can never take this step",
                    self.stage.spans[move.port],
                    f"send it something: `... ; {name}@{move.port}`",
                    "error" if is_send else "warning",
                )

    def require_linear(self) -> None:
        """Follow the messages to the peer, and the answers back from the protocol to the peer."""
        words = {move.word for move in self.stage.moves}
        first = self._forward(ir.Port(self.node, "out")) if "send" in words else None
        if "recv" not in words and not self._into(ir.Port(self.node, "in")):
            return
        port = ir.Port(self.node, "in")
        for _ in self.flow.graph.nodes:  # a peer may be several processes in a row
            last = self._backward(port)
            if first is None or self._peer(last.node) == self._peer(first.node):
                break
            port = self._only_input(last, first)
        answering = (_ANSWERS | _ASKS).get(first.name) if first else None
        if isinstance(last.node.stage, ir.Agent) and first and last.name != answering:
            message = f"`{last.node.name}` answers at `@{answering}`, and not at `@{last.name}`"
            raise error("protocol", message, self._out_of(last)[0].span)

    def _forward(self, port: ir.Port) -> ir.Port:
        while True:
            wire = self._only_wire(self._out_of(port), port)
            self._only_wire(self._into(wire.target), wire.target)
            if self._peer(wire.target.node) is not None:
                return wire.target
            port = ir.Port(self._on_the_way(wire.target.node), "out")

    def _backward(self, port: ir.Port) -> ir.Port:
        for _ in self.flow.graph.nodes:
            wire = self._only_wire(self._into(port), port)
            self._only_wire(self._out_of(wire.source), wire.source)
            if self._peer(wire.source.node) is not None:
                return wire.source
            port = ir.Port(self._on_the_way(wire.source.node), "in")
        raise error("protocol", f"`{self.node.name}` has no peer", self.node.span)

    def _peer(self, node: ir.Node) -> object:
        """What the node is part of, if that may be a peer: itself, a `plumb`, or the outside."""
        match node.stage:
            case ir.Pass(is_parameter=True):
                body = node.path.rpartition("/")[0]
                return body if body and not self.node.path.startswith(f"{body}/") else None
            case ir.Pass() if node in (self.flow.graph.input, self.flow.graph.output):
                return self.flow.graph
            case ir.Pass() | ir.Map() | ir.Filter() | ir.Buffer() | ir.Initial() | ir.Barrier():
                return None
        return node

    def _only_input(self, last: ir.Port, first: ir.Port) -> ir.Port:
        """The input of a process that stands between the peer and the protocol."""
        peer, graph = self._peer(last.node), self.flow.graph
        inputs = [ir.Port(last.node, "in")] if last.name == "out" else []
        if isinstance(peer, str):
            inputs = [
                ir.Port(node, "in")
                for node in graph.nodes
                if isinstance(node.stage, ir.Pass) and node.stage.word == "input"
                if self._peer(node) == peer
            ]
        if len(inputs) != 1 or peer is graph or last.node is self.node:
            name = self.node.name
            message = f"`{name}` sends to {_spelt(first)}, but is answered by {_spelt(last)}"
            raise error("protocol", message, self._out_of(last)[0].span, "both must be its peer")
        return inputs[0]

    def _on_the_way(self, node: ir.Node) -> ir.Node:
        match node.stage:
            case ir.Pass(word="discard"):
                harm = "drops values"
            case ir.Buffer() as buffer if buffer.as_policy()._drops:
                harm = "may drop values"
            case ir.Filter():
                harm = "filters values"
            case ir.Initial():
                harm = "adds a value"
            case ir.Barrier():
                harm = "merges streams"
            case _:
                return node
        raise self._not_linear(f"this {harm}", node.span)

    def _only_wire(self, wires: list[ir.Wire], port: ir.Port) -> ir.Wire:
        name = self.node.name
        if not wires:
            message = f"`{name}` is not wired to a peer: {_spelt(port)} has no wire"
            raise error("protocol", message, port.node.span, f"write `{name} ; peer ; {name}`")
        if wires[1:]:
            verb = "is copied" if wires[0].source == wires[1].source else "has two writers"
            last = max((wire.span for wire in wires), key=lambda span: span.start)
            raise self._not_linear(f"{_spelt(port)} {verb}", last)
        return wires[0]

    def _not_linear(self, what: str, span: Span) -> CompileError:
        message = f"{what}, on the way between `{self.node.name}` and its peer"
        hint = (
            "answers are matched to messages by order alone, so these wires must be linear\n"
            f"copy, filter or merge at the ports of the steps instead: `{self.node.name}@...`"
        )
        return error("protocol", message, span, hint)

    def impossible_answers(self) -> Iterator[Diagnostic]:
        for wire in self._into(ir.Port(self.node, "in")):
            for move in self.stage.moves:
                if move.word == "recv" and meet(wire.type, self.node.outputs[move.port]) is NEVER:
                    wanted = show(self.node.outputs[move.port])
                    yield Diagnostic(
                        "protocol",
                        f"the peer of `{self.node.name}` can never give `recv {move.port}`",
                        self.stage.spans[move.port],
                        f"this step takes {wanted}, and the peer gives {show(wire.type)}",
                    )

    def unbalanced(self) -> Iterator[Diagnostic]:
        """States form a tree, so each has one number of messages that await their answers."""
        if not self._answers_once():
            return
        states, name = self.stage.states, self.node.name
        waiting = {next(iter(states)): 0}
        for state, moves in states.items():
            for move in moves if state in waiting else ():
                count = waiting[state] + {"send": 1, "recv": -1, "choose": 0}[move.word]
                is_last = move.next in (END, next(iter(states)))
                if count < 0 or (is_last and count):
                    what = "no message is waiting for this answer"
                    yield Diagnostic(
                        "protocol",
                        what if count < 0 else "this round ends before each message has its answer",
                        self.stage.spans[move.port],
                        f"the peer of `{name}` answers each message exactly once: "
                        "each `send` needs a later `recv` of its own",
                    )
                elif not is_last:
                    waiting[move.next] = count

    def _answers_once(self) -> bool:
        """Whether the whole way round is a row of agents, functions, people and maps."""
        port = ir.Port(self.node, "out")
        for _ in self.flow.graph.nodes:
            wires = self._out_of(port)
            if len(wires) != 1 or len(self._into(target := wires[0].target)) != 1:
                return False
            if target.node is self.node or target.name not in _ANSWERS:
                return target == ir.Port(self.node, "in")
            if not isinstance(target.node.stage, _ONE_FOR_ONE):
                return False
            port = ir.Port(target.node, _ANSWERS[target.name])
        return False

    def _into(self, port: ir.Port) -> list[ir.Wire]:
        return [wire for wire in self.flow.entering[port.node] if wire.target == port]

    def _out_of(self, port: ir.Port) -> list[ir.Wire]:
        return [wire for wire in self.flow.leaving[port.node] if wire.source == port]


def _spelt(port: ir.Port) -> str:
    name = port.node.name
    return f"`{name}`" if port.name in ("in", "out") else f"`{name}@{port.name}`"
