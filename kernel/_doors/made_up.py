"""Made-up replies, for scripts and the provider "random"."""

from __future__ import annotations

from random import Random

from .._providers import as_text, dumps, prompt_size
from .._types import STRING, Json, Type, make_value
from ..door import ModelCall, Reply, Site, ToolCall, Usage

MADE_UP = ("script", "random")  # the providers that cost nothing


def text_of(value: Json, type: Type) -> str:
    """The text of a reply whose output is `value`."""
    return as_text(value) if type is STRING else dumps(value)


def made_up(
    request: ModelCall, text: str, calls: tuple[ToolCall, ...] = (), seconds: float = 0
) -> Reply:
    """Build a reply. It counts four bytes as a token, so that budgets and spans can be tried."""
    written = min(len(text.encode()) // 4 + 1, request.model.max_tokens)
    usage = Usage(prompt_size(request, bytes_per_token=4), output_tokens=written)
    model = request.model.model or request.model.provider
    return Reply(text, "tools" if calls else "end", calls, usage, model, seconds)


async def random_reply(site: Site, request: ModelCall, seed: int | None) -> Reply:
    # Each call has its own generator, so that its reply does not depend on the schedule.
    rng = Random(None if seed is None else f"{seed} {site.path} {site.index}")
    return made_up(request, text_of(make_value(request.output, rng), request.output))
