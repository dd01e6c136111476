"""How many tokens a call will send."""

from __future__ import annotations

from itertools import chain

import msgspec

from .._types import STRING, Json, Type, json_schema
from ..door import ModelCall, Reply
from .attachments import file_bound, files_of

# Tokens that a server adds: around each message or definition, and to explain tools at all.
_FRAMING = 64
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
        size += sum(file_bound(file, request.model) for file in files_of(message))
    return (size + len(request.model.prompt.encode())) // bytes_per_token + 1


def prompt_bound(request: ModelCall) -> int:
    """The most tokens that a real call can send: no token is shorter than a byte."""
    extra = _FRAMING * len(request.turn)
    if request.model.extra:  # it may add to the prompt, as `system` or `tools` would
        extra += len(msgspec.json.encode(dict(request.model.extra)))
    if request.output is not STRING:
        extra += _FRAMING + 2 * _schema_size(request.output)  # as a schema, and in the prompt
    for tool in request.tools:
        extra += (
            _FRAMING + len(f"{tool.name}{tool.description}".encode()) + _schema_size(tool.input)
        )
    return prompt_size(request, bytes_per_token=1) + extra + _TOOL_PROMPT * bool(request.tools)


def reply_bound(reply: Reply) -> int:
    """The most tokens that a reply can have, for a server that reports no usage."""
    if reply.usage.input_tokens and not (reply.thinking or reply.text or reply.tool_calls):
        return 0
    return len(msgspec.json.encode([reply.thinking, reply.text, reply.tool_calls]))


def _schema_size(schema: Type | dict[str, Json]) -> int:
    return len(msgspec.json.encode(schema if isinstance(schema, dict) else json_schema(schema)))
