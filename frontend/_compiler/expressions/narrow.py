"""What the outcome of a test says about the types in scope."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from kernel._types import (
    FILE,
    FILE_FIELDS,
    JSON,
    NEVER,
    UNIT,
    Field,
    Map,
    Record,
    Tuple,
    Type,
    Variable,
    Where,
    fits,
    meet,
    narrowed,
    options,
    shapes,
    union,
    unwrapped,
)

from ..syntax import tree

THIS = "."

Scope: TypeAlias = Mapping[str, Type]

# Each `or` under an `and` can double the alternatives of a type. Past this, less is remembered.
_MAX_NEW_OPTIONS = 128


def fields_of(shape: Type) -> dict[str, Field]:
    """The fields that an expression can read from one alternative."""
    shape = FILE_FIELDS if shape is FILE else shape
    return shape.by_name() if isinstance(shape, Record) else {}


def is_closed(shape: Type) -> bool:
    """Whether its values have no keys but the fields of a record."""
    if isinstance(shape, Record):
        return not shape.open
    return shape not in (JSON, FILE) and not isinstance(shape, Map | Variable)


def where_is(scope: Scope, expr: tree.Expr, type: Type) -> Scope:
    """The scope, given that `expr` has a value of `type`."""
    return _narrow(scope, expr, lambda known: meet(known, type))


def where_is_not(scope: Scope, expr: tree.Expr, type: Type) -> Scope:
    return _narrow(scope, expr, lambda known: without(known, type))


def where_has(scope: Scope, expr: tree.Expr, name: str, has: bool) -> Scope:
    """The scope, given whether the record that `expr` reads has the key `name`."""

    def is_possible(option: Type) -> bool:
        field = fields_of(shape := unwrapped(option)).get(name)
        return bool(field or not is_closed(shape)) if has else not field or field.optional

    return _narrow(scope, expr, lambda known: union(filter(is_possible, options(known))))


def without(type: Type, excluded: Type) -> Type:
    return union(option for option in options(type) if not fits(option, excluded))


def either(outer: Scope, a: Scope, b: Scope) -> Scope:
    """The scope, given that one of two narrowings of `outer` holds."""
    if NEVER in a.values():
        return b
    if NEVER in b.values():
        return a
    joined = {}
    for name, type in outer.items():
        both = union((a[name], b[name]))
        before, after = set(options(type)), set(options(both))
        is_useful = not before <= after and len(after) <= len(before) + _MAX_NEW_OPTIONS
        joined[name] = both if is_useful else type
    return joined


def type_at(scope: Scope, expr: tree.Expr) -> Type:
    """What a path such as `a.b[0]` may hold, in the alternatives that have it. Else NEVER."""
    if (path := _path(scope, expr)) is None:
        return NEVER
    type = scope[path[0]]
    for step in path[1]:
        type = union(_part(shape, step) for shape in shapes(type))
    return type


def partial_owner(scope: Scope, expr: tree.Expr) -> tuple[tree.Expr, str] | None:
    """The path and the name, if `expr` reads a field that only some values at that path have."""
    match expr:
        case tree.Access(target=owner, field=tree.Name(text=name)):
            pass
        case tree.Variable(name=name) if name not in scope:
            owner = tree.This(expr.span)
        case _:
            return None
    having = [
        isinstance(option, Record) and name in option.by_name()
        for option in shapes(type_at(scope, owner))
    ]
    is_partial = any(having) and (not all(having) or partial_owner(scope, owner))
    return (owner, name) if is_partial else None


def _part(option: Type, step: str | int) -> Type:
    if isinstance(step, str) and (field := fields_of(option).get(step)):
        return field.reads_as
    if isinstance(option, Tuple) and isinstance(step, int):
        return union(option.items[step : step + 1])
    return JSON if option is JSON else NEVER


def _narrow(scope: Scope, expr: tree.Expr, change: Callable[[Type], Type]) -> Scope:
    if (path := _path(scope, expr)) is None:
        return scope
    name, steps = path
    return {**scope, name: _refine(scope[name], steps, change)}


def _path(scope: Scope, expr: tree.Expr) -> tuple[str, list[str | int]] | None:
    """The name in scope that `expr` starts from, and its steps, if it is a plain path."""
    steps: list[str | int] = []
    while True:
        match expr:
            case tree.Access(target=target, field=field):
                steps.insert(0, field.text)
            case tree.Index(target=target, index=tree.Literal(value=int(index))) if index >= 0:
                steps.insert(0, index)
            case tree.Variable(name=name) if name in scope:
                return name, steps
            case tree.Variable(name=name) if THIS in scope:
                return THIS, [name, *steps]
            case tree.This() if THIS in scope:
                return THIS, steps
            case _:
                return None
        expr = target


def _refine(type: Type, steps: Sequence[str | int], change: Callable[[Type], Type]) -> Type:
    """`type`, with `change` applied at the end of `steps`, less the alternatives that empties."""
    if not steps:
        return change(type)
    step, rest = steps[0], steps[1:]
    refined = []
    for option in options(type):
        part = option
        if isinstance(option, Where):
            part = option = narrowed(option, _refine(option.base, steps, change))
        elif isinstance(option, Record) and (old := option.by_name().get(str(step))):
            part = _refine(old.reads_as, rest, change)
            new = _reading_as(old, part)
            fields = tuple(new if field is old else field for field in option.fields)
            option = attrs.evolve(option, fields=fields)
        elif isinstance(option, Tuple) and isinstance(step, int) and step < len(option.items):
            part = _refine(option.items[step], rest, change)
            option = Tuple((*option.items[:step], part, *option.items[step + 1 :]))
        elif isinstance(step, str) and is_closed(option) and change(UNIT) is NEVER:
            part = NEVER  # a field that it lacks reads as null
        if part is not NEVER:
            refined.append(option)
    return union(refined)


def _reading_as(field: Field, type: Type) -> Field:
    if field.optional and fits(UNIT, type):
        return attrs.evolve(field, type=type if fits(UNIT, field.type) else without(type, UNIT))
    return attrs.evolve(field, type=type, optional=False)
