"""What a `let` looks like from outside. That is known before any body is checked."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TypeAlias

import attrs

from kernel._types.model import Type

from .._diagnostics import Span, error
from .._syntax import tree
from .ports import AGENT_INPUTS, AGENT_OUTPUTS
from .report import Report, count
from .types import Types, distinct

Ports: TypeAlias = Mapping[str, Type | None]  # None is a type that has an error

_MANY = range(1, 1 << 62)
_ONE = (range(1, 2), range(1, 2), "one input and one output")
_SHAPES = {
    "agent": (range(1, 3), range(1, 3), "an input and an output, each with optional control"),
    "copy": (range(1, 2), _MANY, "one input and several outputs"),
    "merge": (_MANY, range(1, 2), "several inputs and one output"),
    "barrier": (_MANY[1:], range(1, 2), "several inputs and one output"),
    "discard": (_MANY, range(1), "inputs and no output, which is written `()`"),
    "try": (range(1, 2), range(2, 3), "one input and two outputs: answers, then failures"),
}


@attrs.frozen(eq=False, repr=False)
class Definition:
    let: tree.Let
    scope: Scope
    inputs: Ports  # those that meet streams across `;`
    outputs: Ports
    side_inputs: Ports = attrs.field(factory=dict)  # those that only `@` reaches
    side_outputs: Ports = attrs.field(factory=dict)
    misshapen: bool = False  # the signature does not suit the body, so the ports are unknown

    @property
    def name(self) -> str:
        return self.let.name.text

    @property
    def word(self) -> str:
        return _word(self.let)

    def setting(self, key: str) -> tree.Expr | None:
        entries = self.let.body.settings if isinstance(self.let.body, tree.Configured) else ()
        return next((entry.value for entry in entries if entry.name.text == key), None)

    @cached_property
    def wired_tool(self) -> str | None:
        """One of an agent's tools that has no process, and so needs `tool_in`."""
        tools = self.setting("tools") if self.word == "agent" else None
        for item in tools.items if isinstance(tools, tree.ListExpr) else ():
            tool = self.scope.names.get(item.name) if isinstance(item, tree.Variable) else None
            if tool and tool.word == "tool" and not tool.setting("process"):
                return tool.name
        return None


@attrs.frozen(eq=False, repr=False)
class Scope:
    types: Types
    report: Report
    names: ChainMap[str, Definition] = attrs.field(factory=ChainMap)

    def inner(self) -> Scope:
        return Scope(self.types, self.report, self.names.new_child())

    def declare(self, lets: Iterable[tree.Let]) -> list[Definition]:
        definitions = [self._define(let) for let in lets]
        distinct((definition.let.name for definition in definitions), "name", self.report)
        self.names.update((definition.name, definition) for definition in reversed(definitions))
        return definitions

    def find(self, syntax: tree.Expr, what: str) -> Definition:
        """The `let` that an argument or a setting names."""
        if not isinstance(syntax, tree.Variable):
            hint = "declare it with `let`, and write its name here"
            raise error("config", f"expected the name of a {what}", syntax.span, hint)
        if syntax.name not in self.names:
            hint = self.report.suggest(syntax.name, self.names) or "declare it with `let`"
            raise error("unknown-name", f"there is no {what} `{syntax.name}`", syntax.span, hint)
        return self.names[syntax.name]

    def _define(self, let: tree.Let) -> Definition:
        word = _word(let)
        if word == "tool":
            takes, gives = map(self.types.attempt, (let.inputs, let.outputs))
            return Definition(let, self, {"in": takes}, {"out": gives})
        inputs, outputs = self._side(let.inputs), self._side(let.outputs)
        if not self._suits(let, len(inputs), len(outputs)):
            return Definition(let, self, {}, {}, misshapen=True)
        if word == "agent":
            side_inputs = {**AGENT_INPUTS, **dict(zip(["ctrl_in"], inputs[1:], strict=False))}
            side_outputs = {**AGENT_OUTPUTS, **dict(zip(["ctrl_out"], outputs[1:], strict=False))}
            main = {"in": inputs[0]}, {"out": outputs[0]}
            return Definition(let, self, *main, side_inputs, side_outputs)
        if isinstance(let.body, tree.Plumb):
            names = [parameter.text for parameter in let.body.parameters]
        elif word in ("barrier", "merge", "copy", "discard"):
            names = [f"in{i}" for i in range(len(inputs))]
            names += [f"out{i}" for i in range(len(outputs))]
        else:
            names = ["in", "out", "failed"]
        ports = list(zip(names, inputs + outputs, strict=False))
        return Definition(let, self, dict(ports[: len(inputs)]), dict(ports[len(inputs) :]))

    def _side(self, side: tree.TypeSyntax) -> list[Type | None]:
        if isinstance(side, tree.StreamType):
            return [self.types.attempt(side.item)]
        if isinstance(side, tree.TupleType) and (
            not side.items or any(isinstance(item, tree.StreamType) for item in side.items)
        ):
            return [type for item in side.items for type in self._side(item)]
        hint = f"a process reads and writes streams: write `!{side.span.text}`"
        self.report.error("syntax", "expected a stream, found a bare type", side.span, hint)
        return [self.types.attempt(side)]

    def _suits(self, let: tree.Let, inputs: int, outputs: int) -> bool:
        if isinstance(let.body, tree.Plumb):
            parameters = let.body.parameters
            if len(parameters) == inputs + outputs:
                return distinct(parameters, "parameter", self.report)
            shape = f"{count(len(parameters), 'parameter')}; it needs one for each stream"
        else:
            takes, gives, shape = _SHAPES.get(_word(let), _ONE)
            if inputs in takes and outputs in gives:
                return True
        message = f"`{let.name.text}` is declared with {describe_shape(inputs, outputs)}"
        self.report.error("width", message, signature(let), f"this `{_word(let)}` has {shape}")
        return False


def signature(let: tree.Let) -> Span:
    return let.inputs.span.to(let.outputs.span)


def describe_shape(inputs: int, outputs: int) -> str:
    return f"{count(inputs, 'input')} and {count(outputs, 'output')}"


def _word(let: tree.Let) -> str:
    return "plumb" if isinstance(let.body, tree.Plumb) else let.body.word
