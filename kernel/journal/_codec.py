"""Requests and results, as a journal stores them."""

from __future__ import annotations

from typing import Any

from .._types import Json
from ..door import (
    FunctionCall,
    ListTools,
    ModelCall,
    Question,
    Reply,
    Request,
    ServerCall,
    Tool,
    ToolResult,
)
from ._store import Store, from_json


def describe(request: Request) -> tuple[str, Json]:
    """Return a request's kind and details. A history is never stored: a replay rebuilds it."""
    match request:
        case ModelCall(input=input, turn=turn, history=history):
            since = {"step": len(turn) // 2, "told": turn[-1]} if len(turn) > 1 else {}
            if request.message is not None:
                since["message"] = request.message
            return "model", {"input": input, "history": len(history), **since}
        case FunctionCall(argument=argument):
            return "function", {"input": argument}
        case Question(prompt=prompt, about=about):
            return "question", {"prompt": prompt, **({"input": about[0]} if about else {})}
        case ListTools():
            return "tools", {}
        case ServerCall(call=call):
            return "tool", {"tool": call.name, "input": call.input}


def read_result(store: Store, kind: str, text: str) -> Any:
    if kind == "tools":
        return tuple(Tool(**tool) for tool in from_json(text))
    return store.load(text, {"model": Reply, "tool": ToolResult}.get(kind, Any))
