"""Converts tools to the form that all protocols need: a plain name, and an object for input.

Tools are not sent in strict mode, so the limits on schemas do not apply. The agent checks the
arguments.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from itertools import chain, count

import attrs

from .._types import JSON, Json, checker, json_schema
from ..door import Tool, ToolCall
from .schemas import portable, unquoted
from .speech import whole_characters
from .text import loads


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
            schema = (
                portable(tool.input) if isinstance(tool.input, dict) else json_schema(tool.input)
            )
            if wrapped := "properties" not in schema:
                schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema, renamed = with_plain_arguments(schema)
            self.tools[name] = WireTool(tool, name, schema, wrapped, renamed)

    def read(self, id: str, name: str, arguments: Json) -> ToolCall:
        """Decode a call that the model made. An unknown tool passes, for the agent to report."""
        if (wire := self.tools.get(name)) is None:
            return ToolCall(id, name, arguments)
        arguments = unquoted(arguments, [wire.schema], wire.schema)
        arguments = {wire.renamed.get(key, key): value for key, value in arguments.items()}
        if wire.wrapped:
            arguments = arguments.get("value", arguments)
        return ToolCall(id, wire.tool.name, arguments)

    def write(self, call: ToolCall) -> tuple[str, Json]:
        """The name and arguments with which the model would have made `call`."""
        wire = next((wire for wire in self.tools.values() if wire.tool.name == call.name), None)
        if (wire and wire.wrapped) or not isinstance(call.input, dict):
            arguments = {"value": call.input}
        else:
            names = {own: plain for plain, own in wire.renamed.items()} if wire else {}
            arguments = {names.get(key, str(key)): value for key, value in call.input.items()}
        return wire.name if wire else _plain(call.name), arguments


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
