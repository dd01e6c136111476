"""The things that a name can stand for, each described in the notation of the language."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import product
from textwrap import shorten
from typing import Any, Literal, TypeAlias

import attrs

from kernel._types import (
    NEVER,
    Field,
    Record,
    Type,
    Variable,
    options,
    shapes,
    show,
    show_key,
    union,
    widened,
)

from ..._compiler import (
    BUILT_IN_TYPES,
    FUNCTIONS,
    SETTINGS,
    Definition,
    Scope,
    Span,
    Typing,
    fields_of,
    tree,
)

_MOST = 2000  # characters of source
_UNKNOWN = "?"  # a type that has an error
_NOT_CONSTANTS = {
    "message": "an expression over the input",
    "ensure": "a condition over `input` and `output`",
    "tools": "a list of tools",
    "process": "a process or a chain",
}

Kind: TypeAlias = Literal[
    "stream",
    "variable",
    "port",
    "setting",
    "field",
    "process",
    "constant",
    "type",
    "module",
    "function",
    "keyword",
]


@attrs.frozen(eq=False, repr=False)
class Symbol:
    kind: Kind
    name: str
    text: Callable[[], str]  # its declaration or its type, as source
    declared: tuple[Span, ...] = ()  # types are structural, so a field may have several places


# Where two symbols have one name, the first hides the second.
Table: TypeAlias = Iterable[Symbol]


def keywords(words: Iterable[str]) -> Table:
    return (Symbol("keyword", word, str) for word in sorted(words))


def this(type: Type | None) -> Symbol:
    return Symbol("keyword", ".", lambda: f". : {_shown(type and widened(type))}")


def wire(types: Iterable[Type]) -> Symbol:
    return Symbol("keyword", ";", partial(_side, types))


def stage(word: str, inputs: Iterable[Type], outputs: Iterable[Type]) -> Symbol:
    gives = () if word == "discard" else outputs
    return Symbol("keyword", word, lambda: f"{word} : {_side(inputs)} -> {_side(gives)}")


def typed(kind: Kind, name: tree.Name, type: Type | None) -> Symbol:
    return Symbol(kind, name.text, lambda: f"{name.text} : {_shown(type)}", (name.span,))


def process(definition: Definition) -> Symbol:
    name = definition.let.name
    return Symbol("process", name.text, partial(_signature, definition), (name.span,))


def _signature(definition: Definition) -> str:
    """The signature as it is written, and then with its types spelt out if that differs."""
    let = definition.let
    if isinstance(let.body, tree.Protocol | tree.Parameter):
        return _as_written(let.span)
    written = _as_written(let.span.to(let.outputs.span))
    if definition.misshapen:
        return written
    sides = definition.inputs.values(), definition.outputs.values()
    if definition.word == "tool":
        full = " -> ".join(_shown(*types) for types in sides)
    else:
        full = " -> ".join(map(_side, sides))
    body = let.body.function.text if isinstance(let.body, tree.Call) else definition.word
    body = shorten(let.body.span.text, 60, placeholder=" ...") if body == "chain" else body
    is_plain = "".join(full.split()) in "".join(written.split())
    return f"{written} = {body}" + ("" if is_plain else f"\n# {full}")


def visible(scope: Scope | None, kind: Kind) -> Table:
    """The processes, types, constants or modules that are declared in a scope, or around it."""
    if scope and kind == "process":
        yield from map(process, scope.names.values())
    elif scope:
        yield from (each for each in _declared(scope) if each.kind == kind)
        yield from visible(scope.outer, kind)


def _declared(scope: Scope) -> Table:
    if isinstance(let := scope.syntax, tree.Let):
        yield from (typed("type", name, Variable(name.text)) for name in let.type_parameters)
    for each in tree.children(scope.syntax):
        match each:
            case tree.TypeDeclaration(span, name):
                yield Symbol("type", name.text, partial(_as_written, span), (name.span,))
            case tree.Parameter(_, name, _, None):
                yield typed("constant", name, scope.constants[name.text].type)
            case tree.Const(_, name):
                text = partial(_constant, each, scope.constants[name.text].type)
                yield Symbol("constant", name.text, text, (name.span,))
            case tree.Use():
                module = scope.modules[each.name]
                declared = (module.syntax.span,) if module else ()
                yield Symbol("module", each.name, partial(_as_written, each.span), declared)


def ports(definition: Definition, kind: Kind = "port") -> Table:
    """Inside a `plumb`, its ports are streams."""
    body = definition.let.body
    names = body.parameters if isinstance(body, tree.Plumb) else port_names(body)
    places = {name.text: (name.span,) for name in names}
    sides = definition.inputs, definition.outputs, definition.side_inputs, definition.side_outputs
    types = {name: type for side in sides for name, type in side.items()}
    for name in places if kind == "stream" else types:
        yield Symbol(kind, name, partial(_port, name, types.get(name)), places.get(name, ()))


def _port(name: str, type: Type | None) -> str:
    return f"{name} : {_stream(type)}"


def port_names(protocol: tree.Syntax) -> Iterator[tree.Name]:
    for node in tree.inside(protocol):
        match node:
            case tree.Step(alias=tree.Name() as name):
                yield name
            case tree.Step(type=tree.NamedType(parts=parts)):
                yield parts[-1]
            case tree.Branch(label=label, session=tree.Session(steps=())):
                yield label


def built_in_types() -> Table:
    for name, type in BUILT_IN_TYPES.items():
        text = name if show(type) == name else f"type {name} = {show(type)}"
        yield Symbol("type", name, partial(str, text))


def _constant(syntax: tree.Const, type: Type) -> str:
    head = f"const {syntax.name.text} : {_shown(type)}"
    return f"{_comments_above(syntax.span)}{head} = {_clipped(syntax.value.span.text)}"


def functions() -> Table:
    return (Symbol("function", name, partial(_meanings, name)) for name in FUNCTIONS)


def _meanings(name: str) -> str:
    lines = []
    for meaning in FUNCTIONS[name]:
        takes = ", ".join(map(show, meaning.parameters))
        lines.append(f"{name}({takes}) -> {show(meaning.type(meaning.parameters))}")
    return "\n".join(lines)


def settings(word: str, given: Iterable[str]) -> Table:
    """Those that are not among `given`."""
    for name, kind in SETTINGS[word].items():
        if name not in given:
            text = f"{name}: {kind.description if kind else _NOT_CONSTANTS[name]}"
            yield Symbol("setting", name, partial(str, text))


@attrs.frozen(eq=False, repr=False)
class Notes:
    """What the checker made of each piece of syntax."""

    _all: list[tuple[Any, tuple[Any, ...]]]

    @cached_property
    def first(self) -> dict[object, tuple[Any, ...]]:
        """A generic body is checked again for each use, but first where it is written."""
        return dict(reversed(self._all))

    def of(self, syntax: object) -> tuple[Any, ...]:
        return self.first.get(syntax, ())

    def fields(self, owner: Type, only: str) -> Table:
        """Those of any alternative. Finding where each is declared takes time, hence `only`."""
        found: dict[str, list[Field]] = {}
        for shape in shapes(widened(owner)):
            for name, field in fields_of(shape).items():
                found.setdefault(name, []).append(field)
        for name, each in found.items():
            declared = self._origins(each, owner) if name == only else ()
            yield Symbol("field", name, partial(_field, each), declared)

    def _origins(self, wanted: list[Field], owner: Type) -> tuple[Span, ...]:
        """Where a field is written: in the same record, or else in the records most like it.

        Narrowing and `with` make records that are written nowhere.
        """
        name, records = wanted[0].name, shapes(widened(owner))
        keys = [fields_of(record).keys() for record in records]
        ranked: dict[tuple[int, bool], list[Span]] = {}
        for span, record, is_value in self._written.get(name, ()):
            own = record.by_name()
            is_part = own.get(name) in wanted and any(own.keys() <= each for each in keys)
            if any(likeness := [record in records, own.keys() in keys, is_part]):
                ranked.setdefault((likeness.index(True), is_value), []).append(span)
        return tuple(dict.fromkeys(ranked[min(ranked)])) if ranked else ()

    @cached_property
    def _written(self) -> dict[str, list[tuple[Span, Record, bool]]]:
        """By name: each field that is written out, its record, and whether that is a value."""
        found: dict[str, list[tuple[Span, Record, bool]]] = {}
        for names, type, is_value in self._records():
            for name, record in product(names, shapes(widened(type))):
                if name and isinstance(record, Record):
                    found.setdefault(name.text, []).append((name.span, record, is_value))
        return found

    def _records(self) -> Iterator[tuple[Iterable[tree.Name | None], Type, bool]]:
        for note in self._all:
            match note:
                case tree.RecordType(names=names), [Record() as record]:
                    yield names, record, False
                case tree.Stage(_, "with", arguments), [_, {"out": type}]:
                    yield [each.label for each in arguments], type, True
                case _, [Typing(types=types), _]:
                    for node, type in types.items():
                        if isinstance(node, tree.RecordExpr):
                            entries = (e for e in node.entries if isinstance(e, tree.Entry))
                            yield [entry.name for entry in entries], type, True


def _field(alternatives: list[Field]) -> str:
    first = alternatives[0]
    name = show_key(first.name) + "?" * any(each.optional for each in alternatives)
    said = f" {json.dumps(first.description, ensure_ascii=False)}" if first.description else ""
    return f"{name}: {_shown(union(each.type for each in alternatives))}{_clipped(said)}"


def _side(types: Iterable[Type | None]) -> str:
    """One side of a signature, or what crosses a `;`."""
    streams = list(map(_stream, types))
    return streams[0] if len(streams) == 1 else f"({', '.join(streams)})"


def _as_written(span: Span) -> str:
    return _comments_above(span) + _clipped(span.text)


def _comments_above(span: Span) -> str:
    text, starts = span.source.text, span.source.line_starts
    first = last = span.line - 1
    if text[starts[last] : span.start].strip():
        return ""
    while first and text[starts[first - 1] : starts[first]].lstrip().startswith("#"):
        first -= 1
    lines = text[starts[first] : starts[last]].split("\n")[:-1]
    return "".join(f"{_clipped(line.strip())}\n" for line in lines[-20:])


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST else f"{text[:_MOST]}..."


def _shown(type: Type | None) -> str:
    return _UNKNOWN if type is None or type is NEVER else show(type)


def _stream(type: Type | None) -> str:
    return f"!({show(type)})" if type and options(type)[1:] else f"!{_shown(type)}"
