"""Types and values written out: as short text that is safe to print, and as JSON Schema."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterable
from typing import assert_never

from . import model
from .model import DATE, UNIT, Atom, Json, Known, List, Map, Record, Text, Tuple, Type, Union, Where

_TYPE_WIDTH = 240
_VALUE_WIDTH = 160
_SCHEMA_NAMES = {"bool": "boolean", "int": "integer", "unit": "null"}


def show(type: Type) -> str:
    """The type as a program would write it."""
    return _clip([_written(model.widened(type))], _TYPE_WIDTH)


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


@model.memoised
def _written(type: Type) -> str:
    """Cut just past the width, as a type may be exponentially large as a tree."""
    match type:
        case Atom(name) | model.Variable(name):
            text = "null" if type is UNIT else name
        case Text(value):
            text = json.dumps(value, ensure_ascii=False)
        case List(item):
            text = f"[{_written(item)}]"
        case Tuple(items):
            text = f"({', '.join(map(_written, items))})"
        case Record(fields):
            keys = [show_key(field.name) + "?" * field.optional for field in fields]
            entries = map("{}: {}".format, keys, map(_written, model.parts(type)))
            text = "{" + ", ".join([*entries, "..."] if type.open else entries) + "}"
        case Map(value):
            text = f"{{[string]: {_written(value)}}}"
        case Where(base, condition):
            subject = _bracketed(base, _written(base))
            text = "date" if type is DATE else f"{subject} where {condition.text}"
        case Known(base):
            text = _written(base)
        case Union(options):
            text = " | ".join(map(_bracketed, options, map(_written, options))) or "nothing"
        case _:
            assert_never(type)
    return text[: _TYPE_WIDTH + 1]


def _bracketed(type: Type, text: str) -> str:
    """A condition would swallow what follows it."""
    return f"({text})" if isinstance(type, Where) and type is not DATE else text


def json_schema(type: Type) -> dict[str, Json]:
    match type:
        case Atom("file"):
            return {"type": "string", "description": "An image, a PDF or a text, as a data: URL."}
        case Atom(name):
            return {} if name == "json" else {"type": _SCHEMA_NAMES.get(name, name)}
        case model.Variable():
            return {}
        case Text(value):
            return {"type": "string", "enum": [value]}
        case List(item):
            return {"type": "array", "items": json_schema(item)}
        case Tuple(items):
            return {
                "type": "array",
                "prefixItems": [json_schema(item) for item in items],
                "items": {},  # OpenAI refuses an array without it.
                "minItems": len(items),
                "maxItems": len(items),
            }
        case Record(fields):
            properties = {f.name: described(json_schema(f.type), f.description) for f in fields}
            required = [field.name for field in fields if not field.optional]
            return {"type": "object", "properties": properties, "required": required}
        case Union(options):
            return {"anyOf": [json_schema(option) for option in options]}
        case Map(value):
            return {"type": "object", "additionalProperties": json_schema(value)}
        case Where() if type is DATE:
            return {"type": "string", "format": "date", "description": "A date, as YYYY-MM-DD."}
        case Where(base, condition):
            return described(json_schema(base), requirement(condition))
        case Known(base):
            return json_schema(base)
        case _:
            assert_never(type)


def described(schema: dict[str, Json], text: str) -> dict[str, Json]:
    """The schema, with `text` before any description that it has."""
    if not text:
        return schema
    return {**schema, "description": "\n".join(filter(None, (text, schema.get("description"))))}


def requirement(condition: model.Condition) -> str:
    return f"Must meet this condition, in which a lone `.` is the value: {condition.explained}"
