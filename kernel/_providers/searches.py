"""A provider's web tools, which run within one request, and how a budget limits them."""

from __future__ import annotations

import attrs

from .._types import Json
from ..door import Model
from ..errors import BudgetSpent
from .address import habits_of


def web_tools(model: Model) -> list[dict[str, Json]]:
    tools = [tool for tool in model.extra.get("tools") or () if isinstance(tool, dict)]
    return [tool for tool in tools if "web_" in str(tool.get("type"))]


def with_uses(model: Model, most: int) -> tuple[Model, int]:
    """The model with each web tool held to `most` uses in a request, and their total."""

    def lower(stated: Json) -> int:
        return min(stated, most) if type(stated) is int and stated >= 0 else most

    def limited(tool: dict[str, Json]) -> Json:
        page = {"max_content_tokens": habits_of(model).search_tokens}
        defaults = page if "fetch" in tool["type"] else {}
        return {**defaults, **tool, "max_uses": lower(tool.get("max_uses"))}

    extra, web = {**model.extra}, web_tools(model)
    if model.provider == "anthropic":
        extra["tools"] = [limited(tool) if tool in web else tool for tool in extra["tools"]]
        total = sum(lower(tool.get("max_uses")) for tool in web)
    elif (model.api or habits_of(model).api) == "responses":
        total = extra["max_tool_calls"] = lower(extra.get("max_tool_calls"))
    else:
        why = "chat completions cannot limit a provider's web search"
        raise BudgetSpent(f'the budget cannot be kept, as {why}\nhint: set api: "responses"')
    return attrs.evolve(model, extra=extra), total


def prompt_with_uses(model: Model, size: int, uses: int) -> int:
    """The server reads the prompt again after each use, with all that has been found by then."""
    found = habits_of(model).search_tokens * uses * (uses + 1) // 2 if uses else 0
    return size * (uses + 1) + found
