"""Types as plain JSON Schema."""

from __future__ import annotations

from .model import Atom, Json, List, Record, Text, Tuple, Type, Union, Variable

_NAMES = {"bool": "boolean", "int": "integer", "unit": "null"}


def json_schema(type: Type) -> dict[str, Json]:
    match type:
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
                "properties": {field.name: json_schema(field.type) for field in fields},
                "required": [field.name for field in fields if not field.optional],
            }
        case Union(options):
            return {"anyOf": [json_schema(option) for option in options]}
