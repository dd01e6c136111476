"""How much a call will send, and how a tool's result is made to send less."""

from __future__ import annotations

from itertools import chain

import attrs
import msgspec

from .._types import STRING, Json, Type, json_schema
from ..door import Message, Model, ModelCall, Reply, ToolResult
from .attachments import file_bound, files_of
from .text import result_text

# Tokens that a server adds: around each message or definition, and to explain tools at all.
_FRAMING = 64
_TOOL_PROMPT = 600
_CUT = "\n\n[The middle of this result was cut, as it is too long. Ask for less at a time.]\n\n"
_SHORTEST_CUT = 400  # bytes
_ANY_MODEL = Model()


def prompt_size(request: ModelCall, *, bytes_per_token: int) -> int:
    """Estimate a prompt's tokens: the last reply's usage, plus what has been added since.

    It reads no further back than that reply, so a long conversation is as quick as a short one.
    """
    size = 0
    for message in chain.from_iterable(map(reversed, chain([request.turn], request.history))):
        if isinstance(message, Reply) and (usage := message.usage).input_tokens:
            if (known := usage.input_tokens + usage.output_tokens - message.surplus) <= 0:
                known = message.surplus  # the last request has no count
            if bytes_per_token > 1:  # no bound is asked for. Each search has the prompt read again
                known //= 1 + usage.searches
            return known + size // bytes_per_token + 1
        size += len(msgspec.json.encode(message.text if isinstance(message, Reply) else message))
        size += sum(file_bound(file, request.model) for file in files_of(message))
    return (size + len(request.model.prompt.encode())) // bytes_per_token + 1


def prompt_bound(request: ModelCall) -> int:
    """The most tokens that a real call can send: no token is shorter than a byte."""
    extra = _FRAMING * len(request.turn) + _definitions(request)
    return prompt_size(request, bytes_per_token=1) + extra + _TOOL_PROMPT * bool(request.tools)


def _definitions(request: ModelCall) -> int:
    size = 0
    if request.model.extra:  # it may add to the prompt, as `system` or `tools` would
        size += len(msgspec.json.encode(dict(request.model.extra)))
    if request.output is not STRING:
        size += _FRAMING + 2 * _schema_size(request.output)  # as a schema, and in the prompt
    for tool in request.tools:
        size += _FRAMING + len(f"{tool.name}{tool.description}".encode()) + _schema_size(tool.input)
    return size


def weight_of_settings(request: ModelCall) -> int:
    """The bytes that a request sends besides its messages."""
    return len(request.model.prompt.encode()) + _definitions(request)


def weight(message: Message) -> int:
    """The bytes of a message. An image counts as a text of about as many tokens."""
    if isinstance(message, Reply):
        return _FRAMING + reply_bound(message)
    files = sum(file_bound(file, _ANY_MODEL) for file in files_of(message))
    return _FRAMING + len(msgspec.json.encode(message)) + files


def cut(result: ToolResult, most: float) -> ToolResult:
    """The result with at most `most` bytes of text, from its two ends. Images and PDFs stay."""
    files = files_of(result)
    texts = [
        result_text(result).encode(errors="replace"),
        *(file.data for file in files if file._is_text),
    ]
    if len(text := b"\n\n".join(texts)) <= (most := max(most, _SHORTEST_CUT)):
        return result
    half = (int(most) - len(_CUT)) // 2
    shown = _CUT.join(end.decode(errors="ignore") for end in (text[:half], text[-half:]))
    others = [file for file in files if not file._is_text]
    return attrs.evolve(result, content=[shown, *others] if others else shown)


def reply_bound(reply: Reply) -> int:
    """The most tokens that a reply can have, for a server that reports no usage."""
    if reply.usage.input_tokens and not (reply.thinking or reply.text or reply.tool_calls):
        return 0
    return len(msgspec.json.encode([reply.thinking, reply.text, reply.tool_calls]))


def _schema_size(schema: Type | dict[str, Json]) -> int:
    return len(msgspec.json.encode(schema if isinstance(schema, dict) else json_schema(schema)))
