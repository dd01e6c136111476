"""`tool_choice`. It holds until a turn has called a tool, or else the model could never answer."""

from __future__ import annotations

import attrs

from .._types import Json, preview
from ..door import ModelCall, Reply
from ..errors import RunError
from .dialect import Attempt

_ANY = "required", "any"
_FREE = None, "auto", "none", "allowed_tools"


def _has_called(request: ModelCall) -> bool:
    return any(isinstance(m, Reply) and m.tool_calls and not m.fault for m in request.turn)


def forced(request: ModelCall) -> list[str]:
    """The tools of which the reply must call one, if it must."""
    choice, names = request.model.tool_choice, [tool.name for tool in request.tools]
    if choice in (None, "auto") or _has_called(request):
        return []
    if not (chosen := [name for name in names if choice in (name, *_ANY)]):
        known = ", ".join(names) or "none"
        raise RunError(f"tool_choice is {preview(choice)}, but the agent's tools are {known}")
    return chosen


def with_choice(attempt: Attempt, dropped: frozenset[str]) -> Attempt:
    """Write the setting in the attempt's protocol, or take out an `extra` that has had its turn."""
    request, body = attempt.decoder.request, dict(attempt.body)
    given = body.get("tool_choice")
    kind = given.get("type") if isinstance(given, dict) else given
    if kind not in _FREE and (_has_called(request) or "tools" not in body):
        del body["tool_choice"]
    if not (names := forced(request)) or "tool_choice" in dropped:
        return attrs.evolve(attempt, body=body)
    tools = attempt.decoder.toolbox.tools
    name = next(wire.name for wire in tools.values() if wire.tool.name in names)
    is_any = request.model.tool_choice in _ANY
    choice: Json
    if attempt.path.endswith("/messages"):
        choice = {"type": "any"} if is_any else {"type": "tool", "name": name}
    elif is_any:
        choice = "required"
    elif attempt.path.endswith("/responses"):
        choice = {"type": "function", "name": name}
    else:
        choice = {"type": "function", "function": {"name": name}}
    optional = attempt.optional | {"tool_choice"}
    return attrs.evolve(attempt, body=body | {"tool_choice": choice}, optional=optional)


def held_to_choice(request: ModelCall, reply: Reply) -> Reply:
    """Some models refuse the field, and some servers ignore it. Then the reply is sent back."""
    names = forced(request)
    if not names or reply.fault or reply.stop not in ("end", "tools"):
        return reply
    if any(call.name in names for call in reply.tool_calls):
        return reply
    return attrs.evolve(reply, fault=f"you must first call the tool {' or '.join(names)}")
