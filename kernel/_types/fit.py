"""Types as sets of values: inclusion, intersection, spreads, projection and type variables.

On the left of each relation is the type of a value inside a program, which has exactly the fields
that the type names. On the right is a demand, which tolerates further fields.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, TypeAlias, assert_never

import attrs

from .check import Misfit, accepts, checker
from .file import NO_STRINGS
from .model import (
    INT,
    JSON,
    NEVER,
    NUMBER,
    STRING,
    UNIT,
    Atom,
    Field,
    Json,
    Known,
    List,
    Map,
    Record,
    Text,
    Tuple,
    Type,
    Union,
    Variable,
    Where,
    bare,
    items_of,
    layers,
    memoised,
    narrowed,
    options,
    parts,
    rebuilt,
    shapes,
    unconditioned,
    union,
    unwrapped,
    values_of,
    variables,
    where,
    widened,
)
from .notation import map_hint, printable, show, show_path

_Projection: TypeAlias = Callable[[Json], Json]

_MOST_OPTIONS = 1024  # each spread of a sum multiplies them


@memoised
def fits(a: Type, b: Type) -> bool:
    """Whether every value of `a` is a value of `b`."""
    if a is b or b is JSON:
        return True
    # Plain loops, here and below: generators would triple the stack that a deep type needs.
    wanted = dict.fromkeys(options(b))
    for option in options(a):
        if option not in wanted and not _fits_among(option, list(wanted)):
            return False
    return True


def _fits_among(a: Type, wanted: list[Type]) -> bool:
    for b in wanted:
        if isinstance(b, Where) and fits(a, b.base) and _meets(a, b):
            return True
    match a:
        case Where(base):
            return fits(base, union(wanted))
        case Known():
            return _constant_fits(a, union(wanted))
        case Atom() | Variable() | Union():
            return a is INT and NUMBER in wanted
        case Text():
            return STRING in wanted
        case List(item) | Map(item):
            for b in wanted:
                if isinstance(b, type(a)) and fits(item, *parts(b)):
                    return True
        case Tuple(items):
            rows = [row for b in wanted if (row := items_of(b, len(items))) is not None]
            return _covered(items, rows)
        case Record():
            for b in wanted:
                if isinstance(b, Map) and fits(values_of(a), b.value):
                    return True
            records = [b for b in wanted if isinstance(b, Record)]
            for b in records:
                if _first_misfit(a, b) is None:
                    return True
            if len(records) > 1:
                names = list(dict.fromkeys(field.name for b in records for field in b.fields))
                return _covered(_as_row(a, names), [_as_row(opened(b), names) for b in records])
        case _:
            assert_never(a)
    return False


def _meets(a: Type, b: Where) -> bool:
    """Whether all values of `a`, which fits the base of `b`, meet its condition."""
    if a is UNIT or isinstance(a, Text):
        return b.condition.holds(a.value if isinstance(a, Text) else None)
    is_scalar = isinstance(shape := unwrapped(a), Atom) and shape is not JSON
    return any(
        own.condition.key == b.condition.key and (is_scalar or bare(own.subject) is bare(b.subject))
        for own in layers(a)
    )


def _constant_fits(a: Known, b: Type) -> bool:
    if fits(a.base, b):
        return True
    try:
        return fits(a.base, unconditioned(widened(b))) and widened(b) is b and accepts(b, a.value())
    except ArithmeticError:  # such as `1 / 0`
        return False


def _field(record: Record, named: dict[str, Field], name: str) -> Field:
    return named.get(name) or Field(name, JSON if record.open else NEVER, optional=True)


def _first_misfit(a: Record, b: Record) -> Field | None:
    named = a.by_name()
    for wanted in b.fields:
        found = _field(a, named, wanted.name)
        if found.optional > wanted.optional or not fits(found.type, wanted.reads_as):
            return wanted
    return None


def _as_row(record: Type, names: list[str]) -> list[Type]:
    """Turn a record into a row, where a field is an array of one value, or of none if absent."""
    assert isinstance(record, Record)
    named = record.by_name()
    return [
        union([Tuple((field.type,))] * (field.type is not NEVER) + [Tuple(())] * field.optional)
        for field in (_field(record, named, name) for name in names)
    ]


def _covered(columns: Sequence[Type], rows: Sequence[Sequence[Type]]) -> bool:
    """Whether a product lies within a sum of products, perhaps within no single one of them.

    Searches for a value outside every row: for each row in turn, some column must avoid it.
    """
    for row in rows:
        if all(map(fits, columns, row)):
            return True
    if len(rows) < 2:
        return False
    escapes: set[tuple[Type, ...]] = {(NEVER,) * len(columns)}
    for row in rows:
        common = list(map(meet, columns, row))
        before, escapes = escapes, set()
        for avoided in before:
            if any(map(fits, common, avoided)):
                escapes.add(avoided)
                continue
            for index, column in enumerate(columns):
                more = union((avoided[index], row[index]))
                if not fits(column, more):
                    escapes.add((*avoided[:index], more, *avoided[index + 1 :]))
    return not escapes


@memoised
def opened(type: Type) -> Type:
    """The type of the values that `type` accepts, as they are before it drops anything."""
    if isinstance(type, Record):
        kept = [attrs.evolve(field, type=opened(field.reads_as)) for field in type.fields]
        return Record(tuple(kept), open=True)
    return rebuilt(type, opened)


@memoised
def meet(a: Type, b: Type) -> Type:
    """The values of `a` that `b` accepts. Of a map, it may keep some more."""
    if a is b or b is JSON:
        return a
    if a is JSON:
        return opened(b)
    common = []
    for option in options(a):
        if fits(option, b):
            common.append(option)
            continue
        for wanted in options(b):
            common.append(_meet_one(option, wanted))
    return union(common)


def _meet_one(a: Type, b: Type) -> Type:
    if isinstance(a, Known) or isinstance(b, Known):
        return meet(widened(a), widened(b))
    if isinstance(a, Where):
        return narrowed(a, meet(a.base, b))
    if isinstance(b, Where):
        return narrowed(b, meet(a, b.base))
    if isinstance(a, Map) and isinstance(b, Map):
        return Map(meet(a.value, b.value))
    if isinstance(a, Map) and isinstance(b, Record):
        needed = [field.type for field in b.fields if not field.optional]
        return NEVER if any(meet(a.value, type) is NEVER for type in needed) else a
    if isinstance(a, Record) and isinstance(b, Map):
        kept = [attrs.evolve(field, type=meet(field.type, b.value)) for field in a.fields]
        is_empty = any(field.type is NEVER and not field.optional for field in kept)
        return NEVER if is_empty else Record(tuple(kept), a.open)
    if isinstance(a, Record) and isinstance(b, Record):
        named, wanted = a.by_name(), b.by_name()
        fields = []
        for name in named | wanted:
            field = _field(a, named, name)
            if demand := wanted.get(name):
                optional = field.optional and demand.optional
                field = Field(name, meet(field.type, demand.reads_as), optional, field.description)
            if field.type is NEVER and not field.optional:
                return NEVER
            if name in named or a.open:
                fields.append(field)
        return Record(tuple(fields), a.open)
    if isinstance(a, List) and isinstance(b, List):
        return List(meet(a.item, b.item))
    if isinstance(a, Tuple) or isinstance(b, Tuple):
        length = len(parts(a if isinstance(a, Tuple) else b))
        left, right = items_of(a, length), items_of(b, length)
        if left is None or right is None:
            return NEVER
        items = tuple(map(meet, left, right))
        return NEVER if NEVER in items else Tuple(items)
    return b if (a is STRING and isinstance(b, Text)) or (a is NUMBER and b is INT) else NEVER


def joined(pieces: Iterable[Field | Type], *, replaces: bool = False) -> Type:
    """A later field wins. Each type is a sum of records and maps. May raise `OverflowError`.

    An optional field may leave an earlier one in place, unless it `replaces` it, as in a type.
    A condition on a part holds for the whole, unless another part has a field that it can see.
    """
    layered: list[Type] = []
    for is_field, run in groupby(pieces, lambda piece: isinstance(piece, Field)):
        found: tuple[Any, ...] = tuple(run)
        layered += [Record(found)] if is_field else found
    whole, *rest = layered or [Record(())]
    for part in rest:
        if len(options(whole)) * len(options(part)) > _MOST_OPTIONS:
            raise OverflowError(f"these spreads make more than {_MOST_OPTIONS} alternatives")
        whole = union(_overlaid(a, b, replaces) for a in options(whole) for b in options(part))
    return whole


def _overlaid(under: Type, over: Type, replaces: bool) -> Type:
    a, b = unwrapped(under), unwrapped(over)
    if not (isinstance(a, Record) and isinstance(b, Record)):
        return Map(union([values_of(a), values_of(b)]))
    # An open record may have any field.
    fields = {f.name: Field(f.name, JSON, f.optional) if b.open else f for f in a.fields}
    for new in b.fields:
        old = fields.get(new.name) or (Field(new.name, JSON, True) if a.open else None)
        fields[new.name] = new
        if old and new.optional and not replaces:
            fields[new.name] = Field(new.name, union([old.type, new.type]), old.optional)
    whole: Type = Record(tuple(fields.values()), a.open or b.open)
    for own, other in (under, b), (over, a):
        for layer in reversed([*layers(own)]):
            seen = layer.subject
            is_apart = isinstance(seen, Record) and not seen.by_name().keys() & other.by_name()
            if is_apart and not (a.open or b.open):
                whole = narrowed(layer, whole)
    return whole


def overlaps(a: Type, b: Type) -> bool:
    """Whether the two types have a value in common."""
    return meet(opened(a), b) is not NEVER


def difference(a: Type, b: Type) -> str:
    """The first reason why `a` does not fit `b`, as a phrase for a hint."""
    path: list[str | int] = []
    while True:
        a = next((option for option in options(a) if not fits(option, b)), a)
        if fits(a, unconditioned(b)) and (unmet := _unmet(a, b)):
            return f"at {show_path(path)}: {unmet}" if path else unmet
        a = unwrapped(a) if len(options(unwrapped(a))) == 1 else a
        alike = [option for option in options(b) if type(option) is type(a)]
        near = alike[0] if len(alike) == 1 else b
        if isinstance(a, Record) and isinstance(near, Record) and (field := _first_misfit(a, near)):
            path.append(field.name)
            found = a.by_name().get(field.name)
            if found is None:
                return f"field {show_path(path)} is missing; {map_hint(near)}".removesuffix("; ")
            if found.optional > field.optional:
                return f"field {show_path(path)} may be absent"
            b = field.type
            a = union(part for part in options(found.type) if not fits(part, field.reads_as))
        elif isinstance(a, List) and isinstance(near, List) and not fits(a, near):
            path.append(0)
            a, b = a.item, near.item
        elif isinstance(a, Tuple) and (row := items_of(near, len(a.items))) and not fits(a, near):
            index = list(map(fits, a.items, row)).index(False)
            path.append(index)
            a, b = a.items[index], row[index]
        else:
            place = f"at {show_path(path)}: " if path else ""
            hint = map_hint(a) if isinstance(b, Map) else map_hint(b)
            return f"{place}{show(a)} does not fit {show(b)}; {hint}".removesuffix("; ")


def _unmet(a: Type, b: Type) -> str:
    """Why `a` does not fit `b`, if the reason is a condition on the whole value. Else empty."""
    if isinstance(a, Known) and fits(a.base, unconditioned(b)):
        with suppress(ArithmeticError):
            try:
                checker(b)(a.value())
            except Misfit as misfit:
                return str(misfit)
    for option in options(b):
        for layer in layers(option):
            if fits(a, layer.base):
                condition = printable(layer.condition.explained)
                return f"nothing shows that the value meets `{condition}`: test it with `is`"
    return ""


@memoised
def projection(source: Type, target: Type) -> _Projection | None:
    """A function that trims a value of `source` to `target`, which it fits; None if unneeded."""
    source, target = widened(source), widened(target)
    if source is target or target is JSON:
        return None
    if isinstance(source, Union):
        for option in source.options:
            if projection(option, target):
                return checker(target, opener=NO_STRINGS)
    elif isinstance(unwrapped(source), List | Tuple | Record | Map) and isinstance(target, Union):
        for option in target.options:
            if fits(source, option) and not projection(source, option):
                return None
        return checker(target, opener=NO_STRINGS)
    elif isinstance(source, Where) or isinstance(target, Where):
        return projection(unwrapped(source), unwrapped(target))
    elif isinstance(source, Record | Map) and isinstance(target, Map):
        if trim := projection(values_of(source), target.value):
            return lambda value: {key: trim(part) for key, part in value.items()}
    elif isinstance(source, Record) and isinstance(target, Record):
        return _project_record(source, target)
    elif isinstance(source, List) and isinstance(target, List):
        if project := projection(source.item, target.item):
            return lambda value: list(map(project, value))
    elif isinstance(source, Tuple) and (row := items_of(target, len(source.items))):
        steps = list(map(projection, source.items, row))
        if any(steps):
            return lambda value: [
                step(item) if step else item for step, item in zip(steps, value, strict=True)
            ]
    return None


def _project_record(source: Record, target: Record) -> _Projection | None:
    named, wanted = source.by_name(), target.by_name()
    changes = source.open or not named.keys() <= wanted.keys()
    steps = []
    for name, field in wanted.items():
        found = _field(source, named, name).type
        if field.optional:
            changes |= fits(UNIT, found)
            found = union(option for option in options(found) if option is not UNIT)
        step = projection(found, field.type)
        changes |= step is not None
        steps.append((name, field.optional, step))

    def project(value: Json) -> Json:
        kept = {}
        for name, optional, step in steps:
            part = value.get(name)
            if part is not None or not optional:
                kept[name] = step(part) if step else part
        return kept

    return project if changes else None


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
            return [(item, values_of(actual))]
        case Tuple(items), _ if row := items_of(actual, len(items)):
            return list(zip(items, row, strict=True))
        case Record(fields), Record() as record:
            named = record.by_name()
            pairs = [(f.reads_as, named[f.name].type) for f in fields if f.name in named]
            # A part with no variable is a tag, which tells the alternatives of a sum apart.
            if all(variables(a) or overlaps(a, b) for a, b in pairs):
                return pairs
    return []
