"""Work for nothing: an agent or a field that nothing reads (`unused`), and a `futile` test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TypeAlias

from kernel._types import Record, Tuple, Type, shapes

from .. import ir as ir
from ..diagnostics import Diagnostic, Span
from ..expressions.names import THIS, place_of, spelling
from ..syntax import tree
from .flow import Flow, is_relay, private_graphs, warning
from .walks import walk

_MOST_STEPS = 200  # for one field. One that goes further counts as read
_OUTCOMES = {"=": "true", "<=": "true", ">=": "true", "!=": "false", "<": "false", ">": "false"}
_HINT = "one of them may be meant to name another field"

_Path: TypeAlias = tuple[str | int, ...]
_Place: TypeAlias = tuple[ir.Port, _Path]  # where in the values that leave a port the field is


class _Read(Exception):
    """The field is read, or goes where it cannot be followed."""


def unused_agents(flow: Flow) -> Iterator[Diagnostic]:
    for agent in flow.nodes(ir.Agent):
        if all(flow.is_own_port(node) and not flow.leaving[node] for node in flow.after(agent)):
            message = f"nothing reads the answers of `{agent.name}`"
            remedy = f"wire them on: `{agent.name} ; ...`"
            excuse = f"if it is there only to call tools, say so: `{agent.name} ; discard`"
            yield warning("unused", message, flow.entering[agent][0].span, remedy, excuse)


def futile_tests(flow: Flow) -> Iterator[Diagnostic]:
    stages = (node.stage for node in flow.graph.nodes)
    expressions = (stage.expression for stage in stages if isinstance(stage, ir.Map | ir.Filter))
    for expression in dict.fromkeys(expressions):  # instances of one `let` share theirs
        for node in tree.inside(expression):
            match node:
                case tree.Binary(_, sign, left, right) if sign in _OUTCOMES and _alike(left, right):
                    message = f"both sides are the same, so this is always {_OUTCOMES[sign]}"
                    yield warning("futile", message, node.span, _HINT)
                case tree.If(_, _, then, otherwise) if _alike(then, otherwise):
                    message = "both branches are the same, so the condition makes no difference"
                    yield warning("futile", message, node.span, _HINT)


def _alike(one: tree.Expr, other: tree.Expr) -> bool:
    """Constants are left out: two of them may be equal only under today's `--set`."""
    if one.depth != other.depth or any(isinstance(n, tree.Literal) for n in (one, other)):
        return False
    return one.span.text.split() == other.span.text.split() and spelling(one) == spelling(other)


def unread_fields(main: ir.Graph, flows: Mapping[ir.Graph, Flow]) -> Iterator[Diagnostic]:
    follower = _Follower(flows)
    read: dict[Span, set[str]] = defaultdict(set)  # by any instance of one `let`
    makers: dict[Span, tuple[ir.Node, dict[str, Span]]] = {}
    for node in (node for graph in flows for node in graph.nodes):
        # What a module makes may be there for its other users.
        if node.span.source is main.output.span.source and (made := _made_by(node)):
            makers[node.span] = node, made
            out = ir.Port(node, "out")
            read[node.span] |= {name for name in made if follower.is_read((out, (name,)))}
    for span, (node, made) in makers.items():
        if not read[span] and not isinstance(node.stage, ir.With):
            continue  # then the value is only a signal, or is dropped whole
        if unread := [name for name in made if name not in read[span] and name[:1] != "_"]:
            yield _unread(node, unread[0], made[unread[0]])


def _made_by(node: ir.Node) -> dict[str, Span]:
    match node.stage:
        case ir.Agent(ensure=ensure):
            parts = tree.inside(ensure.syntax if ensure else ())
            tested = {part.field.text for part in parts if type(part) is tree.Access}
            records = [shape for shape in shapes(node.outputs["out"]) if isinstance(shape, Record)]
            names = (field.name for record in records for field in record.fields)
            return {name: node.span for name in names if name not in tested}
        case ir.Map(expression=tree.RecordExpr(entries=entries)):
            return {e.name.text: e.name.span for e in entries if isinstance(e, tree.Entry)}
        case ir.With(field=field):
            return {field: node.span}
    return {}


