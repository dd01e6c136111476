"""OpenTelemetry spans, by its GenAI conventions, for a process that has set up a tracer provider.

A span's parent is the one that is current in its task, and a task inherits that from the task
that starts it. So spans inside a private instance nest without further help.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

import trio

from .._providers import as_text
from .._types import Json, Type
from .._util import leaves
from ..door import Door, InFront, Model, ModelCall, Reply, Site, Tool, ToolCall
from ..errors import RunError
from ..stm import _simulated
from . import genai
from .model_door import ModelDoor

if TYPE_CHECKING:
    from opentelemetry import trace

T = TypeVar("T")

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def with_spans(door: Door, content: bool | None) -> Door:
    """Wrap `door` in `Spans` if a tracer provider is set up. Never loads OpenTelemetry first."""
    if "opentelemetry.trace" not in sys.modules or _simulated():
        return door
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return door
    if content is None:
        asked = os.environ.get(_CAPTURE, "").strip().lower()
        content = asked in ("true", "span_only", "span_and_event")
    return Spans(door, provider.get_tracer("plumb"), content)


def spans_of(door: Door) -> Spans | None:
    while isinstance(door, InFront):
        if type(door) is Spans:
            return door
        door = door.inner
    return None


def workflow_span(door: Door, name: str, prefix: str = "") -> Span:
    if (spans := spans_of(door)) is None:
        return _NO_SPAN
    return spans.start("invoke_workflow", name, genai.of_workflow(name, prefix))


def agent_span(door: Door, name: str, path: str, model: Model | None, output: Type) -> Span:
    if (spans := spans_of(door)) is None:
        return _NO_SPAN
    return spans.start("invoke_agent", name, genai.of_agent(name, path, model, output))


def tool_span(door: Door, call: ToolCall, tool: Tool | None) -> Span:
    """Start a tool call's span. An unknown tool's name is the model's text, so it is content."""
    if (spans := spans_of(door)) is None:
        return _NO_SPAN
    span = spans.start("execute_tool", tool.name if tool else "", genai.of_tool(call, tool))
    span.show(genai.of_arguments, call)
    return span


class Span:
    """A span, or a no-op. It ends with its `with` block, and is a parent only within `current`."""

    def __init__(self, span: trace.Span | None, content: bool) -> None:
        self._span = span
        self._content = content

    def __enter__(self) -> Span:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error)

    def current(self) -> AbstractContextManager[object]:
        if self._span is None:
            return nullcontext()
        from opentelemetry.trace import use_span

        return use_span(self._span, record_exception=False, set_status_on_exception=False)

    async def around(self, job: Callable[[], Awaitable[T]]) -> T:
        """Run `job` within the span, which ends here only if the job raises."""
        try:
            with self.current():
                return await job()
        except BaseException as error:
            self.end(error)
            raise

    def set(self, attributes: genai.Attributes) -> None:
        if self._span is not None:
            self._span.set_attributes({k: v for k, v in attributes.items() if v is not None})

    def show(self, describe: Callable[[T], genai.Attributes], content: T) -> None:
        """Set the attributes `describe(content)`, if the run records content."""
        if self._content and self._span is not None and self._span.is_recording():
            self.set(describe(content))

    def fail(self, type: str, message: str) -> None:
        if self._span is not None:
            from opentelemetry.trace import StatusCode

            self.set({"error.type": type})
            # A message may quote a value, so it is content.
            self._span.set_status(StatusCode.ERROR, message if self._content else None)

    def end(self, error: BaseException | None = None) -> None:
        """End the span, with `error` as its outcome. Later calls do nothing."""
        if self._span is None:
            return
        error = next(leaves(error), None)
        if isinstance(error, trio.Cancelled):
            self.set({"plumb.cancelled": True})  # a race's loser has not failed
        elif isinstance(error, Exception):
            self.fail(error.reason if type(error) is RunError else type(error).__name__, str(error))
        self._span.end()
        self._span = None

    def end_tool(self, result: Json, is_error: bool) -> None:
        if self._span is None:
            return
        if is_error:
            self.fail("tool_error", as_text(result))
        else:
            self.show(genai.of_result, result)
        self.end()


_NO_SPAN = Span(None, False)


class Spans(ModelDoor):
    """Gives each model call a span. Calls that the budget or journal stop never reach it."""

    def __init__(self, inner: Door, tracer: trace.Tracer, content: bool) -> None:
        super().__init__(inner)
        self._tracer = tracer
        self._content = content

    def start(self, operation: str, subject: str, attributes: genai.Attributes) -> Span:
        from opentelemetry.trace import SpanKind

        given = {key: value for key, value in attributes.items() if value is not None}
        span = self._tracer.start_span(
            f"{operation} {subject}".rstrip(),
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes={"gen_ai.operation.name": operation, **given},
        )
        return Span(span, self._content)

    async def _call_model(self, site: Site, request: ModelCall) -> Reply:
        attributes = genai.of_request(request)
        span = self.start("chat", attributes["gen_ai.request.model"], attributes)
        with span, span.current():
            span.show(genai.of_conversation, request)
            reply: Reply = await self.inner.call(site, request)
            span.set(genai.of_reply(reply))
            span.show(genai.of_answer, reply)
            return reply
