"""What both protocols share: building the prompt and messages, and decoding a reply."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from .._types import STRING, Json
from ..door import Message, Model, ModelCall, Reply, ToolResult
from .encoding import dumps, encoding

BROKEN_ARGUMENTS = "the arguments of a tool call were not a JSON object, so no tool was run"
ENDED_EARLY = "the stream ended before the reply did"


def messages(request: ModelCall) -> Iterator[Message]:
    for turn in reversed(request.history):
        yield from turn
    yield from request.turn


def output_schema(request: ModelCall) -> Json:
    return None if request.output == STRING else encoding(request.output).schema


def system_prompt(request: ModelCall) -> str:
    """Build the system prompt. Thinking and the cache need it constant within a conversation."""
    parts = [request.model.prompt]
    if schema := output_schema(request):
        parts.append(
            f"Give your final answer as JSON alone, fitting this JSON Schema:\n{dumps(schema)}"
        )
    return "\n\n".join(part for part in parts if part.strip())


def not_blank(text: str) -> str:
    return text if text.strip() else "(empty)"


def result_text(result: ToolResult) -> str:
    content = result.content
    return content if isinstance(content, str) and content.strip() else dumps(content)


def effort(model: Model) -> str | None:
    """The effort for a model that takes no thinking budget: as set, or nearest to the budget."""
    budget = model.thinking_budget
    if model.effort or budget is None:
        return model.effort
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def cut_off(model: Model) -> str:
    return f"it reached max_tokens ({model.max_tokens}), which thinking counts towards; raise it"


def decoded(request: ModelCall, reply: Reply) -> Reply:
    if reply.stop != "end" or reply.fault:
        return reply
    if not reply.text.strip():
        return attrs.evolve(reply, fault="the reply was empty")
    if request.output == STRING:
        return reply
    return attrs.evolve(reply, text=encoding(request.output).read(reply.text))
