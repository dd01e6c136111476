"""What all protocols share in a request: the prompt, the messages and the settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain

import attrs

from .._types import STRING, Json
from ..door import Message, Model, ModelCall, Reply
from .encoding import encoding
from .text import dumps

BROKEN_ARGUMENTS = "the arguments of a tool call were not a JSON object, so no tool was run"


def messages(request: ModelCall) -> Iterator[Message]:
    for turn in reversed(request.history):
        yield from turn
    yield from request.turn


def with_open_turn_whole(request: ModelCall) -> Iterator[Message]:
    """The messages, for servers that need the reasoning behind the calls of the turn under way."""
    turn = [attrs.evolve(m, detached=False) if isinstance(m, Reply) else m for m in request.turn]
    return chain(*reversed(request.history), turn)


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


def effort(model: Model) -> str | None:
    """The effort for a model that takes no thinking budget: as set, or nearest to the budget."""
    budget = model.thinking_budget
    if model.effort or budget is None:
        return model.effort
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def merged(body: Mapping[str, Json], extra: Mapping[str, Json]) -> dict[str, Json]:
    """Lay `extra` over `body`, object by object. A null removes its field."""
    whole = dict(body)
    for name, value in extra.items():
        if value is None:
            whole.pop(name, None)
        elif isinstance(value, dict) and isinstance(whole.get(name), dict):
            whole[name] = merged(whole[name], value)
        else:
            whole[name] = value
    return whole