def _unread(node: ir.Node, name: str, span: Span) -> Diagnostic:
    hint = "is another field read in its place?"
    if isinstance(node.stage, ir.Agent):
        message = f"nothing reads the field `{name}` of the answers of `{node.name}`"
        hint += f"\nif it is there for the model to think in, name it `_{name}`"
    else:
        message = f"nothing reads the field `{name}` that is set here"
        if isinstance(node.stage, ir.With):
            hint += f"\nif the process is there for its effect, name the field `_{name}`"
    return warning("unused", message, span, hint)


class _Follower:
    def __init__(self, flows: Mapping[ir.Graph, Flow]) -> None:
        self._flows = {node: flow for graph, flow in flows.items() for node in graph.nodes}
        self._runners: dict[ir.Node, list[ir.Node]] = {graph.output: [] for graph in flows}
        for node in self._flows:
            for graph in private_graphs(node.stage):
                self._runners[graph.output].append(node)

    def is_read(self, start: _Place) -> bool:
        try:
            return any(islice(walk([start], lambda place: self._after(*place)), _MOST_STEPS, None))
        except _Read:
            return True

    def _after(self, port: ir.Port, path: _Path) -> Iterator[_Place]:
        if port.node in self._runners:
            yield from self._returned(port.node, path)
        for wire in self._flows[port.node].out_of(port):
            target = wire.target
            if not wire.via or _may_hold(target.node.inputs[target.name], path):
                yield from _through(target, path)

    def _returned(self, output: ir.Node, path: _Path) -> Iterator[_Place]:
        if not self._runners[output]:
            raise _Read  # by whoever runs the program
        for runner in self._runners[output]:
            match runner.stage:
                case ir.With(field=field):
                    yield ir.Port(runner, "out"), (field, *path)
                case ir.Race() | ir.Try():
                    yield ir.Port(runner, "out"), path
                case _:
                    raise _Read


def _through(port: ir.Port, path: _Path) -> Iterator[_Place]:
    node = port.node
    out = ir.Port(node, "out")
    match node.stage:
        case ir.Map(expression=expression):
            yield from ((out, moved) for moved in _moved(expression, (THIS, *path)))
        case ir.Filter(expression=expression):
            _require_unread(expression, (THIS, *path))
            yield out, path
        case ir.Barrier():
            yield out, (list(node.inputs).index(port.name), *path)
        case ir.With(field=field, process=process):
            yield ir.Port(process.input, "out"), path
            if path[0] != field:
                yield out, path
        case _ if is_relay(node):
            yield out, path
        case _:
            raise _Read


def _may_hold(type: Type, path: _Path) -> bool:
    """False if a port of this type drops the field."""
    return not path or any(_shape_may_hold(shape, path) for shape in shapes(type))


def _shape_may_hold(shape: Type, path: _Path) -> bool:
    match shape, path[0]:
        case Record(open=False), name:
            return any(f.name == name and _may_hold(f.type, path[1:]) for f in shape.fields)
        case Tuple(items), int(index) if index < len(items):
            return _may_hold(items[index], path[1:])
    return True


def _moved(expr: tree.Expr, path: _Path) -> list[_Path]:
    """Where the field at `path`, which starts with `THIS`, is in the expression's value."""
    if (place := place_of(expr)) is not None:
        if place[: len(path)] == path:
            raise _Read
        return [path[len(place) :]] if path[: len(place)] == place else []
    match expr:
        case tree.RecordExpr(entries=entries):
            return [
                (entry.name.text, *moved) if isinstance(entry, tree.Entry) else moved
                for entry in entries
                for moved in _moved(entry.value, path)
            ]
        case tree.TupleExpr(items=items):
            return [(n, *moved) for n, item in enumerate(items) for moved in _moved(item, path)]
        case tree.If():
            _require_unread(expr.condition, path)
            return _moved(expr.then, path) + _moved(expr.otherwise, path)
    _require_unread(expr, path)
    return []


def _require_unread(expr: tree.Expr, path: _Path) -> None:
    """An operator or function that is given a whole record may read any of its fields."""
    owners = set()
    for node in tree.inside(expr):
        if (place := place_of(node)) is None:
            continue
        if node not in owners and place[: len(path)] == path[: len(place)]:
            raise _Read
        if isinstance(node, tree.Access | tree.Index):
            owners.add(node.target)
