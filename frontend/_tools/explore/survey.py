"""Following terms along the wires, to learn which inputs and replies are worth trying."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import reduce
from random import Random
from typing import get_args

import attrs

from kernel._types import STRING, Condition, Json, Misfit, Path, Type, make_value, unconditioned
from kernel.errors import Reason, SettingsError

from ... import _compiler as compiler
from ..._compiler import Aim, Constant, Origin, Shape, Slot, Term, both, distinct, ir, part

_MOST_PER_WIRE = 12  # this limit also ends the survey of a loop
_MOST_GUARDS = 6
_LONG_TEXT = "and on " * 1000  # for the tests on telemetry, which no aim can reach


@attrs.frozen(eq=False)
class _Flow:
    term: Term
    guards: list[Aim]  # ways to bring the value this far


def _require_makeable(type: Type, node: ir.Node) -> None:
    if compiler.parts_in(type) > compiler.MOST_PARTS:
        limit = f"the limit of {compiler.MOST_PARTS:,} parts"
        raise SettingsError(f"{node.span.where}: a type of {node.name} passes {limit} for explore")
    if unconditioned(type) is not type:
        try:
            make_value(type, Random(0))
        except Misfit as misfit:
            problem = f"explore cannot make up a value for {node.name}: {misfit}"
            raise SettingsError(f"{node.span.where}: {problem}") from None


class Survey:
    """Breadth first, so that the shortest way to each place is among those that are kept."""

    def __init__(self, graph: ir.Graph) -> None:
        _require_makeable(graph.input_type, graph.input)
        self.input = Origin("input", "", graph.input_type)
        self.aims: list[Aim] = []  # for each outcome of each test, with what it takes to reach it
        self.paths: set[str] = set()  # of the nodes that reply
        self.guarded: set[str] = set()  # of those among them that are inside a `try` or a `race`
        self.discards: set[ir.Node] = set()  # each `discard` right after a filter
        self.ensures: dict[Origin, tuple[Condition, Term, str]] = {}  # with the input and agent
        self._constants: list[Json] = [0, ""]
        self._solver = compiler.Solver()
        self._pending = deque([(ir.Port(graph.input, "in"), _Flow(Slot(self.input), [{}]))])
        self._seen: dict[ir.Port, list[_Flow]] = defaultdict(list)
        self._indexed: set[tuple[ir.Graph, bool]] = set()
        # The output of a private process leads to a port "done" of each node that runs it.
        self._wires: dict[ir.Port, dict[ir.Port, int]] = defaultdict(dict)
        self._index(graph, guarded=False)
        while self._pending:
            self._arrive(*self._pending.popleft())
        self.aims = [aim for aim in distinct(map(self._allowed, self.aims)) if aim]
        self.aims_by_origin: dict[Origin, list[Aim]] = defaultdict(list)
        for aim in self.aims:
            for origin in dict.fromkeys(slot.origin for slot in aim):
                self.aims_by_origin[origin].append(aim)
        arrivals = self._seen[ir.Port(graph.output, "in")]  # an ending brings a value that far
        self.endings = distinct(self._allowed(aim) for f in arrivals for aim in f.guards) or [{}]
        scalars = (value for value in self._constants if not isinstance(value, list | dict))
        near = {repr(n): n for value in scalars for n in compiler.neighbours(value)}
        self.favourites = [*near.values(), _LONG_TEXT]

    def _allowed(self, aim: Aim) -> Aim:
        """An `ensure` may allow the reply that is aimed at only for a certain input."""
        for origin, (ensure, input, _) in reversed(self.ensures.items()):
            output: Term = Slot(origin)
            for path, value in (pins := compiler.pins_of(aim, origin)).items():
                output = _with_part(output, path, value)
            if pins and (ways := self._solver.solve(ensured(ensure, input, output), True)):
                aim = ways[0] | aim
        return aim

    def _index(self, graph: ir.Graph, guarded: bool) -> None:
        if (graph, guarded) in self._indexed:
            return
        self._indexed.add((graph, guarded))
        for wire in graph.wires:
            self._wires[wire.source].setdefault(wire.target, 0)
            match wire.source.node.stage, wire.target.node.stage:
                case ir.Filter(), ir.Pass(word="discard"):
                    self.discards.add(wire.target.node)
        for node in graph.nodes:
            stage = node.stage
            if isinstance(stage, ir.Agent | ir.Python | ir.Human):
                _require_makeable(node.outputs["out"], node)
                self.paths.add(node.path)
                if guarded:
                    self.guarded.add(node.path)
            if isinstance(stage, ir.Initial):
                self._send(node, Constant(stage.value), [{}])
            if isinstance(stage, ir.Buffer) and stage.policy == "latest":
                self._send(node, Constant(stage.argument), [{}])
            for tool in _typed_tools(stage):
                _require_makeable(tool.input_type, node)
            for process in compiler.private_graphs(stage):
                self._index(process, guarded or isinstance(stage, ir.Try | ir.Race))
                self._wires[ir.Port(process.output, "out")].setdefault(ir.Port(node, "done"), 0)

    def _send(self, node: ir.Node, term: Term, guards: list[Aim], port: str = "out") -> None:
        targets = self._wires[ir.Port(node, port)]
        for target, count in targets.items():
            if count < _MOST_PER_WIRE:
                targets[target] += 1
                self._pending.append((target, _Flow(term, guards[:_MOST_GUARDS])))

    def _arrive(self, port: ir.Port, flow: _Flow) -> None:
        node, term, guards = port.node, flow.term, flow.guards
        self._seen[port].append(flow)
        match stage := node.stage:
            case ir.Map():
                self._send(node, self._read(stage, flow), guards)
            case ir.Filter():
                # Go on even if the filter looks impossible: a counter starts as a constant.
                passing = both(guards, self._solver.solve(self._read(stage, flow), True))
                self._send(node, term, passing or guards)
            case ir.Barrier():
                for terms, joint in self._meet(port, flow, list(node.inputs)):
                    self._send(node, Shape(dict(enumerate(terms))), joint)
            case ir.Protocol():
                self._take_steps(port, stage, flow)
            case ir.Agent() | ir.Python() | ir.Human():
                if port.name == next(iter(node.inputs)) and len(self._seen[port]) == 1:
                    self._reply(node, term, guards)
            case ir.With():
                if port.name != "done":
                    self._send(stage.process.input, term, guards)
                for (record, answer), joint in self._meet(port, flow, [*node.inputs, "done"]):
                    self._send(node, Shape({stage.field: answer}, record), joint)
            case ir.Each() if port.name == "done":
                self._send(node, Shape({0: term}), guards)
            case ir.Each():
                self._send(stage.process.input, part(term, 0), guards)
            case ir.Try() | ir.Race() if port.name != "done":
                for process in compiler.private_graphs(stage):
                    self._send(process.input, term, guards)
                self._send(node, Shape({"input": term}), guards, "failed")
            case _:
                self._send(node, term, guards)

    def _take_steps(self, port: ir.Port, stage: ir.Protocol, flow: _Flow) -> None:
        for move in stage.moves:
            if move.word == "recv" and port.name == "in":
                self._send(port.node, flow.term, flow.guards, move.port)
            elif move.word == "send" and port.name == move.port:
                self._send(port.node, flow.term, flow.guards)

    def _meet(
        self, port: ir.Port, flow: _Flow, names: list[str]
    ) -> Iterator[tuple[list[Term], list[Aim]]]:
        """A new flow, together with the first at each other port, once they all have one."""
        sides = [[flow] if n == port.name else self._seen[ir.Port(port.node, n)] for n in names]
        if not all(sides):
            return
        firsts = [side[0] for side in sides]
        rows = [firsts]
        if len(self._seen[port]) == 1:  # the others have been waiting for this one
            for place, side in enumerate(sides):
                rows += [[*firsts[:place], other, *firsts[place + 1 :]] for other in side[1:]]
        for row in rows:
            yield [each.term for each in row], reduce(both, (each.guards for each in row))

    def _read(self, stage: ir.Map | ir.Filter, flow: _Flow) -> Term:
        reader = compiler.Reader(self._constants)
        term = reader.read(stage.expression, {".": flow.term})
        for test in [*reader.tests, *[term] * isinstance(stage, ir.Filter)]:
            for truth in True, False:
                self.aims += both(flow.guards, self._solver.solve(test, truth))
        return term

    def _reply(self, node: ir.Node, input: Term, guards: list[Aim]) -> None:
        self.aims += guards
        reply = Slot(Origin("reply", node.path, node.outputs["out"]))
        if isinstance(node.stage, ir.Agent) and node.stage.ensure:
            self.ensures[reply.origin] = (
                node.stage.ensure,
                input,
                f"{node.name} ({node.span.where})",
            )
        for port in node.outputs:
            self._send(node, reply if port == "out" else None, guards, port)
        if node.path in self.guarded:
            failure = Slot(Origin("failure", node.path, STRING))
            self.aims += both(guards, [{failure: reason} for reason in get_args(Reason)])
        for tool in _typed_tools(node.stage):
            call = Slot(Origin("tool", tool.name, tool.input_type))
            if tool.process is None:
                term = Shape({"name": Constant(tool.name), "input": call})
                self._send(node, term, guards, "tool_out")
            else:
                self._send(tool.process.input, call, guards)


def ensured(ensure: Condition, input: Term, output: Term) -> Term:
    return compiler.Reader().read(ensure.syntax, {".": Shape({"input": input, "output": output})})


def _with_part(term: Term, path: Path, value: Json) -> Term:
    if not path:
        return Constant(value)
    if (step := path[0]) is None:  # a length
        return term
    return Shape({step: _with_part(part(term, step), path[1:], value)}, term)


def _typed_tools(stage: ir.Stage) -> list[ir.Tool]:
    """A Python tool is never called: its types are unknown, and only the model sees its result."""
    tools = stage.tools if isinstance(stage, ir.Agent) else ()
    return [tool for tool in tools if isinstance(tool, ir.Tool)]
