"""A checked body, and its expansion into a graph.

Each `let` is checked once, into a template. So no error repeats for each instance, and the size of
a program is known before any of it is built.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import attrs

from kernel._types import MAX_NESTING, Type, opened, projection, widened

from .. import ir as ir
from ..diagnostics import Span
from ..syntax.limits import NODES, too_deep, too_large
from .scope import Definition

Side: TypeAlias = Mapping[str, Type]  # the inputs or the outputs of a node
# A stage that holds private instances is made only once their graphs can be.
Recipe: TypeAlias = ir.Stage | Callable[["Expansion"], ir.Stage]


@attrs.frozen(eq=False, repr=False)
class Leaf:
    recipe: Recipe
    name: str
    path: str  # within the instance; "" for the node that is the instance
    span: Span
    inputs: Side
    outputs: Side


@attrs.frozen(eq=False, repr=False)
class Instance:
    definition: Definition
    path: str  # "" if the template only stands for it


class End(NamedTuple):
    part: Leaf | Instance
    port: str


@attrs.define(eq=False, repr=False)
class Template:
    parts: list[Leaf | Instance] = attrs.Factory(list)
    links: dict[tuple[End, End], tuple[Type, ir.Function | None, Span]] = attrs.Factory(dict)
    ports: dict[str, End] = attrs.Factory(dict)
    uses: list[tuple[Definition, Span]] = attrs.Factory(list)  # private instances too
    unnamed: dict[str, tuple[str, Span, Span]] = attrs.Factory(dict)  # as in `ir.Graph`
    chain: Span | None = None  # the statement that is being wired
    _paths: Counter[str] = attrs.Factory(Counter)

    def add(self, recipe: Recipe, name: str, path: str, span: Span, ins: Side, outs: Side) -> Leaf:
        leaf = Leaf(recipe, name, self.fresh(path, span), span, ins, outs)
        self.parts.append(leaf)
        return leaf

    def fresh(self, name: str, span: Span) -> str:
        self._paths[name] += 1
        path = name if self._paths[name] == 1 else f"{name}#{self._paths[name]}"
        if self.chain is not None:
            self.unnamed[path] = name, span, self.chain
        return path

    def relay(
        self, word: str, name: str, path: str, span: Span, type: Type, is_parameter: bool = False
    ) -> tuple[End, End]:
        """The way into and the way out of a new node that passes each value on."""
        leaf = self.add(ir.Pass(word, is_parameter), name, path, span, {"in": type}, {"out": type})
        return End(leaf, "in"), End(leaf, "out")

    def instantiate(self, definition: Definition, path: str, span: Span) -> Instance:
        instance = Instance(definition, path)
        self.parts.append(instance)
        self.uses.append((definition, span))
        return instance

    def link(
        self, source: End, target: End, type: Type, span: Span, via: ir.Function | None = None
    ) -> None:
        self.links.setdefault((source, target), (type, via, span))


def refuse_if_too_large(
    main: Definition, templates: Mapping[Definition, Template], order: list[Definition]
) -> None:
    nodes: dict[Definition, int] = {}
    depth: dict[Definition, int] = {}
    for definition in order:
        template = templates[definition]
        own = sum(isinstance(part, Leaf) for part in template.parts)
        nodes[definition] = min(NODES + 1, own + sum(nodes[used] for used, _ in template.uses))
        is_level = bool(template.parts)  # a use whose body is still to come is none
        depth[definition] = max((depth[used] + is_level for used, _ in template.uses), default=0)
    span = main.let.name.span
    if nodes[main] > NODES:
        hint = "each instance of a `plumb` has nodes of its own; `each` makes them only as needed"
        raise too_large("the program", span, hint)
    if depth[main] > MAX_NESTING:
        raise too_deep(span, "each process inside another is a level: wire them side by side")


@attrs.frozen(eq=False, repr=False)
class Expansion:
    """The parts of one graph so far."""

    templates: Mapping[Definition, Template]
    types: Mapping[str, Type]
    graphs: dict[tuple[Definition, Type | None], ir.Graph]  # the private ones, of the whole program
    _nodes: list[ir.Node] = attrs.Factory(list)
    _wires: list[ir.Wire] = attrs.Factory(list)
    _processes: list[ir.Process] = attrs.Factory(list)
    _unnamed: dict[str, tuple[str, Span, Span]] = attrs.Factory(dict)

    def private(self, process: Definition, output: Type | None = None) -> ir.Graph:
        """The graph of a private instance, whose values leave by a port of type `output`."""
        if (process, output) not in self.graphs:
            inner = Expansion(self.templates, self.types, self.graphs)
            self.graphs[process, output] = inner.graph(process, output, private=True)
        return self.graphs[process, output]

    def graph(
        self, process: Definition, output: Type | None = None, *, private: bool = False
    ) -> ir.Graph:
        ((way_in, takes),), ((way_out, gives),) = process.inputs.items(), process.outputs.items()
        assert takes and gives
        output, span = output or gives, process.let.name.span
        given = opened(takes) if private else takes
        first, last = _boundary("input", given, span), _boundary("output", output, span)
        self._nodes.append(first)
        is_bare = process.is_anonymous or (process.word in ("plumb", "chain") and not private)
        ports = self._instance(process, "" if is_bare else f"{process.name}/")
        enter = ir.Wire(ir.Port(first, "out"), ports[way_in], given, projection(given, takes), span)
        leave = ir.Wire(ports[way_out], ir.Port(last, "in"), gives, projection(gives, output), span)
        parts = (*self._nodes, last), (enter, *self._wires, leave), first, last
        named = self.types, tuple(self._processes)
        return ir.Graph(process.name, *parts, takes, output, *named, unnamed=self._unnamed)

    def _instance(self, definition: Definition, prefix: str) -> dict[str, ir.Port]:
        template, start = self.templates[definition], len(self._nodes)
        for path, use in template.unnamed.items():
            self._unnamed[(prefix + path).replace("/[", "[")] = use
        made = {part: self._part(part, prefix) for part in template.parts}
        for ends, (type, via, span) in template.links.items():
            source, target = (made[part][port] for part, port in ends)
            self._wires.append(ir.Wire(source, target, widened(type), via, span))
        ports = {name: made[part][port] for name, (part, port) in template.ports.items()}
        if not definition.is_anonymous:
            name, nodes = definition.let.name, slice(start, len(self._nodes))
            path, outside = prefix.removesuffix("/") or name.text, _ends(definition, ports)
            self._processes.append(ir.Process(name.text, path, name.span, nodes, outside))
        return ports

    def _part(self, part: Leaf | Instance, prefix: str) -> dict[str, ir.Port]:
        path = (prefix + part.path).removesuffix("/")
        if isinstance(part, Instance):
            return self._instance(part.definition, path and f"{path}/")
        stage = part.recipe(self) if callable(part.recipe) else part.recipe
        inputs = {name: widened(type) for name, type in part.inputs.items()}
        outputs = {name: widened(type) for name, type in part.outputs.items()}
        node = ir.Node(stage, part.name, path, part.span, inputs, outputs)
        self._nodes.append(node)
        return {name: ir.Port(node, name) for name in (*inputs, *outputs)}


def _ends(definition: Definition, ports: Mapping[str, ir.Port]) -> ir.Ends | None:
    if (len(definition.inputs), len(definition.outputs)) != (1, 1) or definition.protocol:
        return None
    (way_in,), ((way_out, gives),) = definition.inputs, definition.outputs.items()
    assert gives
    return ir.Ends(ports[way_in], ports[way_out], gives)


def _boundary(word: str, type: Type, span: Span) -> ir.Node:
    return ir.Node(ir.Pass(word), word, f"<{word}>", span, {"in": type}, {"out": type})
