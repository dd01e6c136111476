"""An agent's ports other than `in` and `out`, with the types they have unless it declares any."""

from __future__ import annotations

from typing import get_args

from kernel._types import (
    BOOL,
    INT,
    JSON,
    NUMBER,
    STRING,
    Field,
    List,
    Record,
    Text,
    Type,
    union,
)
from kernel.errors import Reason


def _record(required: dict[str, Type], **optional: Type) -> Record:
    fields = required | optional
    return Record(tuple(Field(name, type, name in optional) for name, type in fields.items()))


MESSAGE = _record({"role": union([Text("user"), Text("assistant")]), "content": STRING})

CONTROL = _record(
    {},
    set_temp=NUMBER,
    set_model=STRING,
    set_effort=STRING,
    pause=BOOL,
    get_memory=BOOL,
    set_memory=List(MESSAGE),
)

CONTROL_IN, CONTROL_OUT = "ctrl_in", "ctrl_out"

AGENT_INPUTS: dict[str, Type] = {
    CONTROL_IN: CONTROL,
    "tool_in": _record({"id": STRING, "content": JSON}, is_error=BOOL),
    "oitl_in": _record({"id": STRING, "answer": STRING}),
}

AGENT_OUTPUTS: dict[str, Type] = {
    CONTROL_OUT: _record({"ok": BOOL, "note": STRING}, memory=List(MESSAGE)),
    "tool_out": _record({"id": STRING, "name": STRING, "input": JSON}),
    "oitl_out": _record({"id": STRING, "question": STRING}),
    "telemetry": _record(
        {
            "agent": STRING,
            "model": STRING,
            "input_tokens": INT,
            "output_tokens": INT,
            "cached_tokens": INT,
            "seconds": NUMBER,
            "last": BOOL,
        },
        thinking=STRING,
    ),
}


SIDE_PORTS = {*AGENT_INPUTS, *AGENT_OUTPUTS}

REASON = union(map(Text, get_args(Reason)))
