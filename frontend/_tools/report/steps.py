"""The page's steps: a call's cost and place on the timeline, and values as they are shown."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import heappop, heappush
from typing import Any, TypeAlias

import attrs
import msgspec

from kernel._types import within_limits
from kernel._util import inert
from kernel.journal import Attempt, from_json, to_json

from ..._runtime import Spending

Step: TypeAlias = dict[str, Any]
Span: TypeAlias = tuple[float, float]  # a start and an end; spans come sorted by start
_ASKED = {
    "tool": "Tool",
    "prompt": "Question",
    "input": "Input",
    "message": "Worded as",
    "told": "Then told",
}
_JSON_TEXT = re.compile(r"\s*(?:```\w*\s*)?([{\[].*[}\]])\s*(?:```\s*)?", re.DOTALL)
_DEEPEST = 24  # what lies deeper is shown as JSON
_SHORTEST_PAUSE = 0.25  # seconds
_PAUSE_SHARE = 0.06  # of the busy time: the most that one pause is given
_PAUSES_SHARE = 0.3  # and all of them together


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
    if call.status == "done" and call.kind == "model" and call.result["fault"]:
        return "unusable"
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
    yield from ((label, call.request[key]) for key, label in _ASKED.items() if key in call.request)


def readable(value: Any, depth: int = 0) -> Any:
    """A string, a list, `{"fields": [[name, value], ...]}`, or for all else `{"json": text}`.

    Numbers go as text and fields as pairs, since JavaScript would round a long integer and reorder
    a record's fields. A string that is JSON text becomes `{"text": string, "holds": value}`.
    """
    if isinstance(value, str):
        with suppress(ValueError, OverflowError, RecursionError):
            if depth < _DEEPEST and (match := _JSON_TEXT.fullmatch(value)):
                held = within_limits(msgspec.json.decode(match[1]))
                return {"text": inert(value), "holds": readable(held, depth + 1)}
        return inert(value) if value else {"json": '""'}
    if not isinstance(value, list | tuple | dict | int | float | None):  # a file, as it prints
        return readable(from_json(to_json(value)), depth)
    if value and depth < _DEEPEST:
        if isinstance(value, dict):
            return {"fields": [(inert(k), readable(v, depth + 1)) for k, v in value.items()]}
        if isinstance(value, list | tuple):
            return [readable(item, depth + 1) for item in value]
    return {"json": inert(msgspec.json.format(to_json(value), indent=0))}


@attrs.define
class Stretch:
    """Time that is drawn to scale. Between two lies a pause, such as the wait for a resume."""

    start: float
    end: float
    x: float = 0  # where it starts on the axis, which is in seconds


def fold(spans: Sequence[Span]) -> tuple[list[Stretch], list[float]]:
    """Shorten each long time with no call under way. Also returns each span's place on the axis."""
    busy = sum(stretch.end - stretch.start for stretch in _join(spans, _SHORTEST_PAUSE)[0])
    stretches, homes = _join(spans, max(_SHORTEST_PAUSE, _PAUSE_SHARE * busy))
    pause = max(busy, 0.001) * min(_PAUSE_SHARE, _PAUSES_SHARE / max(len(stretches) - 1, 1))
    x = 0.0
    for stretch in stretches:
        stretch.x = x
        x += stretch.end - stretch.start + pause
    places = [home.x + (start - home.start) for (start, _), home in zip(spans, homes, strict=True)]
    return stretches, places


def _join(spans: Sequence[Span], within: float) -> tuple[list[Stretch], list[Stretch]]:
    stretches: list[Stretch] = []
    homes = []
    for start, end in spans:
        if not stretches or start - stretches[-1].end > within:
            stretches.append(Stretch(start, end))
        stretches[-1].end = max(stretches[-1].end, end)
        homes.append(stretches[-1])
    return stretches, homes


def stack(lanes: Sequence[str], spans: Sequence[Span]) -> list[int]:
    """For each span, the first row of its lane that is free."""
    taken: dict[str, list[tuple[float, int]]] = defaultdict(list)
    free: dict[str, list[int]] = defaultdict(list)
    rows = []
    for lane, (start, end) in zip(lanes, spans, strict=True):
        while taken[lane] and taken[lane][0][0] <= start:
            heappush(free[lane], heappop(taken[lane])[1])
        rows.append(heappop(free[lane]) if free[lane] else len(taken[lane]))
        heappush(taken[lane], (end, rows[-1]))
    return rows
