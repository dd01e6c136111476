"""The things that a name can stand for, and tables of those that may stand at a place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal, TypeAlias

import attrs

from kernel._types import Field, Record, Type, shapes, widened

from ..._compiler import (
    BUILT_IN_TYPES,
    FUNCTIONS,
    SETTINGS,
    Definition,
    Scope,
    Span,
    fields_of,
    inside,
    tree,
)
from . import describe
from .facts import Facts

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


def typed(kind: Kind, name: tree.Name, type: Type | None) -> Symbol:
    return Symbol(kind, name.text, lambda: describe.typed(name.text, type), (name.span,))


def process(definition: Definition) -> Symbol:
    name = definition.let.name
    return Symbol("process", name.text, lambda: describe.process(definition), (name.span,))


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
    for node in inside(protocol):
        match node:
            case tree.Step(alias=tree.Name() as name):
                yield name
            case tree.Step(type=tree.NamedType(parts=parts)):
                yield parts[-1]
            case tree.Branch(label=label, session=tree.Session(steps=())):
                yield label


def _port(kind: Kind, name: str, type: Type | None, declared: tuple[Span, ...]) -> Symbol:
    return Symbol(kind, name, lambda: describe.port(name, type), declared)


def types(module: tree.Module | None) -> Table:
    for each in module.declarations if module else ():
        if isinstance(each, tree.TypeDeclaration):
            yield _declared("type", each.name, describe.as_written, each.span)


def built_in_types() -> Table:
    for name, type in BUILT_IN_TYPES.items():
        yield Symbol("type", name, partial(describe.built_in_type, name, type))


def constants(module: tree.Module | None, scope: Scope | None) -> Table:
    for each in module.declarations if module else ():
        if isinstance(each, tree.Const):
            found = scope and scope.types.constants(each.name.text)
            yield _declared("constant", each.name, describe.constant, each, found and found.type)


def _declared(kind: Kind, name: tree.Name, text: Callable[..., str], *about: object) -> Symbol:
    return Symbol(kind, name.text, partial(text, *about), (name.span,))


def modules(module: tree.Module, facts: Facts) -> Table:
    for use in module.uses:
        found = facts.used.get(use)
        declared = (found.span,) if isinstance(found, tree.Module) else ()
        yield Symbol("module", use.name, partial(describe.as_written, use.span), declared)


def functions() -> Table:
    return (Symbol("function", name, partial(describe.function, name)) for name in FUNCTIONS)


def settings(word: str, given: Iterable[str] = ()) -> Table:
    """Those that are not among `given`."""
    for name in SETTINGS[word]:
        if name not in given:
            yield Symbol("setting", name, partial(describe.setting, word, name))


def fields(owner: Type, facts: Facts, only: str | None = None) -> Table:
    """Those that any alternative has. Finding where each is declared takes time, hence `only`."""
    found: dict[str, list[Field]] = {}
    for shape in shapes(widened(owner)):
        for name, field in fields_of(shape).items():
            found.setdefault(name, []).append(field)
    for name, each in found.items():
        declared = _origins(each, owner, facts) if name == only else ()
        yield Symbol("field", name, partial(describe.field, each), declared)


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
