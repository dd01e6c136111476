"""The messages of a conversation, and the files in them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib import import_module
from io import BytesIO
from itertools import chain
from typing import TypeAlias

import attrs

from .._types import File, Json, files_in
from ..door import Attached, Message, ModelCall, Reply, ToolResult

Turn: TypeAlias = tuple[Message, ...]

_LONGEST_SIDE = 2_000  # pixels: Anthropic's limit in a request with many images
_LARGEST_IMAGE = 1_000_000  # bytes


def messages(request: ModelCall) -> Iterator[Message]:
    return chain(*reversed(request.history), request.turn)


def may_trim(request: ModelCall) -> bool:
    return request.model.context != "fail" and bool(request.history or request.turn[1:])


def with_replies(turn: Turn, **changes: Json) -> Turn:
    return tuple(attrs.evolve(m, **changes) if isinstance(m, Reply) else m for m in turn)


def with_results(turn: Turn, change: Callable[[ToolResult], ToolResult]) -> Turn:
    return tuple(tuple(map(change, m)) if isinstance(m, tuple) else m for m in turn)


def files_of(*messages: Message | ToolResult) -> list[File]:
    files: list[File] = []
    for message in messages:
        if isinstance(message, Attached):
            files += message.files
        elif isinstance(message, tuple):
            files += files_of(*message)
        elif isinstance(message, ToolResult) and not message.is_error:  # an error is text alone
            files += files_in(message.content)
    return files


def shrunk(image: File) -> File:
    """The image at a size that every provider takes. One that is small, or damaged, stays."""
    try:
        with import_module("PIL.Image").open(BytesIO(image.data)) as opened:
            if max(opened.size) <= _LONGEST_SIDE and image.size <= _LARGEST_IMAGE:
                return image
            upright = import_module("PIL.ImageOps").exif_transpose(opened).convert("RGBA")
        upright.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        on_white = import_module("PIL.Image").new("RGB", upright.size, "white")
        on_white.paste(upright, mask=upright)
        on_white.save(data := BytesIO(), "JPEG", quality=85)
    except Exception:  # a damaged file raises all kinds
        return image
    is_done = image.media_type == "image/jpeg" and upright.size == opened.size
    if is_done and 2 * data.tell() > image.size:  # or a noisy one would be shrunk for ever
        return image
    return File(image.name, "image/jpeg", data.getvalue())
