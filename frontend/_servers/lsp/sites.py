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

from kernel._types import NEVER, Type, union

from ..._compiler import BODIES, LETTER, RESERVED, Definition, Named, Scope, Span, Typing, tree
from . import symbols
from .symbols import Kind, Notes, Symbol, Table, keywords, visible

_Word = tree.Variable | tree.BareField
_WORD = re.compile(rf"\#[^\n]*|\(\*.*?\*\)|({LETTER}+|;)", re.DOTALL)
_STAGES = RESERVED - {"let", "spawn"}
_CONSTANTS = ("true", "false", "null", "not", "if")
_OPTIONS = {
    "barrier": ("matched", "arrival"),
    "buffer": ("bounded", "newest", "latest", "single", "swap", "linear"),
}


@attrs.frozen(eq=False, repr=False)
class Site:
    """Two may share a span: the key and value of `{ name }`, or the type and port of a step."""

    word: tree.Name
    table: Callable[[], Table]
    is_short: bool = False  # the value in `{ name }`, where the name is also the key

    @cached_property
    def symbol(self) -> Symbol | None:
        return next((each for each in self.table() if each.name == self.word.text), None)


@attrs.frozen(eq=False, repr=False)
class Walk:
    notes: Notes
    scope: Scope
    body: Definition | None = None  # the `plumb` whose streams are in scope

    def sites(self, syntax: tree.Syntax, wanted: Type = NEVER) -> Iterator[Site]:
        """Those of anything but an expression. `wanted` is the declared type that it feeds."""
        match syntax:
            case tree.Use():
                yield self.site(tree.Name(syntax.span, syntax.name), "module")
            case tree.TypeDeclaration():
                yield from chain([self.site(syntax.name, "type")], self.sites(syntax.type))
            case tree.Const():
                yield self.site(syntax.name, "constant")
                yield from self.sites(syntax.type) if syntax.type else ()
                yield from self._argument(syntax.value)
            case tree.Let() | tree.Protocol():
                for definition in self.notes.of(syntax.name):
                    yield _only(syntax.name.span, symbols.process(definition))
                    yield from Walk(self.notes, definition.scope)._let(definition.let, definition)
            case tree.Parameter():
                yield self.site(syntax.name, "process" if syntax.outputs else "constant")
                yield from self._inside(syntax)
            case tree.NamedType():
                yield from self.path(syntax.parts, "type")
            case tree.RecordType():
                yield from (self.field(name, *self.notes.of(syntax)) for name in syntax.names)
                yield from self._inside(syntax)
            case tree.WhereType():
                yield from chain(self.sites(syntax.base), self._value(syntax.condition))
            case tree.Configured(word=word, settings=entries):
                for entry in entries:
                    others = {each.name.text for each in entries} - {entry.name.text}
                    yield Site(entry.name, partial(symbols.settings, word, others))
                    yield from _value_of(entry, self._argument(entry.value))
            case tree.Reference():
                yield from self._reference(syntax)
            case tree.Stage():
                yield from self._stage(syntax, wanted)
            case tree.Call():
                yield from self._use(syntax, _STAGES)
            case tree.Chain(elements=elements):
                for left, right in pairwise(elements):
                    yield from self.sites(left, self._input_of(right))
                    if (streams := self.notes.first.get(right.span)) is not None:
                        between = Span(left.span.source, left.span.end, right.span.start)
                        yield _only(_words(between)[0].span, symbols.wire(streams))
                yield from self.sites(elements[-1])
            case _:
                yield from self._inside(syntax)

    def site(self, name: tree.Name, *kinds: Kind) -> Site:
        return Site(name, partial(self._table, kinds, ()))

    def path(self, parts: Sequence[tree.Name], kind: Kind, words: Iterable[str] = ()) -> list[Site]:
        """`name` or `module.name`. One of `words` could also stand for a plain name."""
        if not parts[1:]:
            return [Site(parts[0], partial(self._table, (kind, "module"), words))]
        inside = partial(visible, self.scope.modules.get(parts[0].text), kind)
        return [self.site(parts[0], "module"), Site(parts[1], inside)]

    def _table(self, kinds: Sequence[Kind], words: Iterable[str]) -> Table:
        yield from self._streams() if "process" in kinds else ()
        for kind in kinds:
            yield from visible(self.scope, kind)
            yield from symbols.built_in_types() if kind == "type" else ()
        yield from keywords(words)

    def field(self, name: tree.Name, *owners: Type) -> Site:
        fields = partial(self.notes.fields, only=name.text)
        return Site(name, lambda: chain.from_iterable(map(fields, owners)))

    def _inside(self, syntax: tree.Syntax) -> Iterator[Site]:
        return chain.from_iterable(map(self.sites, tree.children(syntax)))

    def _let(self, let: tree.Let, definition: Definition) -> Iterator[Site]:
        yield from (self.site(name, "type") for name in let.type_parameters)
        for part in (*let.parameters, let.inputs, let.outputs):
            yield from self.sites(part)
        words = (*_STAGES, *BODIES, "plumb")
        match body := let.body:
            case tree.Protocol():
                yield from self._inside(body)
                ports = partial(symbols.ports, definition)
                yield from (Site(name, ports) for name in symbols.port_names(body))
            case tree.Plumb():
                inner = Walk(self.notes, self.notes.of(body)[0], definition)
                yield from (Site(name, inner._streams) for name in body.parameters)
                yield from inner._inside(body)
            case tree.Call():
                yield from self._use(body, words)
            case tree.Reference(parts=(name,), port=None):
                yield from self.path([name], "process", words)
            case _:
                yield from self.sites(body, definition.outputs.get("out") or NEVER)

    @property
    def _apart(self) -> Walk:
        """For a place where no stream can be named."""
        return Walk(self.notes, self.scope)

    def _streams(self) -> Table:
        return symbols.ports(self.body, "stream") if self.body else ()

    def _reference(self, syntax: tree.Reference) -> Iterator[Site]:
        parts, fields = self.scope.split(syntax.parts)
        yield from self.path(parts, "process", () if syntax.port or fields else RESERVED)
        yield from map(self._selection, fields)
        if syntax.port:
            found = self._node(parts)
            yield Site(syntax.port, partial(symbols.ports, found) if found else tuple)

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

    def _use(self, call: tree.Call, words: Iterable[str] = ()) -> Iterator[Site]:
        yield from self._apart.path(_words(call.function.span), "process", words)
        yield from chain.from_iterable(map(self._argument, call.arguments))

    def _selection(self, field: tree.Name) -> Site:
        """The field of `process.field`."""
        return self.field(field, union(self.notes.of(field.span)))

    def _stage(self, syntax: tree.Stage, wanted: Type) -> Iterator[Site]:
        match syntax.arguments:
            case [tree.Argument(span, _, tree.Access(field=field))] if span == syntax.span:
                yield self._selection(field)
                return
        inputs, outputs = self.notes.of(syntax) or ({}, {})
        if outputs:
            stage = symbols.stage(syntax.word, inputs.values(), outputs.values())
            yield _only(_words(syntax.span)[0].span, stage)
        for argument in syntax.arguments:
            label, value = argument.label, argument.value
            if label and syntax.word == "with":
                yield self.field(label, outputs.get("out", NEVER))
            if (options := _OPTIONS.get(syntax.word)) and not label:
                yield Site(tree.Name(value.span, value.span.text), partial(keywords, options))
            else:
                yield from self._argument(value, wanted if syntax.word == "map" else NEVER)

    def _argument(self, syntax: tree.Expr | tree.Element, wanted: Type = NEVER) -> Iterator[Site]:
        """A value if the checker read it as one, and otherwise most likely a process."""
        match syntax:
            case tree.Stage() | tree.Chain() | tree.Tensor() | tree.Reference():
                yield from self._apart.sites(syntax)
            case _ if self.notes.of(syntax):
                yield from self._value(syntax, wanted)
            case tree.Variable():
                yield self._apart.site(_words(syntax.span)[0], "process", "constant", "module")
            case tree.Access(target=tree.Variable(name=module)) if module in self.scope.modules:
                yield from self.path([_words(syntax.span)[0], syntax.field], "process")
            case tree.Call():
                yield from self._use(syntax)
            case tree.Access(target=target) if _words(target.span)[0].text in self.scope.names:
                yield from chain(self._argument(target), [self._selection(syntax.field)])
            case tree.ListExpr():
                yield from chain.from_iterable(map(self._argument, syntax.items))
            case _:
                yield from self._value(syntax)

    def _value(self, syntax: tree.Expr, wanted: Type = NEVER) -> Iterator[Site]:
        typing, given = self.notes.of(syntax) or (Typing(syntax, []), None)
        return _Expression(self, typing, given or NEVER).sites(typing.expression, wanted)


