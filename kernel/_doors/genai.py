"""Span attributes for requests and results, by OpenTelemetry's GenAI conventions."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import msgspec

from .._providers import DEFAULT_MODEL, address
from .._types import STRING, Json, Type
from ..door import Attached, Message, Model, ModelCall, Reply, Tool, ToolCall
from ..errors import SettingsError

Attributes: TypeAlias = dict[str, Any]  # a span omits those that are `None`

_FINISH = {"end": "stop", "tools": "tool_call", "refused": "content_filter", "cut": "length"}


def of_workflow(name: str, prefix: str) -> Attributes:
    return {"gen_ai.agent.name": name or None, "plumb.path": prefix.rstrip("/") or None}


def of_agent(name: str, path: str, model: Model | None, output: Type) -> Attributes:
    return {
        "gen_ai.agent.name": name,
        "gen_ai.request.model": model and _model_name(model),
        "gen_ai.output.type": _output_type(output),
        "plumb.path": path,
    }


def of_tool(call: ToolCall, tool: Tool | None) -> Attributes:
    return {
        "gen_ai.tool.name": tool and tool.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": (tool and tool.description) or None,
    }


def of_request(request: ModelCall) -> Attributes:
    model = request.model
    attributes: Attributes = {
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": _model_name(model),
        "gen_ai.request.max_tokens": model.max_tokens,
        "gen_ai.request.reasoning.level": model.effort,
        "gen_ai.output.type": _output_type(request.output),
    }
    with suppress(SettingsError):  # made-up replies come from no server
        url = urlsplit(address(model).url)
        attributes["gen_ai.request.stream"] = True
        attributes["server.address"] = url.hostname
        attributes["server.port"] = url.port or (443 if url.scheme == "https" else 80)
    return attributes


def of_reply(reply: Reply) -> Attributes:
    return {
        "gen_ai.response.model": reply.model or None,
        "gen_ai.response.finish_reasons": [_FINISH[reply.stop]],
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": reply.usage.cache_write_tokens,
    }


def _model_name(model: Model) -> str:
    return model.model or (DEFAULT_MODEL if model.provider == "anthropic" else model.provider)


def _output_type(type: Type) -> str:
    return "text" if type is STRING else "json"


# The attributes below are content: prompts, replies and values, recorded only on request.


def of_input(value: Json) -> Attributes:
    return {"gen_ai.input.messages": _json([_message(_text(value))])}


def of_output(value: Json) -> Attributes:
    return of_answer(Reply(_text(value)))


def of_conversation(request: ModelCall) -> Attributes:
    turns, prompt = [*reversed(list(request.history)), request.turn], request.model.prompt
    return {
        "gen_ai.input.messages": _json([_message(message) for turn in turns for message in turn]),
        "gen_ai.system_instructions": _json(_parts("text", prompt)) if prompt else None,
    }


def of_answer(reply: Reply) -> Attributes:
    message = {**_message(reply), "finish_reason": _FINISH[reply.stop]}
    return {"gen_ai.output.messages": _json([message])}


def of_arguments(call: ToolCall) -> Attributes:
    return {"gen_ai.tool.name": call.name, "gen_ai.tool.call.arguments": _json(call.input)}


def of_result(result: Json) -> Attributes:
    return {"gen_ai.tool.call.result": _json(result)}


def _message(message: Message) -> dict[str, Json]:
    if isinstance(message, str):
        return {"role": "user", "parts": _parts("text", message)}
    if isinstance(message, Attached):
        return _message(message.text)
    if isinstance(message, tuple):
        results = [
            {"type": "tool_call_response", "id": r.id, "response": r.content} for r in message
        ]
        return {"role": "tool", "parts": results}
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.input}
        for call in message.tool_calls
    ]
    said = _parts("reasoning", message.thinking) + _parts("text", message.text)
    return {"role": "assistant", "parts": said + calls}


def _parts(type: str, text: str) -> list[dict[str, Json]]:
    return [{"type": type, "content": text}] if text else []


def _text(value: Json) -> str:
    return value if isinstance(value, str) else _json(value)


def _json(value: Json) -> str:
    return msgspec.json.encode(value, enc_hook=repr).decode()
