"""Types and values as short text that is safe to print."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterable, Iterator
from typing import assert_never

from .dates import DATE
from .model import (
    UNIT,
    Atom,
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
    widened,
)

_TYPE_WIDTH = 240
_VALUE_WIDTH = 160


def show(type: Type) -> str:
    """The type as a program would write it."""
    return _clip(_pieces(widened(type)), _TYPE_WIDTH)


def show_key(name: str) -> str:
    """A field's name as a program would write it."""
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)


def map_hint(type: Type) -> str:
    """Advice for `{string: T}`, which is a record but was probably meant as a map. Else empty."""
    if isinstance(type, Record) and [field.name for field in type.fields] == ["string"]:
        return f"for a map with any keys, write `{show(Map(type.fields[0].type))}`"
    return ""


def preview(value: object) -> str:
    """The start of the value's JSON text, or of its repr if it has none."""
    try:
        return _clip(json.JSONEncoder(ensure_ascii=False).iterencode(value), _VALUE_WIDTH)
    except (TypeError, ValueError):
        try:
            return _clip([reprlib.repr(value)], _VALUE_WIDTH)
        except ValueError:  # Python refuses to write out an int of thousands of digits.
            return "a value too large to show"


def show_path(steps: Iterable[str | int]) -> str:
    """A place in a value, such as `.rows[2].n`."""
    return "".join(
        f".{step}" if isinstance(step, str) and _is_plain(step) else f"[{preview(step)}]"
        for step in steps
    )


def _is_plain(name: str) -> bool:
    return name.isidentifier() and name.isprintable() and len(name) < _VALUE_WIDTH


def _clip(pieces: Iterable[str], width: int) -> str:
    text = ""
    for piece in pieces:
        text += piece[: width + 1]
        if len(text) > width:
            text = text[:width] + "..."
            break
    return printable(text)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def _pieces(type: Type) -> Iterator[str]:
    match type:
        case Atom(name) | Variable(name):
            yield "null" if type is UNIT else name
        case Text(value):
            yield json.dumps(value, ensure_ascii=False)
        case List(item):
            yield "["
            yield from _pieces(item)
            yield "]"
        case Tuple(items):
            yield "("
            for index, item in enumerate(items):
                yield ", " if index else ""
                yield from _pieces(item)
            yield ")"
        case Record(fields):
            yield "{"
            for index, field in enumerate(fields):
                yield ", " if index else ""
                yield f"{show_key(field.name)}{'?' if field.optional else ''}: "
                yield from _pieces(field.type)
            if type.open:
                yield ", ..." if fields else "..."
            yield "}"
        case Map(value):
            yield "{[string]: "
            yield from _pieces(value)
            yield "}"
        case Where() if type is DATE:
            yield "date"
        case Where(base, condition):
            yield from _bracketed(base)
            yield f" where {condition.text}"
        case Known(base):
            yield from _pieces(base)
        case Union(()):
            yield "nothing"
        case Union(options):
            for index, option in enumerate(options):
                yield " | " if index else ""
                yield from (_bracketed if isinstance(option, Where) else _pieces)(option)
        case _:
            assert_never(type)


def _bracketed(type: Type) -> Iterator[str]:
    """A condition would swallow what follows it."""
    has_condition = isinstance(type, Where) and type is not DATE
    yield "(" * has_condition
    yield from _pieces(type)
    yield ")" * has_condition
