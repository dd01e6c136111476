"""One turn of a model agent: calls, tools and repairs, until there is an output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import attrs

from ..._providers import as_text, dumps, read_reply
from ..._types import Json, files_in, preview
from ...door import Attached, Message, Model, ModelCall, Reply, Tool, ToolCall, ToolResult
from ...errors import RunError
from ._settings import Settings

_LONGEST_QUOTE = 600  # characters of a reply, in a message


class Host(Protocol):
    """Makes a turn's model calls and tool calls for it. Its `str` names the agent."""

    async def call(self, request: ModelCall) -> Reply: ...

    async def use(self, calls: tuple[ToolCall, ...]) -> tuple[ToolResult, ...]: ...

    async def report(self, reply: Reply, *, last: bool) -> None:
        """Called with every reply but the one that the turn returns."""


@attrs.frozen
class Turn:
    output: Json
    reply: Reply
    messages: tuple[Message, ...]  # for the history: no failed attempt is among them


async def take_turn(
    settings: Settings,
    model: Model,
    history: Sequence[tuple[Message, ...]],
    value: Json,
    host: Host,
    tools: tuple[Tool, ...] = (),
) -> Turn:
    """Call the model until it gives an output. `history` is never changed, even on failure."""
    worded = _worded(settings, value, host)
    text, files = as_text(value) if worded is None else worded, files_in(value)
    sent: tuple[Message, ...] = (Attached(text, files) if files else text,)
    kept = sent
    retries = tool_calls = 0
    while True:
        request = ModelCall(model, value, sent, history, settings.output, tools, message=worded)
        reply = await host.call(request)
        stored = attrs.evolve(reply, detached=True) if retries else reply
        failure: RunError | None = None
        complaint = None
        if reply.stop == "refused":
            failure = RunError(f"{host}: the model refused: {reply.fault or reply.text}", "refused")
        elif reply.stop == "cut":
            why = reply.fault or f"it reached max_tokens ({model.max_tokens})"
            failure = RunError(f"{host}: the reply was cut off: {why}", "invalid")
        elif reply.tool_calls and not reply.fault:
            tool_calls += len(reply.tool_calls)
            if tool_calls > (most := settings.max_tool_calls):
                failure = RunError(f"{host}: reached max_tool_calls ({most}) on one input", "limit")
        else:
            try:
                return Turn(read_reply(reply, settings.output), reply, (*kept, stored))
            except ValueError as error:
                complaint = error
            retries += 1
            if retries > settings.max_retries:
                attempts = f"{retries} attempt{'s' * (retries > 1)}"
                message = f"{host}: gave up after {attempts}; the reply does not fit: {complaint}"
                failure = RunError(message + _quoted(reply.text), "invalid")
        await host.report(reply, last=failure is not None)
        if failure is not None:
            raise failure
        if complaint is None:
            results = await host.use(reply.tool_calls)
            sent, kept = (*sent, reply, results), (*kept, stored, results)
        else:
            again = f"That reply cannot be used: {complaint}. Answer again, in the required form."
            if reply.tool_calls:  # every call needs a result, even one that was never run
                sent += (
                    reply,
                    tuple(ToolResult(call.id, again, True) for call in reply.tool_calls),
                )
            else:
                sent += (reply, again)


def _worded(settings: Settings, value: Json, host: Host) -> str | None:
    try:
        return as_text(settings.message(value)) if settings.message else None
    except (ArithmeticError, IndexError) as error:
        raise RunError(f"{host}: its `message` failed on {preview(value)}: {error}") from error


def _quoted(text: str) -> str:
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[: _LONGEST_QUOTE // 2]} ... {text[-_LONGEST_QUOTE // 2 :]}"
    return f"; the last reply was {dumps(text)}" if text else ""
