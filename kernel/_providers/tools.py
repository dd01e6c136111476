"""Converts tools to the form that all protocols need: a plain name, and an object for input.

Tools are not sent in strict mode, so the limits on schemas do not apply. The agent checks the
arguments.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import TypeAlias

import attrs

from .._types import JSON, Json, checker, json_schema
from ..door import Tool, ToolCall
from .speech import whole_characters
from .text import dumps, loads

Schema: TypeAlias = dict[str, Json]

_CHOICES = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*_CHOICES, "not", "enum", "const", "if", "then", "else")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_MOST_BRANCHES = 200
_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


@attrs.frozen
class WireTool:
    tool: Tool
    name: str
    schema: dict[str, Json]
    wrapped: bool
    renamed: dict[str, str]  # the tool's own name for each argument that had to take another


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools: dict[str, WireTool] = {}
        for tool in tools:
            name = _free(_plain(tool.name), self.tools)
            given = tool.input
            schema = portable(given) if isinstance(given, dict) else json_schema(given)
            if wrapped := "properties" not in schema:
                schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema, renamed = with_plain_arguments(schema)
            self.tools[name] = WireTool(tool, name, schema, wrapped, renamed)

    def read(self, id: str, name: str, arguments: Json) -> ToolCall:
        """Decode a call that the model made. An unknown tool passes, for the agent to report."""
        if (wire := self.tools.get(name)) is None:
            return ToolCall(id, name, arguments)
        arguments = _unquoted(arguments, [wire.schema], wire.schema)
        arguments = {wire.renamed.get(key, key): value for key, value in arguments.items()}
        if wire.wrapped:
            arguments = arguments.get("value", arguments)
        return ToolCall(id, wire.tool.name, arguments)

    def declared(self, schema_field: str) -> list[dict[str, Json]]:
        return [
            {"name": name, "description": wire.tool.description, schema_field: wire.schema}
            for name, wire in self.tools.items()
        ]

    def write(self, call: ToolCall) -> tuple[str, str, Json]:
        """The id, name and arguments with which the model would have made `call`."""
        wire = next((wire for wire in self.tools.values() if wire.tool.name == call.name), None)
        if (wire and wire.wrapped) or not isinstance(call.input, dict):
            arguments = {"value": call.input}
        else:
            names = {own: plain for plain, own in wire.renamed.items()} if wire else {}
            arguments = {names.get(key, str(key)): value for key, value in call.input.items()}
        return call.id, wire.name if wire else _plain(call.name), arguments


def parse_arguments(text: str) -> dict[str, Json] | None:
    """A call's arguments, or `None` if they are broken or nested too deeply."""
    try:
        arguments = loads(whole_characters(text).strip() or "{}")
        if isinstance(arguments, str):  # encoded twice
            arguments = loads(arguments)
        checker(JSON)([[[arguments]]])  # a reply's native form holds them at this depth
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def with_plain_arguments(schema: dict[str, Json]) -> tuple[dict[str, Json], dict[str, str]]:
    """Rename the arguments, such as `$filter`, for which Anthropic refuses the whole request."""
    properties = schema.get("properties", {})
    renamed: dict[str, str] = {}
    for name in properties:
        if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
            renamed[_free(_plain(name), {*properties, *renamed})] = name
    if not renamed:
        return schema, renamed
    plain = {own: name for name, own in renamed.items()}
    return {
        **schema,
        "properties": {
            plain.get(name, name): {"title": name, **part} if name in plain else part
            for name, part in properties.items()
        },
        "required": [plain.get(name, name) for name in schema.get("required", ())],
    }, renamed


def _free(name: str, taken: Container[str]) -> str:
    numbered = (f"{name[:56]}_{number}" for number in count(2))
    return next(free for free in chain([name], numbered) if free not in taken)


def _plain(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "_"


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


def _unquoted(value: Json, schemas: list[Json], root: Schema) -> Json:
    """Decode each string of JSON in `value` that stands where the schemas allow no such string."""
    branches = [branch for schema in schemas for branch in _branches(schema, root)]
    if isinstance(value, str) and not any(_admits(branch, value) for branch in branches):
        with suppress(ValueError):
            decoded = checker(JSON)(loads(value))
            if not isinstance(decoded, str) and any(_admits(b, decoded) for b in branches):
                value = decoded
    if isinstance(value, dict):
        return {
            name: _unquoted(part, [_of_field(branch, name) for branch in branches], root)
            for name, part in value.items()
        }
    if isinstance(value, list):
        return [
            _unquoted(item, [_of_item(branch, place) for branch in branches], root)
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
