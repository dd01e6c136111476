"""The chat completions protocol. A reply's native form is its assistant message."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import attrs

from .._types import Json, checker
from ..door import Message, ModelCall, Reply, Usage
from . import conversation as conversation
from .encoding import dumps, loads
from .endpoint import Endpoint, Failure, charged
from .tools import Toolbox, parse_arguments

_OPENAI_ITSELF = re.compile(r"https://([\w-]+\.)*(api\.openai|openai\.azure)\.com[:/]", re.I)


async def ask(endpoint: Endpoint, request: ModelCall) -> Reply:
    toolbox = Toolbox(request.tools)
    local = not _OPENAI_ITSELF.match(endpoint.address.url)
    body = _body(request, toolbox, "max_tokens" if local else "max_completion_tokens")

    async def send(without: str = "") -> Reply:
        sent = {name: value for name, value in body.items() if name != without}
        read = partial(_read, request, toolbox, len(body["messages"]))
        return conversation.decoded(request, await endpoint.post("/chat/completions", sent, read))

    if not (local and "tools" in body and "response_format" in body):
        return await send()
    # A local server that is given a schema never calls a tool. So the schema is held back until
    # the model is done with its tools, and is needed only if its answer does not fit as it is.
    draft = await send(without="response_format")
    if draft.stop != "end" or draft.fault == conversation.BROKEN_ARGUMENTS or _fits(request, draft):
        return draft
    return charged(await send(without="tools"), draft.usage)


def _fits(request: ModelCall, reply: Reply) -> bool:
    try:
        checker(request.output)(loads(reply.text))
    except ValueError:
        return False
    return True


def _body(request: ModelCall, toolbox: Toolbox, limit: str) -> dict[str, Json]:
    system = conversation.system_prompt(request)
    messages = [{"role": "system", "content": system}] if system else []
    for message in conversation.messages(request):
        messages += _messages(message, toolbox)
    functions = [
        {"name": wire.name, "description": wire.tool.description, "parameters": wire.schema}
        for wire in toolbox.tools.values()
    ]
    body: dict[str, Json] = {
        "model": request.model.model,
        limit: request.model.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": messages,
        "temperature": request.model.temperature,
        "reasoning_effort": conversation.effort(request.model),
        "tools": [{"type": "function", "function": function} for function in functions] or None,
    }
    if schema := conversation.output_schema(request):
        named = {"name": "reply", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    return {name: value for name, value in body.items() if value is not None}


def _messages(message: Message, toolbox: Toolbox) -> Iterator[Json]:
    if isinstance(message, str):
        yield {"role": "user", "content": conversation.not_blank(message)}
    elif not isinstance(message, Reply):
        for result in message:
            text = "Error: " * result.is_error + conversation.result_text(result)
            yield {"role": "tool", "tool_call_id": result.id, "content": text}
    elif message.native is None:
        calls = []
        for call in message.tool_calls:
            name, arguments = toolbox.write(call)
            calls.append(_Call(call.id, name, dumps(arguments)))
        yield _assistant(message.text, calls)
    else:
        dropped = "reasoning_content" if message.detached else None
        yield {name: value for name, value in message.native.items() if name != dropped}


@attrs.define
class _Call:
    id: str
    name: str = ""
    arguments: str = ""


def _assistant(text: str, calls: list[_Call]) -> dict[str, Json]:
    if not calls:
        return {"role": "assistant", "content": conversation.not_blank(text)}
    tool_calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments.strip() or "{}"},
        }
        for call in calls
    ]
    content = text if text.strip() else None
    return {"role": "assistant", "content": content, "tool_calls": tool_calls}


def _calls(deltas: list[Json], position: int) -> list[_Call]:
    """Join the pieces of tool calls. Some servers give no ids, and some give all one index."""
    calls: list[_Call] = []
    growing: dict[int | None, _Call] = {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
        id, call = piece.get("id"), growing.get(piece.get("index"))
        if call is None or (id and id != call.id):
            call = growing[piece.get("index")] = _Call(id or f"call_{position}_{len(calls)}")
            calls.append(call)
        function = piece.get("function") or {}
        call.name = function.get("name") or call.name
        call.arguments += function.get("arguments") or ""
    return calls


def _read(request: ModelCall, toolbox: Toolbox, position: int, events: list[Json]) -> Reply:
    choices = [choice for event in events for choice in event.get("choices") or ()]
    deltas = [choice.get("delta") or {} for choice in choices]
    text, refusal, reasoning_content, reasoning = (
        "".join(delta.get(field) or "" for delta in deltas)
        for field in ("content", "refusal", "reasoning_content", "reasoning")
    )
    finish = _last(choices, "finish_reason")
    calls = _calls(deltas, position)
    reply = Reply(
        text,
        usage=_usage(_last(events, "usage") or {}),
        model=_last(events, "model") or request.model.model or "",
        thinking=reasoning_content or reasoning,
    )
    if finish is None:
        raise Failure(conversation.ENDED_EARLY, usage=reply.usage)
    if refusal or finish == "content_filter":
        return attrs.evolve(reply, stop="refused", fault=refusal or "a content filter stopped it")
    # vLLM reports tool calls even when the limit has cut them short.
    if finish == "length" or (calls and reply.usage.output_tokens >= request.model.max_tokens):
        return attrs.evolve(reply, stop="cut", fault=conversation.cut_off(request.model))
    if finish not in ("stop", "tool_calls", "function_call"):
        raise Failure(f"the model stopped for an unknown reason, {finish!r}", attempts=1)
    arguments = [parse_arguments(call.arguments) for call in calls]
    if None in arguments:
        return attrs.evolve(reply, fault=conversation.BROKEN_ARGUMENTS)
    native = _assistant(text, calls)
    if calls and reasoning_content:  # Servers that send it want it back during a tool loop.
        native["reasoning_content"] = reasoning_content
    pairs = zip(calls, arguments, strict=True)
    tool_calls = tuple(toolbox.read(call.id, call.name, given) for call, given in pairs)
    return attrs.evolve(
        reply, stop="tools" if calls else "end", tool_calls=tool_calls, native=native
    )


def _last(items: list[Json], field: str) -> Json:
    return next((item[field] for item in reversed(items) if item.get(field)), None)


def _usage(counts: Json) -> Usage:
    return Usage(
        input_tokens=counts.get("prompt_tokens") or 0,
        cached_tokens=(counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        output_tokens=counts.get("completion_tokens") or 0,
    )
