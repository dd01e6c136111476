"""What a picture shows, in any format. All its text is printable, and cut into short lines."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, Literal, TypeAlias, cast

import attrs

from kernel._types import Atom, Type, rebuilt, show

from ..._compiler import RESERVED, SIDE_PORTS, columns, ir, printable, private_graphs

Kind: TypeAlias = Literal["port", "stage", "agent", "outside"]
Lines: TypeAlias = tuple[str, ...]

FONT, SMALL_FONT, LINE = 13, 11, 14
_CHARACTER = 0.61  # of the font's size
_COLUMNS, _LINES = 40, 6
_STEPS = 40  # lines of a protocol
_LEGEND_COLUMNS = 90


@attrs.frozen(eq=False)
class Shape:
    id: str
    path: str
    kind: Kind
    label: Lines


@attrs.frozen(eq=False, repr=False)
class Box:
    """An instance of a `plumb`, or a private instance. Arrows cross its edge only at its ports."""

    id: str
    path: str
    title: str
    private: bool = False
    parts: list[Shape | Box] = attrs.field(factory=list)
    inputs: list[Shape] = attrs.field(factory=list)
    outputs: list[Shape] = attrs.field(factory=list)


@attrs.frozen(eq=False)
class Arrow:
    source: Shape
    target: Shape
    style: Literal["data", "control", "runs"]  # "runs" leads to a private instance
    label: Lines


@attrs.frozen(eq=False, repr=False)
class Sketch:
    root: Box
    arrows: list[Arrow]
    legend: Lines  # what the names of types on the arrows stand for


def sketch(graph: ir.Graph) -> Sketch:
    sketcher, root = _Sketcher(_names(graph.types)), Box("root", "", graph.name)
    sketcher.fill(root, graph, "")
    legend = (
        line
        for name, type in sketcher.shown.items()
        for line in textwrap.wrap(f"{printable(name)} = {show(type)}", _LEGEND_COLUMNS)
    )
    return Sketch(root, sketcher.arrows, tuple(legend))


@attrs.frozen
class _Sketcher:
    names: Mapping[Type, str]
    arrows: list[Arrow] = attrs.field(factory=list)
    shown: dict[str, Type] = attrs.field(factory=dict)
    _spelt: dict[Type, Type] = attrs.field(factory=dict)
    _numbers: Iterator[int] = attrs.field(factory=count)

    def fill(self, box: Box, graph: ir.Graph, prefix: str) -> None:
        owners = _owners(graph)
        boxes = {"": box, graph.name: box} if box.private else {"": box}
        shapes: dict[ir.Node, Shape] = {}
        for node in graph.nodes:
            if node in owners:
                continue
            shape = shapes[node] = Shape(self._id(), prefix + node.path, *_describe(node))
            home = self._box(node.path.rpartition("/")[0], boxes, prefix)
            home.parts.append(shape)
            if shape.kind == "port":
                (home.inputs if _word(node) == "input" else home.outputs).append(shape)
            for title, path, process in _private(node):
                inner = Box(self._id(), f"{shape.path}/{path}{process.name}", _clip(title), True)
                home.parts.append(inner)
                self.fill(inner, process, f"{shape.path}/{path}")
                self.arrows.append(Arrow(shape, inner.inputs[0], "runs", ()))
        for wire in graph.wires:
            if not _is_inside(wire, owners):
                ends = wire.source, wire.target
                source, target = (shapes[owners.get(end.node, end.node)] for end in ends)
                leaves, enters = (_port_name(end, owners) for end in ends)
                type = graph.input_type if wire.source.node is graph.input else wire.type
                label = _wrap(show(self._named(type)))
                label += () if leaves == "out" else (f"from {leaves}",)
                label += () if enters == "in" else (f"to {enters}",)
                control = {leaves, enters} & SIDE_PORTS
                self.arrows.append(Arrow(source, target, "control" if control else "data", label))

    def _id(self) -> str:
        return f"n{next(self._numbers)}"

    def _box(self, path: str, boxes: dict[str, Box], prefix: str) -> Box:
        if path not in boxes:
            outer, _, name = path.rpartition("/")
            boxes[path] = Box(self._id(), prefix + path, _clip(name))
            self._box(outer, boxes, prefix).parts.append(boxes[path])
        return boxes[path]

    def _named(self, type: Type) -> Type:
        """A type that is written with the program's names. It is good only for showing."""
        if type in self.names:
            self.shown[self.names[type]] = type
            return Atom(cast("Any", self.names[type]))
        if type not in self._spelt:
            self._spelt[type] = rebuilt(type, self._named)
        return self._spelt[type]


