"""Foreign JSON Schemas for tools: the form that every provider takes, and loose arguments."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

from .._types import JSON, Json, checker
from .text import dumps, loads

Schema: TypeAlias = dict[str, Json]

_CHOICES = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*_CHOICES, "not", "enum", "const", "if", "then", "else")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_MOST_BRANCHES = 200
_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def portable(schema: Schema) -> Schema:
    """Rewrite an object's schema, so that its root is a plain object with properties.

    What the root can no longer say goes into its description. The tool's server still checks it.
    """
    whole = _modern(schema)
    root = {name: value for name, value in whole.items() if name not in (*_NOT_AT_THE_ROOT, "$ref")}
    variants: dict[str, list[Json]] = {}
    for branch in _branches(whole, whole):
        for name, part in _properties(branch).items():
            if part not in variants.setdefault(name, []):
                variants[name].append(part)
    own = _properties(whole)
    properties = {
        name: own.get(name) or (parts[0] if len(parts) == 1 else {"anyOf": parts})
        for name, parts in variants.items()
    }
    musts = _branches(whole, whole, ("allOf",))
    names = [name for branch in musts for name in branch.get("required", ())]
    if required := [*dict.fromkeys(name for name in names if isinstance(name, str))]:
        root["required"] = required
    if rules := {name: whole[name] for name in _NOT_AT_THE_ROOT if name in whole}:
        rule = f"The arguments must also fit this schema: {dumps(rules)}"
        root["description"] = f"{root.get('description', '')} {rule}".lstrip()
    return {**root, "type": "object", "properties": properties}


def _modern(schema: Json) -> Schema:
    """Spell a schema as the draft of 2020 does, and fill in what some providers insist on."""
    if not isinstance(schema, dict):
        return {"not": {}} if schema is False else {}
    new = {name: value for name, value in schema.items() if name != "$schema"}
    if isinstance(new.get("items"), list):
        new["prefixItems"], new["items"] = new["items"], new.pop("additionalItems", None) or {}
    if "items" in new or "array" in _types(new):
        new["items"] = _modern(new.get("items") or {})
    if not isinstance(new.get("required", []), list):
        del new["required"]
    for bound in "Minimum", "Maximum":
        if isinstance(is_strict := new.get(f"exclusive{bound}"), bool):
            del new[f"exclusive{bound}"]
            if is_strict and bound.lower() in new:
                new[f"exclusive{bound}"] = new.pop(bound.lower())
    for name, value in new.items():
        if name in _MAPS and isinstance(value, dict):
            new[name] = {key: _modern(part) for key, part in value.items()}
        elif name in (*_CHOICES, "prefixItems") and isinstance(value, list):
            new[name] = [*map(_modern, value)]
        elif name == "additionalProperties" and isinstance(value, dict):
            new[name] = _modern(value)
    return new


def _properties(schema: Schema) -> Schema:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _types(schema: Schema) -> list[Json]:
    return found if isinstance(found := schema.get("type", []), list) else [found]


def _branches(schema: Json, root: Schema, choices: tuple[str, ...] = _CHOICES) -> Iterator[Schema]:
    """A schema, and those that it refers to or combines."""
    queue = [schema]
    for branch in queue:
        if isinstance(branch, dict) and len(queue) < _MOST_BRANCHES:  # a reference may loop
            yield branch
            for name in choices:
                queue += branch[name] if isinstance(branch.get(name), list) else ()
            if isinstance(reference := branch.get("$ref"), str):
                target: Json = root
                for key in reference.split("/")[1:]:
                    target = target.get(key) if isinstance(target, dict) else None
                queue.append(target)


def unquoted(value: Json, schemas: list[Json], root: Schema) -> Json:
    """Decode each string of JSON in `value` that stands where the schemas allow no such string."""
    branches = [branch for schema in schemas for branch in _branches(schema, root)]
    if isinstance(value, str) and not any(_admits(branch, value) for branch in branches):
        with suppress(ValueError):
            decoded = checker(JSON)(loads(value))
            if not isinstance(decoded, str) and any(_admits(b, decoded) for b in branches):
                value = decoded
    if isinstance(value, dict):
        return {
            name: unquoted(part, [_of_field(branch, name) for branch in branches], root)
            for name, part in value.items()
        }
    if isinstance(value, list):
        return [
            unquoted(item, [_of_item(branch, place) for branch in branches], root)
            for place, item in enumerate(value)
        ]
    return value


def _of_field(schema: Schema, name: str) -> Json:
    return _properties(schema).get(name, schema.get("additionalProperties"))


def _of_item(schema: Schema, place: int) -> Json:
    fixed = schema.get("prefixItems")
    return fixed[place] if isinstance(fixed, list) and place < len(fixed) else schema.get("items")


def _admits(schema: Schema, value: Json) -> bool:
    """Whether a schema allows the outline of a value. One that only points to others does not."""
    if isinstance(words := schema.get("enum"), list):
        return value in words
    if not (types := _types(schema)):
        return schema.keys().isdisjoint((*_CHOICES, "$ref"))
    if type(value) in (int, float):
        return "number" in types or "integer" in types
    return _NAMES[type(value)] in types
