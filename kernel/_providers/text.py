"""Values as the text that a model reads, and a model's text as a value."""

from __future__ import annotations

import re

import msgspec

from .._types import STRING, Json, Type, checker
from ..door import Reply, ToolResult

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n(.*)```", re.DOTALL)


def dumps(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def result_text(result: ToolResult) -> str:
    content = result.content
    return content if isinstance(content, str) and content.strip() else dumps(content)


def loads(text: str) -> Json:
    """Parse strict JSON, or raise `ValueError`."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)


def read_reply(reply: Reply, type: Type) -> Json:
    """Return the output in a final reply, or raise `ValueError` with a message for the model."""
    if reply.fault:
        raise ValueError(reply.fault)
    if type == STRING:
        return reply.text
    text = reply.text.strip()
    if not text.startswith(("{", "[", '"')) and (fence := _FENCE.search(text)):
        text = fence[1]
    try:
        value = loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    return checker(type)(value)
