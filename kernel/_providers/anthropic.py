"""Anthropic's Messages protocol. A reply's native form is its list of content blocks."""

from __future__ import annotations

import re
from functools import partial

import attrs

from .._types import STRING, Json
from ..door import Message, Model, ModelCall, Reply, Usage
from ..errors import RunError, SettingsError
from . import conversation as conversation
from .address import DEFAULT_MODEL
from .endpoint import Endpoint, Failure, charged
from .tools import Toolbox, parse_arguments

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_MIN_BUDGET = 1024
_MAX_PAUSES = 8
_THINKING = ("thinking", "redacted_thinking")
_VERSION = re.compile(r"claude-[a-z]+-(\d+)(?:-(\d{1,2})(?!\d))?")


async def ask(endpoint: Endpoint, request: ModelCall) -> Reply:
    toolbox = Toolbox(request.tools)
    body = _body(request, toolbox)
    asked = body["messages"]
    paused = Reply("", native=[])
    for _ in range(_MAX_PAUSES):
        read = partial(_read, request, toolbox, paused.native)
        reply = charged(await endpoint.post("/v1/messages", body, read), paused.usage)
        if reply.fault != "pause_turn":
            return conversation.decoded(request, reply)
        paused = reply
        if paused.native:
            body["messages"] = [*asked, {"role": "assistant", "content": paused.native}]
    raise RunError(f"the model paused {_MAX_PAUSES} times without finishing its reply")


def reasoning(model: Model) -> tuple[Json, str | None]:
    """Return the `thinking` and the effort to send, or raise `SettingsError`."""
    if model.effort is not None and model.effort not in _EFFORTS:
        raise SettingsError(f"unknown effort {model.effort!r}: use one of {', '.join(_EFFORTS)}")
    match = _VERSION.search(model.model or DEFAULT_MODEL)
    version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    budget = model.thinking_budget
    if version >= (4, 7):
        # These models refuse a budget, and hide thinking unless asked. From 5 on they always think.
        thinks = budget or version >= (5, 0)
        thinking = {"type": "adaptive", "display": "summarized"} if thinks else None
        return thinking, conversation.effort(model)
    if budget and not _MIN_BUDGET <= budget < model.max_tokens:
        raise SettingsError(
            f"thinking_budget is {budget}: make it at least {_MIN_BUDGET}, "
            f"and less than max_tokens ({model.max_tokens})"
        )
    return {"type": "enabled", "budget_tokens": budget} if budget else None, model.effort


def _body(request: ModelCall, toolbox: Toolbox) -> dict[str, Json]:
    thinking, effort = reasoning(request.model)
    config: dict[str, Json] = {"effort": effort} if effort else {}
    if schema := conversation.output_schema(request):
        config["format"] = {"type": "json_schema", "schema": schema}
    optional = {
        "system": conversation.system_prompt(request),
        "thinking": thinking,
        "output_config": config,
        "tools": [
            {"name": wire.name, "description": wire.tool.description, "input_schema": wire.schema}
            for wire in toolbox.tools.values()
        ],
    }
    return {
        "model": request.model.model or DEFAULT_MODEL,
        "max_tokens": request.model.max_tokens,
        "stream": True,
        "cache_control": {"type": "ephemeral"},
        "messages": [_message(message, toolbox) for message in conversation.messages(request)],
        **{name: value for name, value in optional.items() if value},
    }


def _message(message: Message, toolbox: Toolbox) -> Json:
    if isinstance(message, str):
        return {"role": "user", "content": conversation.not_blank(message)}
    if isinstance(message, Reply):
        blocks = _blocks(message, toolbox)
        return {"role": "assistant", "content": blocks or conversation.not_blank("")}
    results = [
        {
            "type": "tool_result",
            "tool_use_id": result.id,
            "content": conversation.result_text(result),
            "is_error": result.is_error,
        }
        for result in message
    ]
    return {"role": "user", "content": results}


def _blocks(reply: Reply, toolbox: Toolbox) -> list[Json]:
    if reply.native is not None:
        return [b for b in reply.native if not (reply.detached and b["type"] in _THINKING)]
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text.strip() else []
    for call in reply.tool_calls:
        name, arguments = toolbox.write(call)
        blocks.append({"type": "tool_use", "id": call.id, "name": name, "input": arguments})
    return blocks


def _assemble(events: list[Json]) -> tuple[dict[str, Json], list[Json]]:
    """Build a message and its blocks from `events`. A broken tool input becomes `None`."""
    message: dict[str, Json] = {"usage": {}}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                message |= event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for field in "text", "thinking", "signature", "partial_json":
                    if piece := event["delta"].get(field):
                        pieces.setdefault((event["index"], field), []).append(piece)
            case "message_delta":
                totals = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                message |= {**event["delta"], "usage": {**message["usage"], **totals}}
    for (index, field), texts in pieces.items():
        if field == "partial_json":
            blocks[index]["input"] = parse_arguments("".join(texts))
        else:
            blocks[index][field] = (blocks[index].get(field) or "") + "".join(texts)
    return message, list(blocks.values())


def _read(request: ModelCall, toolbox: Toolbox, earlier: list[Json], events: list[Json]) -> Reply:
    message, blocks = _assemble(events)
    blocks = earlier + blocks
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    # The service sends blank text blocks, and refuses to take them back.
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    if request.output != STRING:
        texts = [text for text in texts if text.strip()][-1:]
    uses = [block for block in blocks if block["type"] == "tool_use"]
    reply = Reply(
        "".join(texts),
        usage=_usage(message["usage"]),
        model=message.get("model") or request.model.model or DEFAULT_MODEL,
        thinking="\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
        # A call that is not run gets no result, so it must never be sent back.
        native=None if uses else blocks,
    )
    match message.get("stop_reason"):
        case "tool_use" if any(use["input"] is None for use in uses):
            return attrs.evolve(reply, fault=conversation.BROKEN_ARGUMENTS)
        case "tool_use" if uses:
            calls = tuple(toolbox.read(use["id"], use["name"], use["input"]) for use in uses)
            return attrs.evolve(reply, stop="tools", tool_calls=calls, native=blocks)
        case "end_turn" | "stop_sequence" | "tool_use":
            return reply
        case "pause_turn":
            return attrs.evolve(reply, fault="pause_turn", native=blocks)
        case "max_tokens":
            return attrs.evolve(reply, stop="cut", fault=conversation.cut_off(request.model))
        case "model_context_window_exceeded":
            fault = "the conversation fills the model's context window; shorten its history"
            return attrs.evolve(reply, stop="cut", fault=fault)
        case "refusal":
            details = message.get("stop_details") or {}
            why = ": ".join(filter(None, [details.get("category"), details.get("explanation")]))
            return attrs.evolve(reply, stop="refused", fault=why or "it gave no reason")
        case "schema_enforcement_failed":
            why = "schema_enforcement_failed: check that the prompt agrees with the output type"
            raise Failure(why, attempts=3, usage=reply.usage)
        case None:
            raise Failure(conversation.ENDED_EARLY, usage=reply.usage)
        case other:
            raise Failure(f"the model stopped for an unknown reason, {other!r}", attempts=1)


def _usage(counts: Json) -> Usage:
    fresh, read, written, output = (
        counts.get(f"{name}_tokens") or 0
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return Usage(fresh + read + written, read, written, output)
