"""Encodes output types in the subset of JSON Schema that every vendor enforces.

Such a schema has an object at its root, closed objects with every field required, and a limited
size. So other roots are wrapped, tuples become objects, maps become lists of entries, absent fields
become null, and whatever cannot be expressed travels as JSON text inside a string. A condition is
told in a description, since vendors differ in the bounds and patterns that they accept.

Decoding never fails. What is not in the encoded form is left as it is, since a server that
enforces nothing may send the plain value; the agent checks the result against the type.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import assert_never

import attrs

from .._types import (
    JSON,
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
    described,
    json_schema,
    options,
    requirement,
    union,
    unwrapped,
)
from .text import dumps, loads

_MAX_DEPTH = 5
_MAX_PROPERTIES = 100
_MAX_UNIONS = 16
_MAX_ENUM_VALUES = 500


@attrs.frozen
class Encoding:
    schema: dict[str, Json]
    decode: Callable[[Json], Json] = lambda value: value
    plain: bool = True  # whether a value means the same without being decoded

    def described(self, text: str) -> Encoding:
        return attrs.evolve(self, schema=described(self.schema, text))


@lru_cache(maxsize=256)
def encoding(type: Type) -> Encoding:
    if isinstance(shape := unwrapped(type), Record) and len(shape.fields) <= _MAX_PROPERTIES:
        return _Encoder().encode(type, 0)
    inner = _Encoder(properties=_MAX_PROPERTIES - 1).encode(type, 1)

    def unwrap(value: Json) -> Json:
        wrapped = isinstance(value, dict) and value.keys() == {"value"}
        return inner.decode(value["value"] if wrapped else value)

    return Encoding(_closed({"value": inner}), unwrap, plain=False)


@attrs.define
class _Encoder:
    """Builds one schema, using up its limits. `depth` counts enclosing objects and arrays."""

    properties: int = _MAX_PROPERTIES
    unions: int = _MAX_UNIONS
    enum_values: int = _MAX_ENUM_VALUES

    def encode(self, type: Type, depth: int) -> Encoding:
        match type:
            case Atom():
                return _as_text(type) if type == JSON else Encoding(json_schema(type))
            case List() | Tuple() | Record() if depth == _MAX_DEPTH:
                return _as_text(type)
            case List(item):
                return _array(self.encode(item, depth + 1))
            case Tuple(parts) | Record(parts) if max(len(parts), 1) > self.properties:
                return _as_text(type)
            case Tuple(items):
                return self._tuple(items, depth)
            case Record(fields):
                return self._record(fields, depth)
            case Map() if depth + 2 > _MAX_DEPTH or self.properties < 2:
                return _as_text(type)
            case Map(value):
                return self._map(value, depth)
            case Where(base, condition):
                return self.encode(base, depth).described(requirement(condition))
            case Known(base):
                return self.encode(base, depth)
            case Variable():
                return _as_text(JSON)
            case Text() | Union():
                return self._choice(type, depth)
            case _:
                assert_never(type)

    def _map(self, type: Type, depth: int) -> Encoding:
        self.properties -= 2
        item = self.encode(type, depth + 2)
        entry = _closed({"key": Encoding(json_schema(STRING)), "value": item})

        def decode(value: Json) -> Json:
            if isinstance(value, dict):
                return {key: item.decode(part) for key, part in value.items()}
            if isinstance(value, list) and all(map(_is_entry, value)):
                return {each["key"]: item.decode(each["value"]) for each in value}
            return value

        schema = {"type": "array", "items": entry, "description": "A map: one item for each key."}
        return Encoding(schema, decode, plain=False)

    def _record(self, fields: tuple[Field, ...], depth: int) -> Encoding:
        self.properties -= max(len(fields), 1)
        if not fields:  # llama.cpp cannot compile an object with no properties.
            schema = _closed({"_": Encoding(json_schema(UNIT))})
            return Encoding(schema, lambda value: {} if value == {"_": None} else value, False)
        parts = {f.name: self._field(f, depth + 1).described(f.description) for f in fields}
        optional = {field.name for field in fields if field.optional}

        def decode(value: Json) -> Json:
            if not isinstance(value, dict):
                return value
            whole = {k: parts[k].decode(v) if k in parts else v for k, v in value.items()}
            return {k: v for k, v in whole.items() if v is not None or k not in optional}

        return Encoding(_closed(parts), decode, all(part.plain for part in parts.values()))

    def _field(self, field: Field, depth: int) -> Encoding:
        if not field.optional:
            return self.encode(field.type, depth)
        if self.unions or depth == _MAX_DEPTH or isinstance(unwrapped(field.type), List | Map):
            return self.encode(union([field.type, UNIT]), depth)
        # With no union to spare, an array of at most one item still has its type enforced.
        item = self.encode(field.type, depth + 1)

        def decode(value: Json) -> Json:
            if isinstance(value, list) and len(value) <= 1:
                return item.decode(value[0]) if value else None
            return item.decode(value)

        schema = {**_array(item).schema, "description": "One item, or none to leave this out."}
        return Encoding(schema, decode, plain=False)

    def _tuple(self, items: tuple[Type, ...], depth: int) -> Encoding:
        names = [f"item{place}" for place in range(1, len(items) + 1)]
        record = self._record(tuple(map(Field, names, items)), depth)

        def decode(value: Json) -> Json:
            fields = record.decode(value)
            if isinstance(fields, dict) and fields.keys() == set(names):
                return [fields[name] for name in names]
            return value

        return Encoding(record.schema, decode, plain=False)

    def _choice(self, type: Type, depth: int) -> Encoding:
        words = [option.value for option in options(type) if isinstance(option, Text)]
        others = [option for option in options(type) if not isinstance(option, Text)]
        if not options(type) or len(words) > self.enum_values or (others and not self.unions):
            return _as_text(type)
        self.enum_values -= len(words)
        if not others:
            return _enum(words)
        self.unions -= 1
        parts = [self.encode(option, depth) for option in others]
        if words:
            parts.append(_enum(words))
        # An alternative is recognised by its outline: its keys, or else its JSON type. Those with
        # the same outline must need no decoding, or one value on the wire could stand for two.
        alike: dict[object, list[Encoding]] = {}
        for part in parts:
            outline = frozenset(part.schema.get("properties", ())) or part.schema["type"]
            alike.setdefault(outline, []).append(part)
        if any(len(group) > 1 and not part.plain for group in alike.values() for part in group):
            return _as_text(type)

        def decode(value: Json) -> Json:
            group = alike.get(_outline(value), [])
            return group[0].decode(value) if len(group) == 1 else value

        schema = {"anyOf": [part.schema for part in parts]}
        return Encoding(schema, decode, all(part.plain for part in parts))


def _is_entry(value: Json) -> bool:
    return _outline(value) == {"key", "value"} and isinstance(value["key"], str)


def _outline(value: Json) -> object:
    if isinstance(value, dict):
        return frozenset(value)
    return "array" if isinstance(value, list) else "string" if isinstance(value, str) else None


def _closed(parts: dict[str, Encoding]) -> dict[str, Json]:
    return {
        "type": "object",
        "properties": {name: part.schema for name, part in parts.items()},
        "required": list(parts),
        "additionalProperties": False,
    }


def _array(item: Encoding) -> Encoding:
    def decode(value: Json) -> Json:
        return [item.decode(each) for each in value] if isinstance(value, list) else value

    return Encoding({"type": "array", "items": item.schema}, decode, item.plain)


def _enum(words: list[str]) -> Encoding:
    def decode(value: Json) -> Json:
        # Claude up to 5.5 may change the case of an enum's string, even under a schema.
        if not isinstance(value, str) or value in words:
            return value
        meant = [word for word in words if word.casefold() == value.casefold()]
        return meant[0] if len(meant) == 1 else value

    return Encoding({"type": "string", "enum": words}, decode)


def _as_text(type: Type) -> Encoding:
    def decode(value: Json) -> Json:
        try:
            return loads(value) if isinstance(value, str) else value
        except ValueError:
            return value

    what = "Any value" if type == JSON else f"A value of the schema {dumps(json_schema(type))}"
    return Encoding({"type": "string", "description": f"{what}, as JSON text."}, decode, False)