def _names(types: Mapping[str, Type]) -> dict[Type, str]:
    """Types are structural, so a name is shown only where no other could be meant."""
    names: dict[Type, list[str]] = {}
    for name, type in types.items():
        names.setdefault(type, []).append(name)
    return {t: name for t, (name, *others) in names.items() if not (others or isinstance(t, Atom))}


def _owners(graph: ir.Graph) -> dict[ir.Node, ir.Node]:
    """The nodes that the compiler adds, each with the one that the program wrote."""
    by_path = {node.path: node for node in graph.nodes}
    owners = {
        node: owner
        for node in graph.nodes
        if (owner := by_path.get(node.path.rpartition("/")[0])) is not None
    }
    first, last = graph.wires[0].target.node, graph.wires[-1].source.node
    if _word(first) == "input" and first not in owners:  # a `plumb` has ports of its own
        owners |= {graph.input: first, graph.output: last}
    return owners


def _is_inside(wire: ir.Wire, owners: Mapping[ir.Node, ir.Node]) -> bool:
    """Whether the wire is within one shape, and not a loop that the program wrote."""
    source, target = wire.source.node, wire.target.node
    if target is owners.get(source):
        return _word(source) == "input"
    return source is owners.get(target) and _word(target) == "output"


def _port_name(port: ir.Port, owners: Mapping[ir.Node, ir.Node]) -> str:
    return port.node.path.rpartition("/")[2] if port.node in owners else port.name


def _word(node: ir.Node) -> str:
    return node.stage.word if isinstance(node.stage, ir.Pass) else ""


def _describe(node: ir.Node) -> tuple[Kind, Lines]:
    name = _clip(node.path.rpartition("/")[2])
    match node.stage:
        case ir.Pass("input" | "output"):
            return "port", (_clip(node.name),)
        case ir.Agent(settings, tools):
            details = [_clip(settings["model"])] if settings.get("model") else []
            details += _wrap(f"tools: {', '.join(tool.name for tool in tools)}") if tools else ()
            return "agent", (name, *details)
        case ir.Python(call):
            return "outside", (name, *_wrap(f"python {call}"))
        case ir.Protocol(outline=outline):
            more = ["..."] * (len(outline) > _STEPS)
            return "stage", (f"protocol {name}", *map(_clip, outline[:_STEPS]), *more)
        case ir.Human():
            return "outside", (name, "human")
    text = node.span.text
    if isinstance(node.stage, ir.Map) and node.span == node.stage.expression.span:
        text = f".{text}"
    return "stage", _wrap(text) if node.name in RESERVED else (name, *_wrap(text))


def _private(node: ir.Node) -> list[tuple[str, str, ir.Graph]]:
    """Each private instance's title, what it adds to the node's path, and its graph."""
    if not isinstance(node.stage, ir.Agent):
        return [(process.name, "", process) for process in private_graphs(node.stage)]
    tools = (tool for tool in node.stage.tools if isinstance(tool, ir.Tool))
    return [(f"tool {tool.name}", f"{tool.name}/", tool.process) for tool in tools if tool.process]


def text_width(lines: Lines, font: int) -> float:
    """Text is monospaced, so that its size is known without the font."""
    return max(map(columns, lines), default=0) * font * _CHARACTER


def _wrap(text: str) -> Lines:
    text = printable(" ".join(text[: 20 * _COLUMNS * _LINES].split()))
    joined = text.replace(": ", ":\0")  # keeps each field with its type
    lines = textwrap.wrap(joined, _COLUMNS, max_lines=_LINES, placeholder=" ...")
    return tuple(line.replace("\0", " ") for line in lines)


def _clip(name: str) -> str:
    return printable(name if len(name) <= 2 * _COLUMNS else name[: 2 * _COLUMNS] + "...")
