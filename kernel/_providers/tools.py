"""Converts tools to the form that both protocols need: a plain name, and an object for input.

Tools are not sent in strict mode, so the limits on schemas do not apply. The agent checks the
arguments.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import attrs

from .._types import Json, json_schema
from ..door import Tool, ToolCall
from .encoding import loads


@attrs.frozen
class WireTool:
    tool: Tool
    name: str
    schema: dict[str, Json]
    wrapped: bool


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools: dict[str, WireTool] = {}
        for tool in tools:
            name, count = _plain(tool.name), 1
            while name in self.tools:
                count += 1
                name = f"{_plain(tool.name)[:56]}_{count}"
            if isinstance(tool.input, dict):
                schema = {"type": "object", **tool.input}
            else:
                schema = json_schema(tool.input)
            if wrapped := schema.get("type") != "object":
                schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            self.tools[name] = WireTool(tool, name, schema, wrapped)

    def read(self, id: str, name: str, arguments: Json) -> ToolCall:
        """Decode a call that the model made. An unknown tool passes, for the agent to report."""
        if (wire := self.tools.get(name)) is None:
            return ToolCall(id, name, arguments)
        if wire.wrapped:
            arguments = arguments.get("value", arguments)
        return ToolCall(id, wire.tool.name, arguments)

    def write(self, call: ToolCall) -> tuple[str, Json]:
        """The name and arguments with which the model would have made `call`."""
        wire = next((wire for wire in self.tools.values() if wire.tool.name == call.name), None)
        wrap = (wire and wire.wrapped) or not isinstance(call.input, dict)
        return wire.name if wire else _plain(call.name), (
            {"value": call.input} if wrap else call.input
        )


def parse_arguments(text: str) -> dict[str, Json] | None:
    """A call's arguments, or `None` if they are broken."""
    try:
        arguments = loads(text.strip() or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def _plain(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "_"
