"""What the outcome of a test says about the types in scope."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import attrs

from kernel import _types as types
from kernel._types import JSON, NEVER, UNIT, Field, Map, Record, Tuple, Type, fits, options, union

from ..syntax import tree
from .names import place_of

Scope: TypeAlias = Mapping[str, Type]

# Each `or` under an `and` can double the alternatives of a type. Past this, less is remembered.
_MAX_NEW_OPTIONS = 128


def fields_of(shape: Type) -> dict[str, Field]:
    """The fields that an expression can read from one alternative."""
    shape = types.FILE_FIELDS if shape is types.FILE else shape
    return shape.by_name() if isinstance(shape, Record) else {}


def is_closed(shape: Type) -> bool:
    """Whether its values have no keys but the fields of a record."""
    if isinstance(shape, Record):
        return not shape.open
    return shape not in (JSON, types.FILE) and not isinstance(shape, Map | types.Variable)


def where_is(scope: Scope, expr: tree.Expr, type: Type) -> Scope:
    """The scope, given that `expr` has a value of `type`."""
    return _narrow(scope, expr, lambda known: types.meet(known, type))


def where_is_not(scope: Scope, expr: tree.Expr, type: Type) -> Scope:
    return _narrow(scope, expr, lambda known: without(known, type))


def where_has(scope: Scope, expr: tree.Expr, name: str, has: bool) -> Scope:
    """The scope, given whether the record that `expr` reads has the key `name`."""

    def is_possible(option: Type) -> bool:
        field = fields_of(shape := types.unwrapped(option)).get(name)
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


def part_of(type: Type, step: str | int) -> Type:
    """What a field, a key or an index may hold, in the alternatives that have it."""
    found = []
    for shape in types.shapes(type):
        match shape, step:
            case _, str(name) if field := fields_of(shape).get(name):
                found.append(field.reads_as)
            case Map(value), str():
                found += [value, UNIT]
            case types.List(item), int():
                found.append(item)
            case Tuple(items), int(index):
                found += items[index : index + 1]
    return JSON if JSON in types.shapes(type) else union(found)


def type_at(scope: Scope, expr: tree.Expr) -> Type:
    """What a path such as `a.b[0]` may hold, in the alternatives that have it. Else NEVER."""
    match place_of(expr):
        case (str(name), *steps) if name in scope:
            return reduce(part_of, steps, scope[name])
    return NEVER


def is_partial(scope: Scope, expr: tree.Expr) -> bool:
    """Whether `expr` reads a field that only some of the values in that place have."""
    if not isinstance(expr, tree.Access):
        return False
    having = [
        isinstance(owner, Record) and expr.field.text in owner.by_name()
        for owner in types.shapes(type_at(scope, expr.target))
    ]
    return any(having) and (not all(having) or is_partial(scope, expr.target))


def _narrow(scope: Scope, expr: tree.Expr, change: Callable[[Type], Type]) -> Scope:
    match place_of(expr):
        case (str(name), *steps) if name in scope:
            return {**scope, name: _refine(scope[name], steps, change)}
    return scope


def _refine(type: Type, steps: Sequence[str | int], change: Callable[[Type], Type]) -> Type:
    """`type`, with `change` applied at the end of `steps`, less the alternatives that empties."""
    if not steps:
        return change(type)
    step, rest = steps[0], steps[1:]
    refined = []
    for option in options(type):
        part = option
        if isinstance(option, types.Where):
            part = option = types.narrowed(option, _refine(option.base, steps, change))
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
