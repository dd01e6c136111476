"""The type of a record that is put together from fields and spreads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from kernel._types import (
    JSON,
    Field,
    Map,
    Record,
    Type,
    layers,
    narrowed,
    options,
    union,
    unwrapped,
    values_of,
    widened,
)

from ..syntax import tree

_MOST_OPTIONS = 1024  # each spread of a sum multiplies them


def record_of(entries: Sequence[tree.Entry | tree.Spread], types: Sequence[Type]) -> Type:
    parts = [
        Field(entry.name.text, type) if isinstance(entry, tree.Entry) else widened(type)
        for entry, type in zip(entries, types, strict=True)
    ]
    return joined(parts)


def joined(parts: Sequence[Field | Type], *, replaces: bool = False) -> Type:
    """A later field wins. Each type is a sum of records and maps. May raise `OverflowError`.

    An optional field may leave an earlier one in place, unless it `replaces` it, as in a type.
    A condition on a part holds for the whole, unless another part has a field that it can see.
    """
    layered: list[Type] = []
    for is_field, run in groupby(parts, lambda part: isinstance(part, Field)):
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
