"""The page's step for a call: its place on the timeline, its texts, and what it cost."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from kernel._util import inert
from kernel.journal import Attempt

from ..._runtime import Spending
from .texts import readable
from .timeline import Stretch, fold, stack

Step: TypeAlias = dict[str, Any]


def call_steps(
    made: Sequence[Attempt], spent: Mapping[int, Spending], *, each: bool
) -> tuple[list[Step], list[Stretch]]:
    """`made` is sorted by start time, and `spent` is by id."""
    spans = [(call.started, call.started + max(call.seconds or 0, 0)) for call in made]
    stretches, starts = fold(spans)
    # A call that never ended keeps its row until after the next pause.
    resumes = [*(stretch.start for stretch in stretches), math.inf]
    held = [
        (start, resumes[bisect(resumes, start)] if call.seconds is None else end)
        for call, (start, end) in zip(made, spans, strict=True)
    ]
    rows = stack([call.name for call in made], held)
    steps = [
        _call(call, spent.get(call.id), each) | {"x": round(x, 6), "row": row}
        for call, x, row in zip(made, starts, rows, strict=True)
    ]
    return steps, stretches


def _call(call: Attempt, spent: Spending | None, each: bool) -> Step:
    step = {
        "kind": call.kind,
        "name": inert(call.name),
        "path": inert(call.path),
        "node": re.sub(r"\[\d+\]", "", call.path.partition("/")[2] if each else call.path),
        "status": _status(call),
        "started": call.started,
        "seconds": None if call.seconds is None else round(max(call.seconds, 0), 6),
        "text": {label: readable(value) for label, value in _parts(call)},
        "parents": [],
    }
    if call.model is not None:
        step |= {"model": inert(call.model), "history": call.request["history"]}
        # Only a call that may be billed has a `cost`. One with no charge never left the machine.
        if spent is not None:
            step |= {"cost": None} | _spending(spent, has_reply=call.status == "done")
        elif call.status == "done":
            step["cached"] = True
    return step


def _spending(spent: Spending, *, has_reply: bool) -> Step:
    reported, assumed = spent.reported, spent.assumed
    if assumed.requests:
        return {"most": (reported + assumed).as_json()} if assumed.usage.input_tokens else {}
    if has_reply or reported.usage.input_tokens:
        return {"usage": reported.usage, "cost": reported.cost}
    return {}


def _status(call: Attempt) -> str:
    if call.status == "suspended":
        return "waiting" if call.kind == "question" else "held back"
    return "interrupted" if call.status == "started" else call.status


def _parts(call: Attempt) -> Iterator[tuple[str, Any]]:
    """The call's labelled texts. What came of it is first, as an input may be pages long."""
    if call.status == "done":
        yield "Reply" if call.kind == "model" else "Output", call.said
    elif call.result and _status(call) != "waiting":
        yield "Message", call.result["message"]
    if call.status == "done" and call.kind == "model":
        beside = call.result["text"] if call.result["tool_calls"] else ""
        notes = {"Fault": call.result["fault"], "Text": beside, "Thinking": call.result["thinking"]}
        yield from ((label, note) for label, note in notes.items() if note)
    labels = {"tool": "Tool", "prompt": "Question", "input": "Input", "told": "Then told"}
    yield from ((label, call.request[key]) for key, label in labels.items() if key in call.request)
