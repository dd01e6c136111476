"""`error[deadlock]`: the nodes that no value reaches, even if every filter passes everything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from kernel._steps import Move

from .. import ir as ir
from ..diagnostics import Diagnostic
from ..ports import CONTROL_IN, CONTROL_OUT
from .flow import Flow, closing_wire, show_loop, warning
from .walks import components, loop_from, walk

_TURN = "<turn>"


@attrs.define(eq=False, repr=False)
class _Rule:
    """A node fires once each input that it waits for has a value.

    An agent has a second rule, for control, which it answers whether or not it has had data. A
    protocol has one for each step.
    """

    node: ir.Node
    waiting: dict[str, list[ir.Wire]]
    feeds: list[tuple[_Rule, str]] = attrs.Factory(list)
    fires: bool = False
    step: Move | None = None
    ends_a_round: bool = False
    after: list[_Rule] = attrs.Factory(list)  # the steps, any of which gives this rule its `_TURN`
    rivals: list[_Rule] = attrs.Factory(list)  # the first steps of the branches of its choice


def deadlocks(flow: Flow) -> Iterator[Diagnostic]:
    turns = {node: _Rule(node, flow.awaited(node)) for node in flow.graph.nodes}
    controls = {
        node: _Rule(node, {CONTROL_IN: [w for w in flow.entering[node] if _is_control(w.target)]})
        for node in flow.nodes(ir.Agent)
    }

    steps = {
        ir.Port(node, port): rule
        for node in flow.nodes(ir.Protocol)
        for port, rule in _steps(flow, turns[node]).items()
    }

    def rule_at(port: ir.Port) -> _Rule:
        if isinstance(port.node.stage, ir.Protocol):
            return steps.get(port) or turns[port.node]
        return (controls if _is_control(port) else turns)[port.node]

    def before(rule: _Rule) -> list[_Rule]:
        sources = (rule_at(wire.source) for wires in rule.waiting.values() for wire in wires)
        return [] if rule.fires else [*sources, *(rule.after if _TURN in rule.waiting else ())]

    rules = [*turns.values(), *controls.values(), *steps.values()]
    for rule in rules:
        for earlier in rule.after:
            earlier.feeds.append((rule, _TURN))
        for name, wires in rule.waiting.items():
            for wire in wires:
                rule_at(wire.source).feeds.append((rule, name))
    _fire(turns[node] for node in (flow.graph.input, *flow.nodes(ir.Initial)))
    finishing = {rule.node for rule in steps.values() if rule.fires and rule.ends_a_round}
    needed = set(walk((turns[n] for n in (flow.graph.output, *flow.nodes(ir.Barrier))), before))
    # Causes come first, and each is then taken as mended, so that its effects are not reported.
    pending = [rules]
    while pending:
        dead = [rule for rule in pending.pop() if not rule.fires]
        parts = [part for part in components(dead, before) if not part[0].fires]
        if len(parts) != 1:
            pending += reversed(parts)
            continue
        first = dead[0]
        if waiting := [rule for rule in dead if rule.step and _TURN not in rule.waiting]:
            if before(first):  # else it has no wire, which is reported as that
                yield _dead_step(waiting[0], can_finish=waiting[0].node in finishing)
        elif before(first):
            yield _dead_loop(flow, dead)
        elif first in needed:
            yield _no_control(flow, first.node)
        _fire(dead)


def _steps(flow: Flow, sending: _Rule) -> dict[str, _Rule]:
    """The rule of each step. That of the node itself now stands for its messages to the peer."""
    node, stage = sending.node, sending.node.stage
    assert isinstance(stage, ir.Protocol)
    rules: dict[str, _Rule] = {}
    entering: dict[str, _Rule] = {}
    for state, moves in stage.states.items():
        for move in moves:
            port = "in" if move.word == "recv" else move.port
            rule = rules[move.port] = _Rule(node, {port: flow.into(ir.Port(node, port))}, step=move)
            rule.ends_a_round = stage.ends_a_round(move)
            if state != stage.start:
                rule.waiting[_TURN], rule.after = [], [entering[state]]
            entering[move.next] = rule
        rivals = [rules[move.port] for move in moves]
        for rule in rivals:
            rule.rivals = rivals
    sending.waiting = {_TURN: []}
    sending.after = [rules[move.port] for move in stage.moves if move.word == "send"]
    return rules


def _dead_step(rule: _Rule, *, can_finish: bool) -> Diagnostic:
    """Only a warning if a round can finish by another branch."""
    assert rule.step and isinstance(rule.node.stage, ir.Protocol)
    (wires,) = rule.waiting.values()
    what, hint = "an answer", "its peer is waiting too: one of the two must start with `send`"
    if rule.step.word != "recv":
        what = "a value"
        hint = "change the order of the steps, or give this one a first value with `initial(...)`"
    step = f"{rule.node.name}@{rule.step.port}"
    message = f"the step `{step}` waits for {what} that only a later step can give"
    if any(rival.fires for rival in rule.rivals):
        return warning("unused", message, wires[0].span, "so this branch is never taken")
    report = warning if can_finish else Diagnostic
    return report("deadlock", message, wires[0].span, hint)


def _is_control(port: ir.Port) -> bool:
    return port.name in (CONTROL_IN, CONTROL_OUT)


def _fire(rules: Iterable[_Rule]) -> None:
    pending = list(rules)
    while pending:
        rule = pending.pop()
        if not rule.fires:
            rule.fires = True
            for fed, name in rule.feeds:
                fed.waiting.pop(name, None)
                if not fed.waiting:
                    pending.append(fed)


def _dead_loop(flow: Flow, rules: list[_Rule]) -> Diagnostic:
    barriers = [rule for rule in rules if isinstance(rule.node.stage, ir.Barrier)]
    entered = [rule for rule in barriers if len(rule.waiting) < len(flow.awaited(rule.node))]
    start = min(entered or barriers or rules, key=lambda rule: rule.node.span.start)
    way = loop_from(start, set(rules), _blocked_by)
    node, loop = start.node, [rule.node for rule in way]
    if not barriers:
        message = f"no value ever enters the loop {show_loop(loop)}"
        hint = f"send it something: `input ; {node.name}`; or seed it with `initial(...)`"
        return Diagnostic("deadlock", message, closing_wire(flow, loop).span, hint)
    side = next(name for fed, name in way[-1].feeds if fed is start and name in start.waiting)
    message = "this barrier waits on its own result, so it can never fire"
    hint = f"its side `{side}` gets values only round the loop {show_loop(loop)}\n"
    hint += "give that side a first value: put `initial(...)` before it"
    return Diagnostic("deadlock", message, start.waiting[side][0].span, hint)


def _blocked_by(rule: _Rule) -> list[_Rule]:
    return [fed for fed, name in rule.feeds if name in fed.waiting]


def _no_control(flow: Flow, agent: ir.Node) -> Diagnostic:
    wire = next(wire for wire in flow.leaving[agent] if _is_control(wire.source))
    message = f"this waits for `{agent.name}@ctrl_out`, which no value ever leaves"
    hint = f"that port only answers control messages: send one to `{agent.name}@ctrl_in`"
    return Diagnostic("deadlock", message, wire.span, hint)
