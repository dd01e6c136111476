"""The structural types of JSON values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal, TypeAlias, assert_never
from weakref import WeakValueDictionary

import attrs

Json: TypeAlias = Any

MAX_NESTING = 100

# With `type B = (A, A)`, `type C = (B, B)` and so on, a type is exponentially larger as a tree
# than as a graph. So equal types are one object, and functions over types are memoised.
memoised = lru_cache(maxsize=1 << 16)
_instances: WeakValueDictionary[object, Any] = WeakValueDictionary()


class _Interning(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__call__(*args, **kwargs)
        return _instances.setdefault(made.__reduce__(), made)


@attrs.frozen(eq=False)
class _Interned(metaclass=_Interning):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), attrs.astuple(self, recurse=False)


@attrs.frozen(eq=False)
class Atom(_Interned):
    name: Literal["string", "bool", "number", "int", "unit", "json", "file"]


@attrs.frozen(eq=False)
class Text(_Interned):
    """A string literal type: its only value is `value`."""

    value: str


@attrs.frozen(eq=False)
class List(_Interned):
    item: Type


@attrs.frozen(eq=False)
class Tuple(_Interned):
    """An array of fixed length. Its values are Python lists."""

    items: tuple[Type, ...]


@attrs.frozen(eq=False)
class Field(_Interned):
    name: str
    type: Type
    optional: bool = False

    @property
    def reads_as(self) -> Type:
        return union((self.type, UNIT)) if self.optional else self.type


@attrs.frozen(eq=False)
class Record(_Interned):
    """Inside a program, a value has no fields but these, unless the record is `open`.

    No declared type is open. One arises when `is` narrows a `json` value, which keeps its fields.
    """

    fields: tuple[Field, ...]
    open: bool = False

    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}


@attrs.frozen(eq=False)
class Union(_Interned):
    """An untagged sum. Make one with `union`, which keeps it flat and free of repeats."""

    options: tuple[Type, ...]


@attrs.frozen(eq=False)
class Variable(_Interned):
    """A type parameter, in the body that declares it. It fits only itself and `json`."""

    name: str


Type: TypeAlias = Atom | Text | List | Tuple | Record | Union | Variable

STRING = Atom("string")
BOOL = Atom("bool")
NUMBER = Atom("number")
INT = Atom("int")
UNIT = Atom("unit")
JSON = Atom("json")
FILE = Atom("file")
NEVER = Union(())


def options(type: Type) -> tuple[Type, ...]:
    return type.options if isinstance(type, Union) else (type,)


def union(types: Iterable[Type]) -> Type:
    flat = tuple(dict.fromkeys(option for type in types for option in options(type)))
    if JSON in flat:
        return JSON
    return flat[0] if len(flat) == 1 else Union(flat)


def parts(type: Type) -> tuple[Type, ...]:
    """The types directly inside a list, tuple or record."""
    match type:
        case List(item):
            return (item,)
        case Tuple(items):
            return items
        case Record(fields):
            return tuple(field.type for field in fields)
    return ()


def rebuilt(type: Type, change: Callable[[Type], Type]) -> Type:
    """The same kind of type, with `change` applied to each type directly inside it."""
    match type:
        case Atom() | Text() | Variable():
            return type
        case List(item):
            return List(change(item))
        case Tuple(items):
            return Tuple(tuple(map(change, items)))
        case Record(fields):
            changed = [attrs.evolve(field, type=change(field.type)) for field in fields]
            return Record(tuple(changed), type.open)
        case Union(alternatives):
            return union(list(map(change, alternatives)))
        case _:
            assert_never(type)


@memoised
def nesting(type: Type) -> int:
    deepest = 0
    for option in options(type):
        for part in parts(option):
            deepest = max(deepest, nesting(part) + 1)
    return deepest
