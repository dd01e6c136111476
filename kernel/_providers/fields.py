"""The fields of a server's events. Each is checked as it is read."""

from __future__ import annotations

import json
from contextlib import suppress

import attrs

from .._types import Json, preview
from ..door import Model, Usage
from .prices import is_hourly

_MOST_TOKENS = 10**12


class Garbled(ValueError):
    """A field of an event has a type that the protocol does not allow."""


def text(value: Json) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise Garbled(f"expected a string, got {preview(value)}")


def record(value: Json) -> dict[str, Json]:
    if type(value) is dict:
        return value
    if value is None:
        return {}
    raise Garbled(f"expected an object, got {preview(value)}")


def records(value: Json) -> list[dict[str, Json]]:
    if type(value) is list:
        return [*map(record, value)]
    if value is None:
        return []
    raise Garbled(f"expected a list, got {preview(value)}")


def tokens(counts: Json, *path: str) -> int:
    """The count at `path`, or 0 if that is no count. The budget then assumes the worst."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    with suppress(TypeError, ValueError, OverflowError):
        if counts and counts is not True and 0 <= (count := float(counts)) < _MOST_TOKENS:
            return round(count)
    return 0


def openai_usage(counts: Json, prompt: str, output: str, model: Model) -> Usage:
    """Read the usage of chat completions or of responses, given their names for the two counts."""
    input = tokens(counts, prompt)
    cached = tokens(counts, f"{prompt}_details", "cached_tokens")
    cached = cached or tokens(counts, "prompt_cache_hit_tokens")
    written = tokens(counts, f"{prompt}_details", "cache_write_tokens")
    written = written or tokens(counts, "cache_creation_input_tokens")
    if cached + written > input:  # so this server leaves them out of the prompt's count
        input += cached + written
    # Some servers count thinking only in the total.
    beyond_prompt = tokens(counts, "total_tokens") - input if input else 0
    usage = Usage(input, cached, written, max(tokens(counts, output), beyond_prompt))
    return with_fees(usage, counts, model)


def with_fees(usage: Usage, counts: Json, model: Model) -> Usage:
    """Add what is billed beyond the usual prices: searches, and cache entries for an hour."""
    written = usage.cache_write_tokens
    hourly = tokens(counts, "cache_creation", "ephemeral_1h_input_tokens")
    if not hourly and is_hourly(model):  # a gateway gives only the sum
        hourly = max(0, written - tokens(counts, "cache_creation", "ephemeral_5m_input_tokens"))
    searches = tokens(counts, "server_tool_use", "web_search_requests")
    if not (hourly or searches):
        return usage
    return attrs.evolve(usage, hour_write_tokens=min(hourly, written), searches=searches)


@attrs.define(eq=False, repr=False)
class RawCall:
    """A tool call, as it is on the wire."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    attached: dict[str, Json] = attrs.Factory(dict)

    @classmethod
    def of(cls, fields: dict[str, Json], id: str, arguments: str) -> RawCall:
        """Read one, given its protocol's names for two fields. Some servers parse the arguments."""
        given = fields.get(arguments)
        written = json.dumps(given) if isinstance(given, dict | list) else text(given)
        return cls(text(fields.get(id)), text(fields.get("name")), written)
