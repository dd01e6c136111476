"""Measures a checked program, then expands its templates into a graph."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kernel._types import MAX_NESTING, Type, opened, projection, widened

from .. import ir as ir
from ..diagnostics import Span
from ..syntax.limits import NODES, too_deep, too_large
from .scope import Definition
from .template import End, Instance, Leaf, Template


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
class _Flat:
    """The parts of a graph so far."""

    nodes: list[ir.Node]
    wires: list[ir.Wire] = attrs.field(factory=list)
    processes: list[ir.Process] = attrs.field(factory=list)
    unnamed: dict[str, tuple[str, Span, Span]] = attrs.field(factory=dict)


@attrs.frozen(eq=False, repr=False)
class Expansion:
    templates: Mapping[Definition, Template]
    types: Mapping[str, Type]
    _private: dict[tuple[Definition, Type | None], ir.Graph] = attrs.field(factory=dict)

    def private(self, process: Definition, output: Type | None = None, /) -> ir.Graph:
        if (process, output) not in self._private:
            self._private[process, output] = self.graph(process, output, private=True)
        return self._private[process, output]

    def graph(
        self, process: Definition, output: Type | None = None, *, private: bool = False
    ) -> ir.Graph:
        ((way_in, takes),), ((way_out, gives),) = process.inputs.items(), process.outputs.items()
        assert takes and gives
        output, span = output or gives, process.let.name.span
        given = opened(takes) if private else takes
        first, last = _boundary("input", given, span), _boundary("output", output, span)
        flat = _Flat([first])
        is_bare = process.is_anonymous or (process.word in ("plumb", "chain") and not private)
        prefix = "" if is_bare else f"{process.name}/"
        ports = self._instance(process, prefix, flat)
        enter = ir.Wire(ir.Port(first, "out"), ports[way_in], given, projection(given, takes), span)
        leave = ir.Wire(ports[way_out], ir.Port(last, "in"), gives, projection(gives, output), span)
        parts = (*flat.nodes, last), (enter, *flat.wires, leave)
        named = self.types, tuple(flat.processes)
        return ir.Graph(
            process.name, *parts, first, last, takes, output, *named, unnamed=flat.unnamed
        )

    def _instance(self, definition: Definition, prefix: str, flat: _Flat) -> dict[str, ir.Port]:
        template, start = self.templates[definition], len(flat.nodes)
        ends: dict[End, ir.Port] = {}
        for path, use in template.unnamed.items():
            flat.unnamed[(prefix + path).replace("/[", "[")] = use
        for part in template.parts:
            if isinstance(part, Instance):
                ports = self._instance(
                    part.definition, f"{prefix}{part.path}/" if part.path else prefix, flat
                )
            else:
                stage = part.recipe(self.private) if callable(part.recipe) else part.recipe
                path = (prefix + part.path).removesuffix("/")
                node = ir.Node(
                    stage, part.name, path, part.span, *map(_widened, (part.inputs, part.outputs))
                )
                flat.nodes.append(node)
                ports = {name: ir.Port(node, name) for name in (*part.inputs, *part.outputs)}
            for name, port in ports.items():
                ends[End(part, name)] = port
        for (source, target), link in template.links.items():
            flat.wires.append(
                ir.Wire(ends[source], ends[target], widened(link.type), link.via, link.span)
            )
        ports = {name: ends[end] for name, end in template.ports.items()}
        if not definition.is_anonymous:
            nodes = slice(start, len(flat.nodes))
            flat.processes.append(_process(definition, prefix, nodes, ports))
        return ports


def _process(
    definition: Definition, prefix: str, nodes: slice, ports: Mapping[str, ir.Port]
) -> ir.Process:
    ends = None
    if len(definition.inputs) == len(definition.outputs) == 1 and not definition.protocol:
        (way_in,), ((way_out, gives),) = definition.inputs, definition.outputs.items()
        assert gives
        ends = ir.Ends(ports[way_in], ports[way_out], gives)
    path = prefix.removesuffix("/") or definition.name
    return ir.Process(definition.name, path, definition.let.name.span, nodes, ends)


def _widened(ports: Mapping[str, Type]) -> dict[str, Type]:
    return {name: widened(type) for name, type in ports.items()}


def _boundary(word: str, type: Type, span: Span) -> ir.Node:
    return ir.Node(ir.Pass(word), word, f"<{word}>", span, {"in": type}, {"out": type})
