"""What all protocols share in sending a file: its label, and the tokens to reserve for it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from importlib import import_module
from io import BytesIO
from itertools import chain

import attrs

from .._types import File, Json, files_in, with_files
from ..door import Attached, Message, Model, ModelCall, ToolResult
from .text import dumps

_IMAGE_TOKENS = 5_000  # servers scale a large image down
_IMAGE_TOKENS_4O_MINI = 50_000  # it has cheap tokens, and counts more of them
_LONGEST_SIDE = 2_000  # pixels: Anthropic's limit in a request with many images
_LARGEST_IMAGE = 1_000_000  # bytes
_PAGE_TEXT_TOKENS = 3_000
_BYTES_PER_PAGE = 2_000  # assumed for a PDF whose pages cannot be counted
_MOST_PAGES = 600  # assumed likewise

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # or it prints what it mends


def files_of(message: Message | ToolResult) -> tuple[File, ...]:
    if isinstance(message, Attached):
        return message.files
    if isinstance(message, ToolResult):
        return () if message.is_error else files_in(message.content)  # an error is text alone
    if isinstance(message, tuple):
        return tuple(file for result in message for file in files_of(result))
    return ()


def has_tool_files(request: ModelCall) -> bool:
    messages = chain(request.turn, *request.history)
    return any(isinstance(message, tuple) and files_of(message) for message in messages)


def without_tool_files(request: ModelCall) -> ModelCall:
    """The request with each image and PDF in a tool's result only as it prints."""

    def printed(result: ToolResult) -> ToolResult:
        shown = with_files(result.content, lambda file: file if file._is_text else dict(file))
        return attrs.evolve(result, content=shown)

    def changed(turn: tuple[Message, ...]) -> tuple[Message, ...]:
        return tuple(tuple(map(printed, m)) if isinstance(m, tuple) else m for m in turn)

    history = [*map(changed, request.history)]
    return attrs.evolve(request, turn=changed(request.turn), history=history)


def content(
    files: Iterable[File], words: str, text_type: str, binary: Callable[[File], Json]
) -> str | list[Json]:
    """Each file after its name, and then `words`. Texts alone are one string, as all take that."""
    pieces = [*_pieces(files), *[words] * bool(words)]
    if all(isinstance(piece, str) for piece in pieces):
        return "\n\n".join(map(str, pieces))
    return [{"type": text_type, "text": p} if isinstance(p, str) else binary(p) for p in pieces]


def _pieces(files: Iterable[File]) -> Iterator[str | File]:
    for file in files:
        if file._is_text:
            yield f"<file name={dumps(file.name)}>\n{file.data.decode('utf-8-sig')}\n</file>"
        else:
            yield from (f"File {dumps(file.name)}:", file)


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


def file_bound(file: File, model: Model) -> int:
    """The tokens to reserve. A page of a PDF is sent as its text, and as an image."""
    image = _IMAGE_TOKENS_4O_MINI if "4o-mini" in (model.model or "") else _IMAGE_TOKENS
    label = 32 + len(dumps(file.name).encode())
    if file._is_text:
        return label + file.size
    return label + (image if file._is_image else (image + _PAGE_TEXT_TOKENS) * _pages(file))


@lru_cache(maxsize=4)  # each request of a conversation holds its files again
def _pages(file: File) -> int:
    from pypdf import PdfReader

    try:
        count = len(PdfReader(BytesIO(file.data)).pages)
    except Exception:  # a damaged file raises all kinds, and the provider may read it yet
        count = 0
    return count or min(file.size // _BYTES_PER_PAGE + 1, _MOST_PAGES)