@attrs.frozen(eq=False, repr=False)
class _Expression:
    """Walks the copy of an expression that inference has worked on."""

    around: Walk
    typing: Typing
    given: Type
    variables: tuple[Symbol, ...] = ()  # of comprehensions

    def sites(self, syntax: tree.Expr, wanted: Type = NEVER) -> Iterator[Site]:
        around, types = self.around, self.typing.types
        match syntax:
            case tree.This():
                yield _only(syntax.span, symbols.this(types.get(syntax)))
            case Named() if "." in syntax.name:
                yield from around.path(_words(syntax.span), "constant")
            case tree.Variable() | tree.BareField() | Named():
                yield Site(_words(syntax.span)[0], partial(self._values, syntax))
            case tree.Access(_, first) if isinstance(first, _Word) and self._is_module(first):
                yield from around.path([_words(first.span)[0], syntax.field], "constant")
            case tree.Access(target=target):
                yield from self.sites(target)
                yield around.field(syntax.field, types.get(target, self.given))
            case tree.RecordExpr():
                for entry in syntax.entries:
                    if isinstance(entry, tree.Spread):
                        yield from self.sites(entry.value, wanted)
                    else:
                        yield around.field(entry.name, wanted, types.get(syntax, NEVER))
                        yield from _value_of(entry, self.sites(entry.value))
            case tree.Comprehension():
                inner = self
                for name in syntax.variables:
                    variable = symbols.typed("variable", name, self.typing.bound.get(name))
                    inner = attrs.evolve(inner, variables=(variable, *inner.variables))
                    yield _only(name.span, variable)
                yield from chain(inner.sites(syntax.item), self.sites(syntax.source))
                yield from inner.sites(syntax.condition) if syntax.condition else ()
            case tree.Is():
                yield from chain(self.sites(syntax.operand), around.sites(syntax.type))
            case _:
                # A slice or a spread has become a call, whose function is written nowhere.
                if isinstance(syntax, tree.Call) and syntax.function.span != syntax.span:
                    yield Site(syntax.function, symbols.functions)
                for part in tree.children(syntax):
                    yield from self.sites(part) if isinstance(part, tree.Expr) else ()

    def _is_module(self, first: _Word) -> bool:
        named = (each.kind for each in self._values(first) if each.name == first.name)
        return first.name in self.around.scope.modules and next(named) == "module"

    def _values(self, syntax: _Word | Named) -> Table:
        scope, owner = self.around.scope, self.given
        if isinstance(syntax, tree.BareField):
            owner = self.typing.types.get(syntax.target, owner)
        yield from chain(self.variables, visible(scope, "constant"))
        yield from self.around.notes.fields(owner, syntax.name)
        yield from chain(visible(scope, "module"), symbols.functions(), keywords(_CONSTANTS))


def _only(span: Span, symbol: Symbol) -> Site:
    return Site(tree.Name(span, symbol.name), lambda: [symbol])


def _value_of(entry: tree.Entry, sites: Iterable[Site]) -> Iterable[Site]:
    is_short = entry.value.span == entry.name.span
    return (attrs.evolve(site, is_short=True) for site in sites) if is_short else sites


def _words(span: Span) -> list[tree.Name]:
    """The names and `;`s in a span, which may also hold brackets and comments."""
    found = _WORD.finditer(span.source.text, span.start, span.end)
    words = [tree.Name(Span(span.source, *word.span()), word[1]) for word in found if word[1]]
    return words or [tree.Name(Span(span.source, span.start, span.start), "")]
