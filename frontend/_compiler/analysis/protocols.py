"""`error[protocol]`: wiring that would let a protocol and its peer fall out of step."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from kernel._steps import END
from kernel._types import NEVER, Type, fits, meet, show, union

from .. import ir as ir
from ..diagnostics import CompileError, Diagnostic, Span, error
from ..ports import CONTROL_IN, CONTROL_OUT
from .flow import Flow, warning

_ANSWERS = {"in": "out", CONTROL_IN: CONTROL_OUT}  # each message gets exactly one
_ASKS = {"tool_in": "tool_out", "oitl_in": "oitl_out"}  # here an agent speaks first
_ONE_FOR_ONE = ir.Agent, ir.Python, ir.Human, ir.Map, ir.Pass, ir.Buffer, ir.Each, ir.With
_WIRING = ir.Pass, ir.Map, ir.Filter, ir.Buffer, ir.Initial, ir.Barrier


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
            yield from checker.unwelcome_messages()
            yield from checker.unbalanced()


@attrs.frozen(eq=False, repr=False)
class _Checker:
    flow: Flow
    node: ir.Node
    stage: ir.Protocol
    adapters: tuple[str, ...] = ()  # the path of each `plumb` that is on the way, and no peer

    def unwired_steps(self) -> Iterator[Diagnostic]:
        name = self.node.name
        for moves in self.stage.states.values():
            fed = [move for move in moves if move.word != "recv"]
            unwired = [move for move in fed if not self.flow.into(self._port(move.port))]
            for move in unwired:
                step, span = f"{name}@{move.port}", self.stage.spans[move.port]
                message = f"no wire leads to `{step}`, so `{name}` can never take this step"
                hint = f"send it something: `... ; {step}`"
                if move.word == "send" or len(unwired) == len(moves):
                    yield Diagnostic("protocol", message, span, hint)
                else:
                    yield warning("unused", message, span, hint)

    def require_linear(self) -> None:
        """Follow the messages to the peer, and the answers back from the protocol to the peer."""
        words = {move.word for move in self.stage.moves}
        first = self._forward(self._port("out")) if "send" in words else None
        if "recv" not in words and not self.flow.into(self._port("in")):
            return
        port, peers = self._port("in"), []
        for _ in self.flow.graph.nodes:  # a peer may be several processes in a row
            last = self._backward(port)
            peers.append(self._peer(last.node))
            if first is None or self._peer(last.node) == self._peer(first.node):
                break
            port = self._only_input(last, first)
        answering = (_ANSWERS | _ASKS).get(first.name) if first else None
        if isinstance(last.node.stage, ir.Agent) and first and last.name != answering:
            message = f"`{last.node.name}` answers at `@{answering}`, and not at `@{last.name}`"
            raise error("protocol", message, self.flow.out_of(last)[0].span)
        adapters = [peer for peer in peers if isinstance(peer, str) and self._is_wiring(peer)]
        if 0 < len(adapters) < len(peers):
            attrs.evolve(self, adapters=(*self.adapters, *adapters)).require_linear()

    def _is_wiring(self, body: str) -> bool:
        nodes = (node for node in self.flow.graph.nodes if node.path.startswith(body))
        return all(isinstance(node.stage, _WIRING) for node in nodes)

    def _forward(self, port: ir.Port) -> ir.Port:
        while True:
            wire = self._only_wire(self.flow.out_of(port), port)
            self._only_wire(self.flow.into(wire.target), wire.target)
            if self._peer(wire.target.node) is not None:
                return wire.target
            port = ir.Port(self._on_the_way(wire.target.node), "out")

    def _backward(self, port: ir.Port) -> ir.Port:
        for _ in self.flow.graph.nodes:
            wire = self._only_wire(self.flow.into(port), port)
            self._only_wire(self.flow.out_of(wire.source), wire.source)
            if self._peer(wire.source.node) is not None:
                return wire.source
            port = ir.Port(self._on_the_way(wire.source.node), "in")
        raise error("protocol", f"`{self.node.name}` has no peer", self.node.span)

    def _peer(self, node: ir.Node) -> object:
        """What the node is part of, if that may be a peer: itself, a `plumb`, or the outside."""
        match node.stage:
            case ir.Pass(is_parameter=True):
                body = node.path[: node.path.rfind("/") + 1]
                is_on_the_way = self.node.path.startswith(body) or body.startswith(self.adapters)
                return None if is_on_the_way else body
            case ir.Pass() if node in (self.flow.graph.input, self.flow.graph.output):
                return self.flow.graph
        return None if isinstance(node.stage, _WIRING) else node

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
        behind = self.flow.reached(first.node, until=self.node)
        if len(inputs) != 1 or peer is graph or last.node not in behind:
            name = self.node.name
            message = f"`{name}` sends to {_spelt(first)}, but is answered by {_spelt(last)}"
            span = self.flow.out_of(last)[0].span
            raise error("protocol", message, span, "both must be its peer")
        return inputs[0]

    def _on_the_way(self, node: ir.Node) -> ir.Node:
        match node.stage:
            case ir.Pass(word="discard"):
                harm = "drops values"
            case ir.Buffer(policy="newest" | "swap" | "latest"):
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
            way = "leaves" if port.name in port.node.outputs else "leads to"
            message = f"`{name}` is not wired to a peer: no wire {way} {_spelt(port)}"
            raise error("protocol", message, port.node.span, f"write `{name} ; peer ; {name}`")
        if wires[1:]:
            is_copy = port.name in port.node.outputs
            if port.node.name in ("copy", "merge"):
                harm = "copies values" if is_copy else "merges streams"
                raise self._not_linear(f"this {harm}", port.node.span)
            verb = "is copied" if is_copy else "has two writers"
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
        for wire in self.flow.into(self._port("in")):
            for moves in self.stage.states.values():
                yield from self._impossible(wire.type, [m.port for m in moves if m.word == "recv"])

    def _impossible(self, answer: Type, branches: list[str]) -> Iterator[Diagnostic]:
        earlier: Type = NEVER
        for port in branches:
            wanted, span = self.node.outputs[port], self.stage.spans[port]
            if (common := meet(answer, wanted)) is NEVER:
                message = f"the peer of `{self.node.name}` can never give `recv {port}`"
                hint = f"this step takes {show(wanted)}, and the peer gives {show(answer)}"
                yield Diagnostic("protocol", message, span, hint)
            elif fits(common, earlier):
                message = f"an earlier branch takes every answer that fits `recv {port}`"
                hint = "the first branch that fits is taken, so put the narrower type first"
                yield warning("unused", message, span, hint)
            earlier = union([earlier, wanted])

    def unwelcome_messages(self) -> Iterator[Diagnostic]:
        """A peer that is a protocol has an input for any value, so no wire's type shows these."""
        for peer in (wire.target for wire in self.flow.out_of(self._port("out"))):
            if isinstance(stage := peer.node.stage, ir.Protocol) and peer.name == "in":
                taken = union(peer.node.outputs[m.port] for m in stage.moves if m.word == "recv")
                for port in (move.port for move in self.stage.moves if move.word == "send"):
                    if meet(sent := self.node.inputs[port], taken) is NEVER:
                        message = f"the peer of `{self.node.name}` cannot take `send {port}`"
                        hint = f"no `recv` of `{peer.node.name}` fits {show(sent)}"
                        yield Diagnostic("protocol", message, self.stage.spans[port], hint)

    def unbalanced(self) -> Iterator[Diagnostic]:
        """States form a tree, so each has one number of messages that await their answers."""
        if (way := self._one_for_one()) is None:
            return
        hint = f"the peer of `{self.node.name}` answers each message exactly once: "
        hint += "each `send` needs a later `recv` of its own"
        # An answer that comes after `end` puts nothing out of step, but an agent's is paid for.
        may_drop = not any(isinstance(node.stage, ir.Agent) for node in way)
        waiting = {self.stage.start: 0}
        for state, moves in self.stage.states.items():
            for move in moves if state in waiting else ():
                count = waiting[state] + {"send": 1, "recv": -1, "choose": 0}[move.word]
                is_last = self.stage.ends_a_round(move)
                span = self.stage.spans[move.port]
                if count < 0:
                    yield Diagnostic(
                        "protocol", "no message is waiting for this answer", span, hint
                    )
                elif is_last and count and not (move.next == END and may_drop):
                    message = "this round ends before each message has its answer"
                    yield Diagnostic("protocol", message, span, hint)
                elif not is_last:
                    waiting[move.next] = count

    def _one_for_one(self) -> list[ir.Node] | None:
        """The whole way round, if that is a row of agents, functions, people and maps."""
        port = self._port("out")
        way: list[ir.Node] = []
        for _ in self.flow.graph.nodes:
            wires = self.flow.out_of(port)
            if len(wires) != 1 or len(self.flow.into(target := wires[0].target)) != 1:
                return None
            if target.node is self.node or target.name not in _ANSWERS:
                return way if target == self._port("in") else None
            if not isinstance(target.node.stage, _ONE_FOR_ONE):
                return None
            way.append(target.node)
            port = ir.Port(target.node, _ANSWERS[target.name])
        return None

    def _port(self, name: str) -> ir.Port:
        return ir.Port(self.node, name)


def _spelt(port: ir.Port) -> str:
    name = port.node.name
    if isinstance(port.node.stage, ir.Pass) and port.node.stage.is_parameter:
        name = "@".join(port.node.path.split("/")[-2:])
    return f"`{name}`" if port.name in ("in", "out") else f"`{name}@{port.name}`"
