"""How many tokens a call will send."""

from __future__ import annotations

from itertools import chain

import msgspec

from .._types import STRING, Json, Type, json_schema
from ..door import ModelCall, Reply, Usage

# Tokens that a server adds: around each message or definition, and to explain tools at all.
_FRAMING = 48
_TOOL_PROMPT = 600


def prompt_size(request: ModelCall, *, bytes_per_token: int) -> int:
    """Estimate a prompt's tokens: the last reply's usage, plus what has been added since.

    It reads no further back than that reply, so a long conversation is as quick as a short one.
    """
    size = 0
    for message in chain.from_iterable(map(reversed, chain([request.turn], request.history))):
        if isinstance(message, Reply) and message.usage.input_tokens:
            known = message.usage.input_tokens + message.usage.output_tokens
            return known + size // bytes_per_token + 1
        size += len(msgspec.json.encode(message.text if isinstance(message, Reply) else message))
    return (size + len(request.model.prompt.encode())) // bytes_per_token + 1


def prompt_bound(request: ModelCall) -> int:
    """The most tokens that a real call can send: no token is shorter than a byte."""
    extra = _FRAMING * len(request.turn)
    if request.output is not STRING:
        extra += _FRAMING + 2 * _schema_size(request.output)  # as a schema, and in the prompt
    for tool in request.tools:
        extra += (
            _FRAMING + len(f"{tool.name}{tool.description}".encode()) + _schema_size(tool.input)
        )
    return prompt_size(request, bytes_per_token=1) + extra + _TOOL_PROMPT * bool(request.tools)


def usage_bound(request: ModelCall, reply: Reply) -> Usage:
    """The most that a call can have used, for a server that reports no usage."""
    said = msgspec.json.encode([reply.thinking, reply.text, reply.tool_calls])
    return Usage(prompt_bound(request), output_tokens=min(len(said), request.model.max_tokens))


def _schema_size(schema: Type | dict[str, Json]) -> int:
    return len(msgspec.json.encode(schema if isinstance(schema, dict) else json_schema(schema)))
