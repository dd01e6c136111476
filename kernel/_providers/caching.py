"""Marks a request for a server that caches a prompt only up to a mark.

A write costs more than plain input, so a mark goes only where a later request can read it.
"""

from __future__ import annotations

from .._types import Json
from ..door import Model, ModelCall
from .text import dumps


def is_hourly(model: Model) -> bool:
    """Whether the user has asked for the dearer entries that last an hour."""
    mark = model.extra.get("cache_control")
    return isinstance(mark, dict) and mark.get("ttl") == "1h"


def marked(body: dict[str, Json], request: ModelCall, dropped: frozenset[str]) -> dict[str, Json]:
    """Add the marks. All are alike, as a long-lived one may not follow a short-lived one."""
    extra, body = request.model.extra, dict(body)
    given = extra.get("cache_control", {})
    is_by_hand = '"cache_control"' in dumps([extra.get("tools"), extra.get("system")])
    if "cache_control" in dropped or is_by_hand or not isinstance(given, dict):
        return body
    mark = {"cache_control": {"type": "ephemeral", **given}}

    def at_end(blocks: Json) -> Json:
        *earlier, last = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        return [*earlier, last | mark]

    # These serve the conversations that share only their prompt, or only their tools.
    messages = body.get("messages", [])
    if "system" in body:
        body["system"] = at_end(body["system"])
    elif messages and messages[0]["role"] == "system":
        body["messages"] = [
            messages[0] | {"content": at_end(messages[0]["content"])},
            *messages[1:],
        ]
    if body.get("tools") and request.model.provider == "anthropic":
        body["tools"] = at_end(body["tools"])
    if request.is_last() and not (given or body.get("tools") or extra.get("tools")):
        return body
    if "moving mark" not in dropped:
        return body | mark
    if messages and (last := messages[-1])["role"] != "assistant":
        body["messages"] = [*body["messages"][:-1], last | {"content": at_end(last["content"])}]
    return body
