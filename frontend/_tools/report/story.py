"""The page's data: a step for each call, input, output and ending, with its parents.

Values go as text, since JavaScript would round a long integer and reorder a record's fields.
"""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec

from kernel._providers import Prices
from kernel._util import inert
from kernel.agents import Log
from kernel.door import Site
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, Suspended
from kernel.journal._facade import Call, calls, to_json

from ..._runtime import Recording, Spending, early_stop, spending_by_call
from .timeline import fold, stack

Step: TypeAlias = dict[str, Any]

_ENDINGS = {
    OperatorNeeded: "waiting",
    BudgetSpent: "at a limit",
    Suspended: "unfinished",
    RunError: "failed",
    InputError: "bad input",
}


async def page_data(recording: Recording, prices: Prices) -> dict[str, Any]:
    """Build the data. Calls are the first steps, by start time. `parents` are indexes of steps."""
    made = sorted(calls(recording.store), key=lambda call: call.started)
    spans = [(call.started, call.started + max(call.seconds or 0, 0)) for call in made]
    stretches, starts = fold(spans)
    # A call that never ended keeps its row until after the next pause.
    resumes = [*(stretch.start for stretch in stretches), math.inf]
    held = [
        (start, resumes[bisect(resumes, start)] if call.seconds is None else end)
        for call, (start, end) in zip(made, spans, strict=True)
    ]
    rows = stack([call.name for call in made], held)
    spent, each = spending_by_call(recording.store, prices), recording.header.each
    steps = [
        _call(call, spent.get(call.id), each) | {"x": round(x, 6), "row": row}
        for call, x, row in zip(made, starts, rows, strict=True)
    ]
    places = {call.id: place for place, call in enumerate(made)}
    for run in range(recording.store.runs):
        replayed = await recording.replay(run, log := Log[Any]())
        callers = _add_posts(steps, places, log, run)
        if error := replayed.error:
            subject = f"input {run + 1}" if each else "run"
            parents = [callers[id(site)] for site in error._calls if id(site) in callers]
            parents += [places[question] for question, *_ in replayed.recorder.questions]
            steps.append(_ending(subject, error) | {"parents": parents})
    stop = early_stop(recording.store)
    if stop is not None and (each or isinstance(stop, InputError)):  # else the replay has given it
        steps.append(_ending("batch" if each else "run", stop) | {"parents": []})
    for number, step in enumerate((step for step in steps if step["kind"] == "output"), 1):
        step["path"] = f"output {number}"
    return {"steps": steps, "stretches": stretches, "scripted": recording.header.scripted}


def _add_posts(
    steps: list[Step], places: dict[int, int], log: Log[Any], run: int
) -> dict[int, int]:
    """Add the log's posts. Return the index of each call's step, by the `id` of its site."""
    found: list[int] = []
    inputs: dict[int, int] = {}
    for post in log:
        parents = [found[parent] for parent in post.thread]
        place = len(steps)
        match post.body:
            case Site(_receipt=(call, _)):
                place = places[call]
            case None, value:
                steps.append({"kind": "output", "text": {"Value": _text(value)}})
            case int(number), value:
                # A transaction that is tried again posts its input again.
                if inputs.setdefault(number, place) == place:
                    path = f"input {run + number + 1}"
                    steps.append({"kind": "input", "path": path, "text": {"Value": _text(value)}})
                place = inputs[number]
            case _:  # a barrier, a join, or a call with no result: it only passes its parents on
                steps.append({"kind": "join"})
        steps[place]["parents"] = parents
        found.append(place)
    return {id(post.body): place for post, place in zip(log, found, strict=True)}


def _ending(subject: str, error: Exception) -> Step:
    status = next(word for type, word in _ENDINGS.items() if isinstance(error, type))
    text = {"Message": _text(str(error))}
    return {"kind": "ending", "path": subject, "status": status, "text": text}


def _call(call: Call, spent: Spending | None, each: bool) -> Step:
    step = {
        "kind": call.kind,
        "name": inert(call.name),
        "path": inert(call.path),
        "node": re.sub(r"\[\d+\]", "", call.path.partition("/")[2] if each else call.path),
        "status": _status(call),
        "started": call.started,
        "seconds": None if call.seconds is None else round(max(call.seconds, 0), 6),
        "text": {label: _text(value) for label, value in _parts(call)},
        "parents": [],
    }
    # A budget may suspend a call before its first request. Any other may be billed.
    if call.model is not None and (spent or call.status != "suspended"):
        step |= {"model": inert(call.model), "history": call.request["history"], "cost": None}
        if spent is not None:
            step |= _spending(spent, has_reply=call.status == "done")
    return step


def _spending(spent: Spending, *, has_reply: bool) -> Step:
    reported, assumed = spent.reported, spent.assumed
    if assumed.requests:
        return {"most": (reported + assumed).as_json()} if assumed.usage.input_tokens else {}
    if has_reply or reported.usage.input_tokens:
        return {"usage": reported.usage, "cost": reported.cost}
    return {}


def _status(call: Call) -> str:
    if call.status == "suspended":
        return "waiting" if call.kind == "question" else "held back"
    return "interrupted" if call.status == "started" else call.status


def _parts(call: Call) -> Iterator[tuple[str, Any]]:
    """The call's labelled texts. The last one sums it up."""
    labels = {"tool": "Tool", "prompt": "Question", "input": "Input", "told": "Then told"}
    yield from ((label, call.request[key]) for key, label in labels.items() if key in call.request)
    if call.status != "done":
        if call.result:
            yield "Message", call.result["message"]
        return
    if call.kind == "model":
        beside = call.result["text"] if call.result["tool_calls"] else ""
        notes = {"Thinking": call.result["thinking"], "Fault": call.result["fault"], "Text": beside}
        yield from ((label, note) for label, note in notes.items() if note)
    yield "Output", call.said


def _text(value: Any) -> str:
    return inert(value if isinstance(value, str) else msgspec.json.format(to_json(value), indent=2))
