"""Looks up what is known of servers and models. The knowledge itself is in `habits.toml`."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

import attrs

from .._types import Type


@attrs.frozen(kw_only=True)
class Habits:
    """What one model at one endpoint does: as the table has it, and as its refusals amend that."""

    is_vendor: bool = False  # the provider's own service, so it may have the provider's key
    api: Literal["chat", "responses"] = "chat"
    length_field: str = "max_tokens"
    mixes_schema_and_tools: bool = False  # it still calls tools while it enforces a schema
    thinking: Literal["budget", "adaptive", "always"] = "budget"
    needs_cache_marks: bool = False  # it caches a prompt only up to a mark
    thinking_room: dict[str, int] = attrs.Factory(dict)  # by effort, beside the default max_tokens
    search_price: float = 0  # dollars for a thousand
    search_tokens: int = 0  # reserved for what one search finds
    context: int = 0  # in tokens, if it is known
    price: dict[str, float] | None = None  # where genai-prices has none
    # Only a refusal sets the rest.
    format: Literal["json_schema", "json_object", "none"] = "json_schema"
    unenforced: frozenset[Type] = frozenset()  # types whose schemas it has refused
    dropped: frozenset[str] = frozenset()  # optional fields that it has refused
    streams: bool | None = None  # if it takes only the one way
    longest_reply: int | None = None
    stated_context: int | None = None  # tokens of prompt and reply together
    # These two are never remembered: one prompt's refusal must not cut what another run sends.
    room: int | None = None  # for the reply to this prompt
    is_blind: bool = False  # so a tool's images are left out. The user's own never are


@lru_cache(256)
def habits(provider: str, url: str, model: str) -> Habits:
    known: dict[str, Any] = {}
    subject = {"provider": provider, "url": url + "/", "model": model}
    for row in _rows():
        if all(re.search(row.get(key, ""), value, re.I) for key, value in subject.items()):
            known |= {key: row[key] for key in row.keys() - {*subject, "source", "says"}}
    return Habits(**known)


@cache
def saying(meaning: str) -> re.Pattern[str]:
    """The words in which any server says `meaning`, since a gateway passes on those of another."""
    ways = [way for row in _rows() if (way := row.get("says", {}).get(meaning))]
    assert ways, meaning
    return re.compile("|".join(ways), re.I)


def number_in(words: str, meaning: str) -> int | None:
    match = saying(meaning).search(words)
    return int(next(filter(None, match.groups()))) if match else None


@cache
def _rows() -> list[dict[str, Any]]:
    import tomllib

    return [*tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).values()]
