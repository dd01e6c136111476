"""Types as plain JSON Schema."""

from __future__ import annotations

from typing import assert_never

from .dates import DATE
from .model import (
    Atom,
    Condition,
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
)

_NAMES = {"bool": "boolean", "int": "integer", "unit": "null"}


def json_schema(type: Type) -> dict[str, Json]:
    match type:
        case Atom("file"):
            return {"type": "string", "description": "An image, a PDF or a text, as a data: URL."}
        case Atom(name):
            return {} if name == "json" else {"type": _NAMES.get(name, name)}
        case Variable():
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
            return {
                "type": "object",
                "properties": {
                    f.name: described(json_schema(f.type), f.description) for f in fields
                },
                "required": [field.name for field in fields if not field.optional],
            }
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


def requirement(condition: Condition) -> str:
    return f"Must meet this condition, in which a lone `.` is the value: {condition.explained}"
