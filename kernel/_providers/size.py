"""How much a call will send, and how a tool's result is made to send less."""

from __future__ import annotations

import logging
from functools import lru_cache
from io import BytesIO
from itertools import chain

import attrs
import msgspec

from .._types import STRING, File, Json, Type, json_schema
from ..door import Message, Model, ModelCall, Reply, ToolResult
from ..errors import BudgetSpent
from .address import habits_of
from .conversation import files_of
from .text import dumps, result_text

# Tokens that a server adds: around each message or definition, and to explain tools at all.
_FRAMING = 64
_TOOL_PROMPT = 600
_CUT = "\n\n[The middle of this result was cut, as it is too long. Ask for less at a time.]\n\n"
_SHORTEST_CUT = 400  # bytes
_ANY_MODEL = Model()
_IMAGE_TOKENS = 5_000  # servers scale a large image down
_IMAGE_TOKENS_4O_MINI = 50_000  # it has cheap tokens, and counts more of them
_PAGE_TEXT_TOKENS = 3_000
_BYTES_PER_PAGE = 2_000  # assumed for a PDF whose pages cannot be counted
_MOST_PAGES = 600  # assumed likewise

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # or it prints what it mends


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
    texts = [result_text(result).encode(errors="replace")]
    texts += (file.data for file in files if file._is_text)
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


# A provider's web tools run within one request, so a budget must limit their uses beforehand.


def web_tools(model: Model) -> list[dict[str, Json]]:
    tools = [tool for tool in model.extra.get("tools") or () if isinstance(tool, dict)]
    return [tool for tool in tools if "web_" in str(tool.get("type"))]


def with_uses(model: Model, most: int) -> tuple[Model, int]:
    """The model with each web tool held to `most` uses in a request, and their total."""

    def lower(stated: Json) -> int:
        return min(stated, most) if type(stated) is int and stated >= 0 else most

    def limited(tool: dict[str, Json]) -> Json:
        page = {"max_content_tokens": habits_of(model).search_tokens}
        defaults = page if "fetch" in tool["type"] else {}
        return {**defaults, **tool, "max_uses": lower(tool.get("max_uses"))}

    extra, web = {**model.extra}, web_tools(model)
    if model.provider == "anthropic":
        extra["tools"] = [limited(tool) if tool in web else tool for tool in extra["tools"]]
        total = sum(lower(tool.get("max_uses")) for tool in web)
    elif (model.api or habits_of(model).api) == "responses":
        total = extra["max_tool_calls"] = lower(extra.get("max_tool_calls"))
    else:
        why = "chat completions cannot limit a provider's web search"
        raise BudgetSpent(f'the budget cannot be kept, as {why}\nhint: set api: "responses"')
    return attrs.evolve(model, extra=extra), total


def prompt_with_uses(model: Model, size: int, uses: int) -> int:
    """The server reads the prompt again after each use, with all that has been found by then."""
    found = habits_of(model).search_tokens * uses * (uses + 1) // 2 if uses else 0
    return size * (uses + 1) + found
