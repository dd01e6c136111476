"""The structural types of JSON values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import attrs

Json: TypeAlias = Any


@attrs.frozen(cache_hash=True)
class Atom:
    name: Literal["string", "bool", "number", "int", "unit", "json"]


@attrs.frozen(cache_hash=True)
class Text:
    """One string, and no other."""

    value: str


@attrs.frozen(cache_hash=True)
class List:
    item: Type


@attrs.frozen(cache_hash=True)
class Tuple:
    """An array of fixed length. Its values are Python lists."""

    items: tuple[Type, ...]


@attrs.frozen(cache_hash=True)
class Field:
    name: str
    type: Type
    optional: bool = False


@attrs.frozen(cache_hash=True)
class Record:
    fields: tuple[Field, ...]


@attrs.frozen(cache_hash=True)
class Union:
    """An untagged sum. Make one with `union`, which keeps it flat and free of repeats."""

    options: tuple[Type, ...]


Type: TypeAlias = Atom | Text | List | Tuple | Record | Union

STRING = Atom("string")
BOOL = Atom("bool")
NUMBER = Atom("number")
INT = Atom("int")
UNIT = Atom("unit")
JSON = Atom("json")
NEVER = Union(())


def options(type: Type) -> tuple[Type, ...]:
    return type.options if isinstance(type, Union) else (type,)


def union(types: Iterable[Type]) -> Type:
    flat = tuple(dict.fromkeys(option for type in types for option in options(type)))
    if JSON in flat:
        return JSON
    return flat[0] if len(flat) == 1 else Union(flat)
