"""What a `let` looks like from outside. That is known before any body is checked."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from textwrap import shorten
from typing import TypeAlias

import attrs

from kernel._types import JSON, NEVER, Type, Variable, union, widened

from .. import ir as ir
from ..diagnostics import CompileError, Span, error
from ..expressions import UNKNOWN, Constant
from ..ports import AGENT_INPUTS, AGENT_OUTPUTS, CONTROL_IN, CONTROL_OUT
from ..syntax import tree
from ..syntax.tokens import RESERVED
from .protocols import StepReader
from .report import count
from .types import Namespace, spell

Ports: TypeAlias = Mapping[str, Type | None]  # None is a type that has an error

_MANY = range(1, 1 << 62)
_ONE = (range(1, 2), range(1, 2), "one input and one output")
_SHAPES = {
    **dict.fromkeys(["use", "chain"], (range(_MANY.stop), range(_MANY.stop), "")),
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
    side_inputs: Ports = attrs.Factory(dict)  # those that only `@` reaches
    side_outputs: Ports = attrs.Factory(dict)
    misshapen: bool = False  # the signature does not suit the body, so the ports are unknown
    is_generic: bool = False  # only its uses can run
    made_from: tuple[Definition, ...] = ()  # of a use: the generic process, and those given to it
    stands_for: Definition | None = None  # of a parameter, in a use
    protocol: ir.Protocol | None = None
    is_anonymous: bool = False  # a chain that stands for a name. It adds no step to a path

    @property
    def name(self) -> str:
        return self.let.name.text

    @property
    def word(self) -> str:
        return "chain" if self.is_anonymous else _word(self.let)

    @property
    def shape(self) -> str:
        return describe_shape(len(self.inputs), len(self.outputs))

    def setting(self, key: str) -> tree.Expr | None:
        entries = self.let.body.settings if isinstance(self.let.body, tree.Configured) else ()
        return next((entry.value for entry in entries if entry.name.text == key), None)

    @cached_property
    def wired_tool(self) -> str | None:
        """One of an agent's tools that has no process, and so needs `tool_in`."""
        tools = self.setting("tools") if self.word == "agent" else None
        for item in tools.items if isinstance(tools, tree.ListExpr) else ():
            with suppress(CompileError):  # reported when the agent's body is checked
                tool = self.scope.look_up(name_in(item, "tool"), "tool")
                if tool.word == "tool" and not tool.setting("process"):
                    return tool.name
        return None

    def standalone(self, span: Span) -> tuple[Type | None, Type | None]:
        """The input and output of a process that runs by itself: `main`, or a private instance."""
        if self.misshapen:
            return None, None
        if (len(self.inputs), len(self.outputs)) != (1, 1):
            message = f"`{self.name}` must have one input and one output, but has {self.shape}"
            raise error("width", message, span, "wire it inside a `plumb(input, output)`")
        self.require_closed(span)
        (takes,), (gives,) = self.inputs.values(), self.outputs.values()
        return takes, gives

    def require_closed(self, span: Span) -> None:
        """Refuse one that needs more around it than the wires of its signature."""
        self.refuse_tool(self.name, span)
        self.refuse_side_ports(span)
        if is_latest(self.let.body):
            raise misplaced_latest(span)

    def refuse_side_ports(self, span: Span) -> None:
        """For an instance with no name in a chain, so that no wire can reach its other ports."""
        if self.protocol:
            message = f"`{self.name}` is a protocol, whose steps need wires of their own"
            raise error("protocol", message, span, "wire it inside a `plumb`, and name that here")
        if tool := self.wired_tool:
            message = f"nothing can answer the calls of `{self.name}` to the tool `{tool}`"
            hint = f"give the tool a `process`, or wire `{self.name}@tool_in` inside a `plumb`"
            raise error("unconnected", message, span, hint)

    def refuse_tool(self, name: str, span: Span) -> None:
        if self.word == "tool":
            hint = f"give it to an agent: `tools: [{name}]`"
            raise error("type-mismatch", f"`{name}` is a tool, and not a process", span, hint)


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Scope(Namespace):
    modules: Mapping[str, Scope | None]
    syntax: tree.Module | tree.Let | tree.Plumb  # what declares its own names
    # The type that a chain makes of its input. Chains hold stages, which hold chains.
    follow: Callable[[tree.Element, Scope, Type], Type]
    names: ChainMap[str, Definition] = attrs.Factory(ChainMap)
    outer: Scope | None = None

    def inner(self, syntax: tree.Let | tree.Plumb) -> Scope:
        return attrs.evolve(self, syntax=syntax, names=self.names.new_child(), outer=self)

    def generic(self, let: tree.Let, bound: dict[str, Type | None], use: tree.Call | None) -> Scope:
        """The scope of a generic process, which has only its type parameters so far."""
        types, constants = self.types.new_child(bound), self.constants.new_child()
        return attrs.evolve(self.inner(let), types=types, constants=constants, use=use or self.use)

    def parameter(self, syntax: tree.Parameter) -> Definition:
        assert syntax.outputs
        return self.define(tree.Let(syntax.span, syntax.name, syntax.type, syntax.outputs, syntax))

    def anonymous(self, body: tree.Element, takes: Type) -> Definition:
        """The `let` that a chain would have, if it had a name."""
        span, takes = body.span, widened(takes)
        with self.report.all_or_none():
            gives = self.follow(body, self, takes)
        name = tree.Name(span, shorten(span.text[:1000], 60, placeholder=" ..."))
        let = tree.Let(span, name, side := tree.TupleType(span, ()), side, body)
        return Definition(let, self, {"in": takes}, {"out": widened(gives)}, is_anonymous=True)

    def declare(self, parts: Iterable[tree.Syntax]) -> list[Definition]:
        """Define the lets and protocols among `parts`."""
        lets = [_as_let(part) for part in parts if isinstance(part, tree.Let | tree.Protocol)]
        definitions = [self._opaque(let) if let.is_generic else self.define(let) for let in lets]
        self.report.distinct((definition.let.name for definition in definitions), "name")
        self.names.update((definition.name, definition) for definition in reversed(definitions))
        return definitions

    def split(self, parts: Sequence[tree.Name]) -> tuple[Sequence[tree.Name], Sequence[tree.Name]]:
        """The parts of `a.b.c` that name a node, and those that are fields."""
        length = 2 if parts[0].text in self.modules else 1
        return parts[:length], parts[length:]

    def get(self, parts: Sequence[tree.Name]) -> Definition | None:
        if not parts[1:]:
            return self.names.get(parts[0].text)
        module = self.modules.get(parts[0].text)
        return module.names.get(spell(parts[1:])) if module else None

    def look_up(
        self, parts: Sequence[tree.Name], what: str, others: Iterable[str] = ()
    ) -> Definition:
        """The `let` of `name` or `module.name`. A slip may have meant one of `others`."""
        if found := self.get(parts):
            return found
        name, first = spell(parts), parts[0].text
        remedy = "declare it with `let`"
        if name in ("input", "output") and not {"input", "output"} & {*others}:
            remedy = (
                "only a `plumb` has that name: a chain starts at the input, and ends at the output"
            )
        elif first in RESERVED:
            remedy = f"a stage goes in a chain, or gets a name: `let p : !A -> !B = {first}`"
        elif parts[1:] and first in self.modules:
            if self.modules[first] is None:
                raise self.report.again()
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

    def _opaque(self, let: tree.Let) -> Definition:
        """A generic process, where nothing is known of its arguments but their declared types."""
        self.report.distinct(let.type_parameters, "type parameter")
        self.report.distinct((parameter.name for parameter in let.parameters), "parameter")
        for name in let.type_parameters:
            self.is_free(name, self.types.maps[:-1])
        if _word(let) == "tool":
            hint = "make its process generic: `tool { process: lookup(...) }`"
            self.report.error("config", "a tool cannot have parameters", let.name.span, hint)
        variables = [name.text for name in let.type_parameters]
        scope = self.generic(let, {name: Variable(name) for name in variables}, None)
        for parameter in let.parameters:
            if parameter.outputs:
                scope.names[parameter.name.text] = scope.parameter(parameter)
            else:
                type = scope.attempt(parameter.type) or NEVER
                scope.constants[parameter.name.text] = Constant(type, UNKNOWN)
        return attrs.evolve(scope.define(let), is_generic=True)

    def define(self, let: tree.Let) -> Definition:
        word = _word(let)
        if isinstance(let.body, tree.Protocol):
            steps = StepReader(self, self.report)
            if (protocol := steps.read(let.body)) is None:
                return Definition(let, self, {}, {}, misshapen=True)
            peer = {"in": JSON}, {"out": union(steps.sends.values())}
            own = steps.sends | steps.labels, steps.recvs
            return Definition(let, self, *peer, *own, protocol=protocol)
        if word == "tool":
            takes, gives = map(self.attempt, (let.inputs, let.outputs))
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
        elif word in ("barrier", "merge", "copy", "discard") or (
            word in ("use", "chain") and (len(inputs), len(outputs)) != (1, 1)
        ):
            names = [f"in{i}" for i in range(len(inputs))]
            names += [f"out{i}" for i in range(len(outputs))]
        else:
            names = ["in", "out", "failed"]
        ports = list(zip(names, inputs + outputs, strict=False))
        return Definition(let, self, dict(ports[: len(inputs)]), dict(ports[len(inputs) :]))

    def _side(self, side: tree.TypeSyntax) -> list[Type | None]:
        if isinstance(side, tree.StreamType):
            return [self.attempt(side.item)]
        if isinstance(side, tree.TupleType) and (
            not side.items or any(isinstance(item, tree.StreamType) for item in side.items)
        ):
            return [type for item in side.items for type in self._side(item)]
        hint = f"a process reads and writes streams: write `!{side.span.text}`"
        self.report.error("syntax", "expected a stream, found a bare type", side.span, hint)
        return [self.attempt(side)]

    def _suits(self, let: tree.Let, inputs: int, outputs: int) -> bool:
        if isinstance(let.body, tree.Plumb):
            parameters = let.body.parameters
            if len(parameters) == inputs + outputs:
                return self.report.distinct(parameters, "parameter")
            shape = f"{count(len(parameters), 'parameter')}; it needs one for each stream"
        else:
            takes, gives, shape = _SHAPES.get(_word(let), _ONE)
            if inputs in takes and outputs in gives:
                return True
        message = f"`{let.name.text}` is declared with {describe_shape(inputs, outputs)}"
        self.report.error("width", message, let.signature, f"this `{_word(let)}` has {shape}")
        return False


