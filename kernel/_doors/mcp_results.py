"""What a model is told of an MCP tool's result."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from .._providers import as_text
from .._types import File, Json, from_bytes
from .._util import without_secrets


def content_of(result: Any) -> Json:
    """All of a result: its words, or a list of those and each of its images and PDFs."""
    texts, files = [], list[File]()
    for block in result.content:
        if not result.is_error and (file := _file(block, len(files) + 1)):
            files.append(file)
        else:
            texts.append(_text(block))
    words = _words(result, texts)
    return [*[words] * (words != ""), *files] if files else words


def _file(block: Any, number: int) -> File | None:
    data = getattr(block.resource, "blob", "") if block.type == "resource" else ""
    with suppress(ValueError):  # `_text` describes what no model takes
        file = from_bytes(base64.b64decode(block.data if block.type == "image" else data))
        if not file._is_text:
            return File(file.name.replace(".", f"-{number}."), file.media_type, file.data)
    return None


def _words(result: Any, texts: list[str]) -> Json:
    """The structured content alone, if the rest only repeats that."""
    if (structured := result.structured_content) is None:
        return "\n".join(texts)
    wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    value = structured["result"] if wrapped else structured
    if isinstance(value, list) and len(value) == len(texts) and all(map(_repeats, texts, value)):
        return value
    others = [text for text in texts if not (_repeats(text, value) or _repeats(text, structured))]
    return "\n".join([*others, as_text(value)]) if others else value


def _repeats(text: str, value: Json) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(text == value or msgspec.json.decode(text) == value)
    return False


def _text(block: Any) -> str:
    match block.type:
        case "text":
            return str(block.text)
        case "resource_link":
            about = [block.name, block.mime_type, block.description]
            return f"[link: {block.uri} ({'; '.join(filter(None, about))})]"
        case "resource":
            resource = block.resource
            label = f"resource: {resource.uri}"
            if hasattr(resource, "text"):
                return f"[{label}]\n{resource.text}"
            with suppress(ValueError):  # servers send text files as blobs too
                if "\0" not in (text := base64.b64decode(resource.blob).decode()):
                    return f"[{label}]\n{text}"
            return _binary(label, resource.mime_type, resource.blob)
    return _binary(block.type, getattr(block, "mime_type", None), getattr(block, "data", ""))


def _binary(label: str, media_type: str | None, data: str) -> str:
    size = len(data.rstrip("=")) * 3 // 4
    return f"[{label}, {media_type or 'binary'}, {size} bytes, not shown]"


def hidden(value: Json, secrets: Sequence[str]) -> Json:
    """A copy of `value` without the secrets, which a server may quote back."""
    if isinstance(value, str):
        return without_secrets(value, secrets)
    if isinstance(value, list):
        return [hidden(item, secrets) for item in value]
    if isinstance(value, dict) and not isinstance(value, File):
        return {hidden(name, secrets): hidden(part, secrets) for name, part in value.items()}
    return value
