"""Types from Python's annotations, for agents that are made without a program."""

from __future__ import annotations

from typing import Any

from msgspec import inspect

from .model import BOOL, INT, JSON, NUMBER, STRING, UNIT, Field, List, Record, Text, Tuple, Type
from .model import union as union_of

_ATOMS: dict[type, Type] = {
    inspect.StrType: STRING,
    inspect.IntType: INT,
    inspect.FloatType: NUMBER,
    inspect.BoolType: BOOL,
    inspect.NoneType: UNIT,
    inspect.AnyType: JSON,
}


def from_annotation(annotation: Any) -> Type:
    try:
        return _convert(inspect.type_info(annotation))
    except RecursionError:
        raise TypeError(f"{annotation!r} is recursive, and a schema cannot be") from None


def _convert(info: inspect.Type) -> Type:
    match info:
        case inspect.LiteralType(values=values) if all(isinstance(v, str) for v in values):
            return union_of(Text(str(value)) for value in values)
        case inspect.ListType(item_type=item):
            return List(_convert(item))
        case inspect.TupleType(item_types=items):
            return Tuple(tuple(map(_convert, items)))
        case inspect.TypedDictType(fields=fields):
            return Record(tuple(Field(f.name, _convert(f.type), not f.required) for f in fields))
        case inspect.UnionType(types=types):
            return union_of(map(_convert, types))
    if type(info) in _ATOMS:
        return _ATOMS[type(info)]
    raise TypeError(
        f"{info} cannot be an output type: use str, int, float, bool, None, Any, "
        "a Literal of strings, a list, a tuple, a TypedDict, or a union of those"
    )
