"""OpenTelemetry spans, by its GenAI conventions, for a process that has set up a tracer provider.

A span's parent is the one that is current in its task, and a task inherits that from the task
that starts it. So spans inside a private instance nest without further help.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import msgspec
import trio
from opentelemetry import trace

from .._events import Instrument, RunWork, Work
from .._providers import DEFAULT_MODEL, address, as_text, refuses_temperature, with_room
from .._types import STRING, Json, Type
from .._util import leaves
from ..door import Attached, Message, Model, ModelCall, ModelWork, Reply, ToolWork, TurnWork
from ..errors import RunError, SettingsError

_Attributes: TypeAlias = dict[str, Any]  # a span omits those that are `None`

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_FINISH = {"end": "stop", "tools": "tool_call", "refused": "content_filter", "cut": "length"}


def spans_if_set_up(content: bool | None) -> Spans | None:
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    if content is None:
        asked = os.environ.get(_CAPTURE, "").strip().lower()
        content = asked in ("true", "span_only", "span_and_event")
    return Spans(provider.get_tracer("plumb"), content)


class Spans(Instrument):
    """Gives each piece of work a span. Prompts, replies and values go in only with `content`."""

    follows = RunWork, TurnWork, ToolWork, ModelWork

    def __init__(self, tracer: trace.Tracer, content: bool) -> None:
        self._tracer = tracer
        self._content = content

    @contextmanager
    def during(self, work: Work) -> Iterator[None]:
        operation, subject, attributes = _heading(work)
        span = self._tracer.start_span(
            f"{operation} {subject}".rstrip(),
            kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            attributes=_given({"gen_ai.operation.name": operation, **attributes}),
        )
        if has_content := self._content and span.is_recording():
            span.set_attributes(_given(_content_asked(work)))
        work.current = partial(
            trace.use_span, span, record_exception=False, set_status_on_exception=False
        )
        yield
        if isinstance(work, ModelWork):
            span.set_attributes(_given({"gen_ai.request.stream": work.site.record.is_streamed}))
        error = next(leaves(work.error), None)
        if isinstance(error, trio.Cancelled):
            span.set_attribute("plumb.cancelled", True)  # a race's loser has not failed
        elif isinstance(error, Exception):
            kind = error.reason if type(error) is RunError else type(error).__name__
            self._fail(span, kind, error)
        elif error is None and isinstance(work, ToolWork) and work.result.is_error:
            self._fail(span, "tool_error", as_text(work.result.content))
        elif error is None:
            if isinstance(work, ModelWork):
                span.set_attributes(_given(_of_reply(work.result)))
            if has_content:
                span.set_attributes(_content_answered(work))
        span.end()

    def _fail(self, span: trace.Span, type: str, cause: object) -> None:
        span.set_attribute("error.type", type)
        # A message may quote a value, so it is content.
        span.set_status(trace.StatusCode.ERROR, str(cause) if self._content else None)


def _given(attributes: _Attributes) -> _Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def _heading(work: Work) -> tuple[str, str, _Attributes]:
    """A span's operation, its subject, and its first attributes."""
    about: _Attributes
    match work:
        case RunWork(name, prefix):
            about = {"gen_ai.agent.name": name or None, "plumb.path": prefix.rstrip("/") or None}
            return "invoke_workflow", name, about
        case TurnWork(agent, path, model):
            about = {
                "gen_ai.agent.name": agent,
                "gen_ai.request.model": model and _model_name(model),
                "gen_ai.output.type": _output_type(work.output),
                "plumb.path": path,
            }
            return "invoke_agent", agent, about
        case ToolWork(call=call, tool=tool):
            about = {  # an unknown tool's name is the model's text, so it is content
                "gen_ai.tool.name": tool and tool.name,
                "gen_ai.tool.call.id": call.id,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.description": (tool and tool.description) or None,
            }
            return "execute_tool", tool.name if tool else "", about
    assert isinstance(work, ModelWork)
    return "chat", _model_name(work.request.model), _of_request(work.request)


def _of_request(request: ModelCall) -> _Attributes:
    model = request.model
    attributes: _Attributes = {
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": _model_name(model),
        "gen_ai.request.max_tokens": with_room(model).max_tokens,
        "gen_ai.request.temperature": None if refuses_temperature(model) else model.temperature,
        "gen_ai.request.reasoning.level": model.effort,
        "gen_ai.output.type": _output_type(request.output),
    }
    with suppress(SettingsError):  # made-up replies come from no server
        url = urlsplit(address(model).url)
        if model.client is None:
            attributes["server.address"] = url.hostname
            attributes["server.port"] = url.port or (443 if url.scheme == "https" else 80)
    return attributes


def _of_reply(reply: Reply) -> _Attributes:
    return {
        "gen_ai.response.model": reply.model or None,
        "gen_ai.response.finish_reasons": [_FINISH.get(reply.stop, "error")],
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": reply.usage.cache_write_tokens,
    }


def _model_name(model: Model) -> str:
    return model.model or (DEFAULT_MODEL if model.provider == "anthropic" else model.provider)


def _output_type(type: Type) -> str:
    return "text" if type is STRING else "json"


def _content_asked(work: Work) -> _Attributes:
    match work:
        case TurnWork(input=input):
            return {"gen_ai.input.messages": _json([_message(_text(input))])}
        case ToolWork(call=call):
            return {"gen_ai.tool.name": call.name, "gen_ai.tool.call.arguments": _json(call.input)}
        case ModelWork(request=request):
            turns, prompt = [*reversed(list(request.history)), request.turn], request.model.prompt
            return {
                "gen_ai.input.messages": _json([_message(each) for turn in turns for each in turn]),
                "gen_ai.system_instructions": _json(_parts("text", prompt)) if prompt else None,
            }
    return {}


def _content_answered(work: Work) -> _Attributes:
    if isinstance(work, RunWork):
        return {}
    if isinstance(work, ToolWork):
        return {"gen_ai.tool.call.result": _json(work.result.content)}
    reply = work.result if isinstance(work, ModelWork) else Reply(_text(work.result))
    message = {**_message(reply), "finish_reason": _FINISH.get(reply.stop, "error")}
    return {"gen_ai.output.messages": _json([message])}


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
