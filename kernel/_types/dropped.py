"""Finds the fields that a check has left out of a value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .model import Json, Map, Record, Type, memoised, parts, shapes, union
from .objects import to_plain

_Path = tuple[str | int, ...]


def dropped(type: Type, value: Any, kept: Json, path: _Path) -> Iterator[_Path]:
    """Yield the paths of the fields of `value` that `kept` lacks, except null optional ones."""
    if not isinstance(value, dict | list | tuple):
        value = to_plain(value)  # the check has read it so
    if isinstance(kept, list):
        inner = union(part for option in shapes(type) for part in parts(option))
        for index, item in enumerate(kept):
            if item != value[index]:
                yield from dropped(inner, value[index], item, (*path, index))
    elif kept.__class__ is dict:  # not a file
        named = _named(type)
        rest = union(shape.value for shape in shapes(type) if isinstance(shape, Map))
        for name, part in value.items():
            if name not in kept:
                if part is not None or name not in named:
                    yield (*path, name)
            elif kept[name] != part:
                yield from dropped(named.get(name, rest), part, kept[name], (*path, name))


@memoised
def _named(type: Type) -> dict[str, Type]:
    named: dict[str, Type] = {}
    for option in shapes(type):
        for field in option.fields if isinstance(option, Record) else ():
            named[field.name] = union((named.get(field.name, field.type), field.type))
    return named
