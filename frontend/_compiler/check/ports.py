"""The types of an agent's ports, where it declares none."""

from __future__ import annotations

from typing import get_args

from kernel._types.model import (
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
    options,
    union,
)
from kernel.errors import Reason

from ..diagnostics import Span
from .report import Report, listing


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

AGENT_INPUTS: dict[str, Type] = {
    "ctrl_in": CONTROL,
    "tool_in": _record({"id": STRING, "content": JSON}, is_error=BOOL),
    "oitl_in": _record({"id": STRING, "answer": STRING}),
}

AGENT_OUTPUTS: dict[str, Type] = {
    "ctrl_out": _record({"ok": BOOL, "note": STRING}, memory=List(MESSAGE)),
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


def refuse_unknown_controls(type: Type, span: Span, report: Report) -> None:
    """Every control is optional, so a misspelt one would fit, and be dropped in silence."""
    known = CONTROL.by_name()
    for option in options(type):
        for field in option.fields if isinstance(option, Record) else ():
            if field.name not in known:
                hint = report.suggest(field.name, known) or f"its fields are {listing(known)}"
                report.error("type-mismatch", f"`ctrl_in` has no field `{field.name}`", span, hint)


REASON = union(map(Text, get_args(Reason)))
