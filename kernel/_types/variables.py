"""Type variables: finding what they stand for, and putting that in their place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache

from .fit import fits, overlaps
from .model import (
    Known,
    List,
    Map,
    Record,
    Tuple,
    Type,
    Union,
    Variable,
    Where,
    memoised,
    options,
    parts,
    rebuilt,
    shapes,
    union,
    unwrapped,
    where,
    widened,
)


@memoised
def variables(type: Type) -> frozenset[Variable]:
    if isinstance(type, Variable):
        return frozenset([type])
    if isinstance(type, Where | Known):
        return variables(type.base)
    inside = type.options if isinstance(type, Union) else parts(type)
    return frozenset().union(*map(variables, inside))


def substitute(type: Type, bindings: Mapping[Variable, Type]) -> Type:
    """Replace each variable that is bound. What is put in is not searched again."""

    @cache
    def replace(part: Type) -> Type:
        if isinstance(part, Variable):
            return bindings.get(part, part)
        if not variables(part):
            return part
        if isinstance(part, Where) and part.subject is unwrapped(part):
            return where(replace(part.base), part.condition)
        return rebuilt(part, replace)

    return replace(type)


def infer(
    gives: Iterable[tuple[Type, Type]], takes: Iterable[tuple[Type, Type]] = ()
) -> dict[Variable, Type]:
    """Bind the variables of patterns, from pairs of a pattern and an actual type.

    In `gives` the actual type must fit the pattern, as a process's output does. In `takes` the
    pattern must fit the actual type. A variable is the sum of all that is given for it, or else
    the narrowest type that takes it. One that nothing decides is left out.
    This never fails: the caller substitutes, and then checks each fit.
    """
    bindings: dict[Variable, Type] = {}
    for variable, found in _matches(takes).items():
        bindings[variable] = next((a for a in found if all(fits(a, b) for b in found)), found[0])
    for variable, found in _matches(gives).items():
        bindings[variable] = union(found)
    return bindings


def _matches(pairs: Iterable[tuple[Type, Type]]) -> dict[Variable, list[Type]]:
    """The types that stand in the place of each variable."""
    found: dict[Variable, list[Type]] = {}

    @cache
    def visit(pattern: Type, actual: Type) -> None:
        fixed = union(option for option in options(pattern) if not variables(option))
        shaped = [o for o in shapes(pattern) if variables(o) and not isinstance(o, Variable)]
        rest = []
        for option in options(actual):
            if fits(option, fixed):
                continue
            aligned = [pair for shape in shaped for pair in _aligned(shape, unwrapped(option))]
            for pair in aligned:
                visit(*pair)
            if not aligned:
                rest.append(option)
        for option in shapes(pattern):
            if isinstance(option, Variable) and rest:
                found.setdefault(option, []).append(union(rest))

    for pattern, actual in pairs:
        visit(pattern, widened(actual))
    return found


def _aligned(pattern: Type, actual: Type) -> list[tuple[Type, Type]]:
    """Pair the parts of two types, if they have the same shape."""
    match pattern, actual:
        case (List(item), List() | Tuple()) | (Map(item), Map() | Record()):
            return [(item, union(parts(actual)))]
        case Tuple(items), List(item):
            return [(part, item) for part in items]
        case Tuple(items), Tuple(others) if len(items) == len(others):
            return list(zip(items, others, strict=True))
        case Record(fields), Record() as record:
            named = record.by_name()
            pairs = [(f.reads_as, named[f.name].type) for f in fields if f.name in named]
            # A part with no variable is a tag, which tells the alternatives of a sum apart.
            if all(variables(a) or overlaps(a, b) for a, b in pairs):
                return pairs
    return []