def name_in(syntax: tree.Expr, what: str) -> list[tree.Name]:
    """The parts of the `name` or `module.name` that was parsed as an expression."""
    match syntax:
        case tree.Variable(span, name):
            return [tree.Name(span, name)]
        case tree.Access(target=tree.Variable(span, name), field=field):
            return [tree.Name(span, name), field]
    hint = "declare it with `let`, and write its name here"
    raise error("config", f"expected the name of a {what}", syntax.span, hint)


def describe_shape(inputs: int, outputs: int) -> str:
    return f"{count(inputs, 'input')} and {count(outputs, 'output')}"


def _as_let(syntax: tree.Let | tree.Protocol) -> tree.Let:
    """A protocol's name is a node, as a process's is."""
    if isinstance(syntax, tree.Let):
        return syntax
    side = tree.TupleType(syntax.name.span, ())
    return tree.Let(syntax.span, syntax.name, side, side, syntax)


def _word(let: tree.Let) -> str:
    if isinstance(let.body, tree.Protocol):
        return "protocol"
    if isinstance(let.body, tree.Call | tree.Parameter):
        return "use"
    if isinstance(let.body, tree.Chain | tree.Tensor | tree.Reference):
        return "chain"
    if isinstance(let.body, tree.Plumb):
        return "plumb"
    has_one_output = not isinstance(let.outputs, tree.TupleType)
    return "chain" if let.body.word == "try" and has_one_output else let.body.word


def is_latest(body: tree.Syntax) -> bool:
    return isinstance(body, tree.Stage) and body.word == "buffer" and body.labels == ["latest"]


def misplaced_latest(span: Span) -> CompileError:
    hint = "a barrier samples it each time that its other sides have a value"
    return error("config", "`buffer(latest: ...)` must stand right before a barrier", span, hint)
