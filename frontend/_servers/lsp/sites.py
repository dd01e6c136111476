"""Finds each name in a file, and the table of what may stand in its place.

One table serves both ways: a name means the first entry that it spells, and completion offers
them all.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise

import attrs

from kernel._types import NEVER, Type, Variable, union

from ..._compiler import BODIES, LETTER, RESERVED, Definition, Scope, Span, tree
from . import symbols
from .facts import Facts
from .symbols import Symbol, Table

_WORD = re.compile(rf"\#[^\n]*|\(\*.*?\*\)|({LETTER}+|;)", re.DOTALL)
_STAGES = RESERVED - {"let", "spawn"}
_CONSTANTS = ("true", "false", "null", "not", "if")
_OPTIONS = {
    "barrier": ("matched", "arrival"),
    "buffer": ("bounded", "newest", "latest", "single", "swap", "linear"),
}


@attrs.frozen(eq=False, repr=False)
class Site:
    span: Span
    name: str
    table: Callable[[], Table]
    is_short: bool = False  # the value in `{ name }`, where the name is also the key

    @cached_property
    def symbol(self) -> Symbol | None:
        return next((each for each in self.table() if each.name == self.name), None)


def sites_of(module: tree.Module, facts: Facts) -> list[Site]:
    """Two may share a span: the key and value of `{ name }`, or the type and port of a step."""
    if module not in facts.scopes:
        return []
    walk = _Walk(facts, module, facts.scopes[module])
    return [site for each in module.declarations for site in walk.declaration(each)]


@attrs.frozen(eq=False, repr=False)
class _Walk:
    facts: Facts
    module: tree.Module
    scope: Scope
    body: Definition | None = None  # the `plumb` whose streams are in scope
    type_parameters: tuple[Symbol, ...] = ()
    parameters: tuple[Symbol, ...] = ()  # those that are constants
    variables: tuple[Symbol, ...] = ()  # of comprehensions

    def declaration(self, syntax: tree.Syntax) -> Iterator[Site]:
        match syntax:
            case tree.Use():
                yield Site(syntax.span, syntax.name, self._modules)
            case tree.TypeDeclaration():
                yield _site(syntax.name, self._types)
                yield from self._type(syntax.type)
            case tree.Const():
                yield _site(syntax.name, self._constants)
                yield from self._type(syntax.type) if syntax.type else ()
                yield from self._argument(syntax.value)
            case tree.Protocol() if definition := self.facts.definitions.get(syntax.name):
                yield _only(syntax.name.span, symbols.process(definition))
                for step in tree.inside(syntax):
                    yield from self._type(step.type) if isinstance(step, tree.Step) else ()
                for name in symbols.port_names(syntax):
                    yield _site(name, partial(symbols.ports, definition))
            case tree.Let() if definition := self.facts.definitions.get(syntax.name):
                yield _only(syntax.name.span, symbols.process(definition))
                yield from self._within(definition)._let(syntax, definition)

    def _within(self, definition: Definition) -> _Walk:
        let, scope = definition.let, definition.scope
        types = [symbols.typed("type", name, Variable(name.text)) for name in let.type_parameters]
        constants = []
        for parameter in let.parameters:
            if not parameter.outputs:
                found = scope.types.constants(parameter.name.text)
                type = found.type if found else None
                constants.append(symbols.typed("constant", parameter.name, type))
        parameters = (*types, *self.type_parameters), (*constants, *self.parameters)
        return _Walk(self.facts, self.module, scope, None, *parameters)

    def _let(self, let: tree.Let, definition: Definition) -> Iterator[Site]:
        yield from (_site(name, self._types) for name in let.type_parameters)
        for parameter in let.parameters:
            yield _site(parameter.name, self._processes if parameter.outputs else self._constants)
            yield from self._type(parameter.type)
            yield from self._type(parameter.outputs) if parameter.outputs else ()
        yield from chain(self._type(let.inputs), self._type(let.outputs))
        match body := let.body:
            case tree.Plumb():
                inner = attrs.evolve(self, scope=self.facts.scopes[body], body=definition)
                yield from (_site(name, inner._streams) for name in body.parameters)
                for statement in body.statements:
                    yield from inner._element(statement)
            case tree.Configured():
                yield from self._settings(body)
            case tree.Stage():
                yield from self._stage(body, definition.outputs.get("out") or NEVER)
            case tree.Call():
                yield from self._use(body, (*_STAGES, *BODIES, "plumb"))
            case tree.Reference(parts=(name,), port=None):
                words = symbols.keywords((*_STAGES, *BODIES, "plumb"))
                yield from self._process([name], tuple, list(words))
            case _:
                yield from self._element(body)

    def _settings(self, body: tree.Configured) -> Iterator[Site]:
        for entry in body.settings:
            others = [each.name.text for each in body.settings if each.name.text != entry.name.text]
            yield _site(entry.name, partial(symbols.settings, body.word, others))
            yield from _value_of(entry, self._argument(entry.value))

    # Types

    def _type(self, syntax: tree.Syntax) -> Iterator[Site]:
        match syntax:
            case tree.NamedType(parts=(first, name, *_)):
                yield _site(first, self._modules)
                yield _site(name, lambda: symbols.types(self._module(first.text)))
            case tree.NamedType(parts=(name,)):
                yield _site(name, lambda: chain(self._types(), self._modules()))
            case tree.RecordType():
                for field in syntax.fields:
                    if isinstance(field, tree.FieldType):
                        yield self._field(field.name, self.facts.type_of(syntax))
                    yield from self._type(field.type)
            case tree.WhereType():
                yield from chain(self._type(syntax.base), self._expression(syntax.condition))
            case _:
                yield from chain.from_iterable(map(self._type, tree.children(syntax)))

    # Wiring

    def _element(self, syntax: tree.Syntax, wanted: Type = NEVER) -> Iterator[Site]:
        match syntax:
            case tree.Let():
                yield from self.declaration(syntax)
            case tree.Reference():
                yield from self._reference(syntax)
            case tree.Stage():
                yield from self._stage(syntax, wanted)
            case tree.Call():
                yield from self._use(syntax, _STAGES)
            case tree.Chain(elements=elements):
                for element, following in pairwise(elements):
                    yield from self._element(element, self._input_of(following))
                    yield from self._wire(element, following)
                yield from self._element(elements[-1])
            case _:
                yield from chain.from_iterable(map(self._element, tree.children(syntax)))

    def _wire(self, left: tree.Syntax, right: tree.Syntax) -> Iterator[Site]:
        if (types := self.facts.wires.get(right)) is not None:
            for sign in _words(Span(left.span.source, left.span.end, right.span.start)):
                yield _only(sign.span, symbols.wire(types))

    def _reference(self, syntax: tree.Reference) -> Iterator[Site]:
        parts, fields = self.scope.split(syntax.parts)
        words = symbols.keywords(() if syntax.port or fields else (*_STAGES, "let", "spawn"))
        yield from self._process(parts, self._streams, list(words))
        yield from (self._read(field) for field in fields)
        if syntax.port:
            found = self._node(parts)
            yield _site(syntax.port, partial(symbols.ports, found) if found else tuple)

    def _node(self, parts: Sequence[tree.Name]) -> Definition | None:
        is_stream = not parts[1:] and any(each.name == parts[0].text for each in self._streams())
        return None if is_stream else self.scope.get(parts)

    def _input_of(self, element: tree.Syntax) -> Type:
        """What the element takes, if it is declared."""
        if not isinstance(element, tree.Reference):
            return NEVER
        parts = self.scope.split(element.parts)[0]
        if not (found := self._node(parts)):
            return (self.body and self.body.outputs.get(parts[0].text)) or NEVER
        if element.port:
            return {**found.inputs, **found.side_inputs}.get(element.port.text) or NEVER
        return union(filter(None, found.inputs.values()))

    def _process(
        self, parts: Sequence[tree.Name], first: Callable[[], Table], last: Table = ()
    ) -> Iterator[Site]:
        """`name` or `module.name`. The other tables come before and after that of the processes."""
        if parts[1:]:
            yield _site(parts[0], self._modules)
            yield _site(parts[1], lambda: symbols.processes(self.scope.modules.get(parts[0].text)))
        else:
            yield _site(parts[0], lambda: chain(first(), self._processes(), self._modules(), last))

    def _use(self, call: tree.Call, words: Iterable[str] = ()) -> Iterator[Site]:
        yield from self._process(_words(call.function.span), tuple, list(symbols.keywords(words)))
        yield from chain.from_iterable(map(self._argument, call.arguments))

    def _stage(self, syntax: tree.Stage, wanted: Type) -> Iterator[Site]:
        inputs, outputs = self.facts.stages.get(syntax, ({}, {}))
        is_selection = any(argument.span == syntax.span for argument in syntax.arguments)
        if outputs and not is_selection:
            stage = symbols.stage(syntax.word, inputs.values(), outputs.values())
            yield _only(_words(syntax.span)[0].span, stage)
        for argument in syntax.arguments:
            label, value = argument.label, argument.value
            if label and syntax.word == "with":
                yield self._field(label, outputs.get("out", NEVER))
            if is_selection and isinstance(value, tree.Access):
                yield self._read(value.field)
            elif (options := _OPTIONS.get(syntax.word)) and not label:
                yield Site(value.span, value.span.text, partial(symbols.keywords, options))
            else:
                yield from self._argument(value, wanted if syntax.word == "map" else NEVER)

    def _argument(self, syntax: tree.Syntax, wanted: Type = NEVER) -> Iterator[Site]:
        """A value if the checker read it as one, and otherwise most likely a process."""
        if syntax in self.facts.expressions:
            yield from self._expression(syntax, wanted)
            return
        match syntax:
            case tree.Variable():
                name = _words(syntax.span)[0]
                yield _site(
                    name, lambda: chain(self._processes(), self._constants(), self._modules())
                )
            case tree.Access(target=tree.Variable(name=module)) if module in self.scope.modules:
                yield from self._process([_words(syntax.span)[0], syntax.field], tuple)
            case tree.Call():
                yield from self._use(syntax)
            case tree.Access(target=target) if _words(target.span)[0].text in self.scope.names:
                yield from chain(self._argument(target), [self._read(syntax.field)])
            case tree.ListExpr():
                yield from chain.from_iterable(map(self._argument, syntax.items))
            case tree.Stage() | tree.Chain() | tree.Tensor() | tree.Reference():
                yield from attrs.evolve(self, body=None)._element(syntax)
            case _:
                yield from self._expression(syntax)

    # Expressions

    def _expression(self, syntax: tree.Syntax, wanted: Type = NEVER) -> Iterator[Site]:
        """`wanted` is the declared type that its value goes to."""
        match syntax:
            case tree.This():
                yield _only(syntax.span, symbols.this(self.facts.type_of(syntax)))
            case tree.Variable():
                yield _site(_words(syntax.span)[0], partial(self._values, syntax))
            case tree.Access(target=tree.Variable() as first) if self._is_in_module(syntax, first):
                module, scope = self._module(first.name), self.scope.modules[first.name]
                yield _site(_words(first.span)[0], self._modules)
                yield _site(syntax.field, partial(symbols.constants, module, scope))
            case tree.Access():
                yield from self._expression(syntax.target)
                yield self._read(syntax.field)
            case tree.RecordExpr():
                yield from self._record(syntax, wanted)
            case tree.Comprehension(variables=names):
                inner = self
                for name in names:
                    variable = symbols.typed("variable", name, self.facts.type_of(name))
                    inner = attrs.evolve(inner, variables=(variable, *inner.variables))
                    yield _only(name.span, variable)
                yield from chain(inner._expression(syntax.item), self._expression(syntax.source))
                yield from inner._expression(syntax.condition) if syntax.condition else ()
            case tree.Is():
                yield from chain(self._expression(syntax.operand), self._type(syntax.type))
            case tree.Call():
                yield _site(syntax.function, symbols.functions)
                yield from chain.from_iterable(map(self._expression, syntax.arguments))
            case _:
                yield from chain.from_iterable(map(self._expression, tree.children(syntax)))

    def _record(self, syntax: tree.RecordExpr, wanted: Type) -> Iterator[Site]:
        made = self.facts.type_of(syntax)
        for entry in syntax.entries:
            if isinstance(entry, tree.Spread):
                yield from self._expression(entry.value, wanted)
                continue
            yield self._field(entry.name, wanted, made)
            yield from _value_of(entry, self._expression(entry.value))

    def _is_in_module(self, syntax: tree.Access, first: tree.Variable) -> bool:
        """Whether `a.b` is a module's constant, or would be if the module declared it."""
        if first.name not in self.scope.modules:
            return False
        own = next(each for each in self._values(first) if each.name == first.name)
        return syntax.span in self.facts.constants or own.kind == "module"

    def _read(self, field: tree.Name) -> Site:
        return self._field(field, self.facts.owners.get(field.span, NEVER))

    def _field(self, name: tree.Name, *owners: Type) -> Site:
        tables = partial(map, partial(symbols.fields, facts=self.facts, only=name.text), owners)
        return _site(name, lambda: chain.from_iterable(tables()))

    # Tables

    def _values(self, syntax: tree.Variable) -> Table:
        owner = self.facts.owners.get(syntax.span, NEVER)
        yield from chain(self.variables, self._constants())
        yield from symbols.fields(owner, self.facts, syntax.name)
        yield from chain(self._modules(), symbols.functions(), symbols.keywords(_CONSTANTS))

    def _constants(self) -> Table:
        return chain(
            self.parameters, symbols.constants(self.module, self.facts.scopes[self.module])
        )

    def _types(self) -> Table:
        return chain(self.type_parameters, symbols.types(self.module), symbols.built_in_types())

    def _processes(self) -> Table:
        return symbols.processes(self.scope)

    def _streams(self) -> Table:
        return symbols.streams(self.body) if self.body else ()

    def _modules(self) -> Table:
        return symbols.modules(self.module, self.facts)

    def _module(self, name: str) -> tree.Module | None:
        found = next((self.facts.used[use] for use in self.module.uses if use.name == name), None)
        return found if isinstance(found, tree.Module) else None


def _site(name: tree.Name, table: Callable[[], Table]) -> Site:
    return Site(name.span, name.text, table)


def _only(span: Span, symbol: Symbol) -> Site:
    return Site(span, symbol.name, lambda: [symbol])


def _value_of(entry: tree.Entry, sites: Iterable[Site]) -> Iterable[Site]:
    is_short = entry.value.span == entry.name.span
    return (attrs.evolve(site, is_short=True) for site in sites) if is_short else sites


def _words(span: Span) -> list[tree.Name]:
    """The names and `;`s in a span, which may also hold brackets and comments."""
    found = _WORD.finditer(span.source.text, span.start, span.end)
    words = [tree.Name(Span(span.source, *word.span()), word[1]) for word in found if word[1]]
    return words or [tree.Name(Span(span.source, span.start, span.start), "")]
