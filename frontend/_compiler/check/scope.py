"""What a `let` looks like from outside. That is known before any body is checked."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import attrs

from kernel._types import Type

from ..diagnostics import CompileError, Span, error
from ..ports import AGENT_INPUTS, AGENT_OUTPUTS, CONTROL_IN, CONTROL_OUT
from ..syntax import tree
from ..syntax.tokens import RESERVED
from .report import Report, count
from .types import Types, distinct, spell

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
            with suppress(CompileError):  # reported when the agent's body is checked
                tool = self.scope.find(item, "tool")
                if tool.word == "tool" and not tool.setting("process"):
                    return tool.name
        return None


@attrs.frozen(eq=False, repr=False)
class Scope:
    types: Types
    report: Report
    modules: Mapping[str, Scope | None]  # None is a `use` that has an error
    names: ChainMap[str, Definition] = attrs.field(factory=ChainMap)

    def inner(self) -> Scope:
        return Scope(self.types, self.report, self.modules, self.names.new_child())

    def declare(self, lets: Iterable[tree.Let]) -> list[Definition]:
        definitions = [self._define(let) for let in lets]
        distinct((definition.let.name for definition in definitions), "name", self.report)
        self.names.update((definition.name, definition) for definition in reversed(definitions))
        return definitions

    def find(self, syntax: tree.Expr, what: str) -> Definition:
        """The `let` that an argument or a setting names."""
        match syntax:
            case tree.Variable(name=name):
                return self.look_up([tree.Name(syntax.span, name)], what)
            case tree.Access(target=tree.Variable(span, name), field=field):
                return self.look_up([tree.Name(span, name), field], what)
        hint = "declare it with `let`, and write its name here"
        raise error("config", f"expected the name of a {what}", syntax.span, hint)

    def split(self, parts: Sequence[tree.Name]) -> tuple[Sequence[tree.Name], Sequence[tree.Name]]:
        """The parts of `a.b.c` that name a node, and those that are fields."""
        length = 2 if parts[0].text in self.modules else 1
        return parts[:length], parts[length:]

    def look_up(
        self, parts: Sequence[tree.Name], what: str, others: Iterable[str] = ()
    ) -> Definition:
        """The `let` of `name` or `module.name`. A slip may have meant one of `others`."""
        name, first = spell(parts), parts[0].text
        if name in self.names:
            return self.names[name]
        remedy = "declare it with `let`"
        if first in RESERVED:
            remedy = f"a stage goes in a chain, or gets a name: `let p : !A -> !B = {first}`"
        elif parts[1:] and first in self.modules:
            if (module := self.modules[first]) is None:
                raise self.report.again()
            if definition := module.names.get(spell(parts[1:])):
                return definition
            remedy = f"the module `{first}` does not declare it"
        elif parts[1:]:
            remedy = f"write `use {first}` first"
        elif first in self.modules:
            remedy = f"`{first}` is a module: name one of its processes, as in `{first}.main`"
        hint = self.report.suggest(name, chain(others, self._spellings())) or remedy
        span = parts[0].span.to(parts[-1].span)
        raise error("unknown-name", f"there is no {what} `{name}`", span, hint)

    def _spellings(self) -> Iterator[str]:
        yield from self.names
        for prefix, module in self.modules.items():
            yield from (f"{prefix}.{name}" for name in (module.names if module else ()))

    def _define(self, let: tree.Let) -> Definition:
        word = _word(let)
        if word == "tool":
            takes, gives = map(self.types.attempt, (let.inputs, let.outputs))
            return Definition(let, self, {"in": takes}, {"out": gives})
        inputs, outputs = self._side(let.inputs), self._side(let.outputs)
        if not self._suits(let, len(inputs), len(outputs)):
            return Definition(let, self, {}, {}, misshapen=True)
        if word == "agent":
            side_inputs = {**AGENT_INPUTS, **dict(zip([CONTROL_IN], inputs[1:], strict=False))}
            side_outputs = {**AGENT_OUTPUTS, **dict(zip([CONTROL_OUT], outputs[1:], strict=False))}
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
