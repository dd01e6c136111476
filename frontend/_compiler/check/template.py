"""A checked body, whose instances are not yet expanded.

Each `let` is checked once, into a template. So no error repeats for each instance, and the size of
a program is known before any of it is built.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import attrs

from kernel._types import Type

from .. import ir as ir
from ..diagnostics import Span
from .scope import Definition


class GraphOf(Protocol):
    def __call__(self, process: Definition, output: Type | None = None, /) -> ir.Graph:
        """The graph of a private instance, whose values leave by a port of type `output`."""


Recipe: TypeAlias = ir.Stage | Callable[[GraphOf], ir.Stage]


@attrs.frozen(eq=False, repr=False)
class Leaf:
    recipe: Recipe
    name: str
    path: str  # within the instance; "" for the node that is the instance
    span: Span
    inputs: Mapping[str, Type]
    outputs: Mapping[str, Type]


@attrs.frozen(eq=False, repr=False)
class Instance:
    definition: Definition
    path: str  # "" if the template only stands for it


class End(NamedTuple):
    part: Leaf | Instance
    port: str


class TemplateWire(NamedTuple):
    type: Type
    via: ir.Function | None
    span: Span


@attrs.define(eq=False, repr=False)
class Template:
    parts: list[Leaf | Instance] = attrs.field(factory=list)
    links: dict[tuple[End, End], TemplateWire] = attrs.field(factory=dict)
    ports: dict[str, End] = attrs.field(factory=dict)
    uses: list[tuple[Definition, Span]] = attrs.field(factory=list)  # private instances too
    unnamed: dict[str, tuple[str, Span, Span]] = attrs.field(factory=dict)  # as in `ir.Graph`
    chain: Span | None = None  # the statement that is being wired
    _paths: Counter[str] = attrs.field(factory=Counter)

    def add(
        self,
        recipe: Recipe,
        name: str,
        path: str,
        span: Span,
        inputs: Mapping[str, Type],
        outputs: Mapping[str, Type],
    ) -> Leaf:
        leaf = Leaf(recipe, name, self.fresh(path, span), span, inputs, outputs)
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
    ) -> Leaf:
        return self.add(ir.Pass(word, is_parameter), name, path, span, {"in": type}, {"out": type})

    def instantiate(self, definition: Definition, path: str, span: Span) -> Instance:
        instance = Instance(definition, path)
        self.parts.append(instance)
        self.uses.append((definition, span))
        return instance

    def link(
        self, source: End, target: End, type: Type, span: Span, via: ir.Function | None = None
    ) -> None:
        self.links.setdefault((source, target), TemplateWire(type, via, span))
