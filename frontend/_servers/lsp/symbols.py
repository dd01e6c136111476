"""The things that a name can stand for, each described in the notation of the language."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from textwrap import shorten
from typing import Literal, TypeAlias

import attrs

from kernel._types import (
    NEVER,
    Field,
    Record,
    Type,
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
    fields_of,
    tree,
)
from .facts import Facts

_MOST = 2000  # characters of source
_UNKNOWN = "?"  # a type that has an error
_NOT_CONSTANTS = {
    "message": "an expression over the input",
    "ensure": "a condition over `input` and `output`",
    "tools": "a list of tools",
    "process": "the name of a process",
}

Kind: TypeAlias = Literal[
    "process",
    "stream",
    "port",
    "type",
    "constant",
    "variable",
    "field",
    "module",
    "function",
    "setting",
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


def this(type: Type) -> Symbol:
    return Symbol("keyword", ".", lambda: f". : {_shown(type)}")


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


def processes(scope: Scope | None) -> Table:
    return map(process, scope.names.values() if scope else ())


def streams(definition: Definition) -> Table:
    """The parameters of a `plumb`."""
    body, types = definition.let.body, {**definition.inputs, **definition.outputs}
    for name in body.parameters if isinstance(body, tree.Plumb) else ():
        yield _port("stream", name.text, types.get(name.text), (name.span,))


def ports(definition: Definition) -> Table:
    body, places = definition.let.body, {}
    if isinstance(body, tree.Plumb):
        places = {name.text: (name.span,) for name in body.parameters}
    elif isinstance(body, tree.Protocol):
        places = {name.text: (name.span,) for name in port_names(body)}
    sides = definition.inputs, definition.outputs, definition.side_inputs, definition.side_outputs
    for side in sides:
        yield from (_port("port", name, type, places.get(name, ())) for name, type in side.items())


def port_names(protocol: tree.Protocol) -> Iterator[tree.Name]:
    for node in tree.inside(protocol):
        match node:
            case tree.Step(alias=tree.Name() as name):
                yield name
            case tree.Step(type=tree.NamedType(parts=parts)):
                yield parts[-1]
            case tree.Branch(label=label, session=tree.Session(steps=())):
                yield label


def _port(kind: Kind, name: str, type: Type | None, declared: tuple[Span, ...]) -> Symbol:
    return Symbol(kind, name, lambda: f"{name} : {_stream(type)}", declared)


def types(module: tree.Module | None) -> Table:
    for each in module.declarations if module else ():
        if isinstance(each, tree.TypeDeclaration):
            yield Symbol("type", each.name.text, partial(_as_written, each.span), (each.name.span,))


def built_in_types() -> Table:
    for name, type in BUILT_IN_TYPES.items():
        text = name if show(type) == name else f"type {name} = {show(type)}"
        yield Symbol("type", name, partial(str, text))


def constants(module: tree.Module | None, scope: Scope | None) -> Table:
    for each in module.declarations if module else ():
        if isinstance(each, tree.Const):
            found = scope.types.constants(each.name.text) if scope else None
            text = partial(_constant, each, found.type if found else None)
            yield Symbol("constant", each.name.text, text, (each.name.span,))


def _constant(syntax: tree.Const, type: Type | None) -> str:
    head = f"const {syntax.name.text} : {_shown(type)}"
    return f"{_comments_above(syntax.span)}{head} = {_clipped(syntax.value.span.text)}"


def modules(module: tree.Module, facts: Facts) -> Table:
    for use in module.uses:
        found = facts.used.get(use)
        declared = (found.span,) if isinstance(found, tree.Module) else ()
        yield Symbol("module", use.name, partial(_as_written, use.span), declared)


def functions() -> Table:
    return (Symbol("function", name, partial(_meanings, name)) for name in FUNCTIONS)


def _meanings(name: str) -> str:
    lines = []
    for meaning in FUNCTIONS[name]:
        takes = ", ".join(map(show, meaning.parameters))
        lines.append(f"{name}({takes}) -> {show(meaning.type(meaning.parameters))}")
    return "\n".join(lines)


def settings(word: str, given: Iterable[str] = ()) -> Table:
    """Those that are not among `given`."""
    for name, kind in SETTINGS[word].items():
        if name not in given:
            text = f"{name}: {kind.description if kind else _NOT_CONSTANTS[name]}"
            yield Symbol("setting", name, partial(str, text))


def fields(owner: Type, facts: Facts, only: str | None = None) -> Table:
    """Those that any alternative has. Finding where each is declared takes time, hence `only`."""
    found: dict[str, list[Field]] = {}
    for shape in shapes(widened(owner)):
        for name, field in fields_of(shape).items():
            found.setdefault(name, []).append(field)
    for name, each in found.items():
        declared = _origins(each, owner, facts) if name == only else ()
        yield Symbol("field", name, partial(_field, each), declared)


def _field(alternatives: list[Field]) -> str:
    first = alternatives[0]
    name = show_key(first.name) + "?" * any(each.optional for each in alternatives)
    said = f" {json.dumps(first.description, ensure_ascii=False)}" if first.description else ""
    return f"{name}: {_shown(union(each.type for each in alternatives))}{_clipped(said)}"


def _origins(wanted: list[Field], owner: Type, facts: Facts) -> tuple[Span, ...]:
    """Where a field is written: in the same record, or else in the records most like it.

    Narrowing and `with` make records that are written nowhere.
    """
    name, records = wanted[0].name, shapes(widened(owner))
    keys = [fields_of(record).keys() for record in records]
    tests: list[Callable[[Record], bool]] = [
        lambda record: record in records,
        lambda record: record.by_name().keys() in keys,
        lambda record: (
            record.by_name().get(name) in wanted and any(record.by_name().keys() <= k for k in keys)
        ),
    ]
    for test in tests:
        for written in facts.declared_fields, facts.made_fields:
            if found := [span for span, record in written.get(name, ()) if test(record)]:
                return tuple(dict.fromkeys(found))
    return ()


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
