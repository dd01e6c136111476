"""A journal as one page, which makes no network request.

Its data has a step for each call, input, output and ending.

Steps name each other by index. `parents` are the steps whose values flowed into one, and `input`
is the input that it was for: as in the engine, the latest that it descends from.
"""

from __future__ import annotations

import base64
import hashlib
import math
import os
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from heapq import heappop, heappush
from html import escape
from importlib.resources import files
from string import Template
from typing import Any, TypeAlias

import attrs
import msgspec

from kernel._providers import Prices
from kernel._types import within_limits
from kernel._util import inert
from kernel.agents import Log
from kernel.door import CallRecord, Site
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, Stuck, Suspended
from kernel.journal import Attempt, from_json, to_json
from kernel.net import ExpressionFailed

from ..._compiler import all_graphs, ir
from ..._runtime import Recording, Replayed, Spending, early_stop, places_of, spending_by_call
from ..picture import draw

__all__ = ["page"]

Step: TypeAlias = dict[str, Any]
Span: TypeAlias = tuple[float, float]  # a start and an end; spans come sorted by start
_SCRIPTS = "format", "values", "list", "inputs", "agents", "timeline", "graph", "detail", "page"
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
_ENDINGS = {
    OperatorNeeded: "waiting",
    BudgetSpent: "at a limit",
    Suspended: "unfinished",
    RunError: "failed",
    InputError: "bad input",
}


async def page(recording: Recording, prices: Prices) -> str:
    style, script = _read("page.css"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    return Template(_read("page.html")).substitute(
        title=escape(inert(os.path.basename(recording.header.name))),
        graph=draw(recording.program.graph, "svg"),
        # Within a script element, only a `<` can begin anything but text.
        story=to_json(await _page_data(recording, prices)).replace("<", "\\u003c"),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
    )


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


async def _page_data(recording: Recording, prices: Prices) -> dict[str, Any]:
    """Build the data. Calls are the first steps, by start time."""
    store, each = recording.store, recording.header.each
    made = sorted(store.calls(), key=lambda call: call.started)
    steps, stretches = _call_steps(made, spending_by_call(store, prices), each=each)
    places = {call.id: place for place, call in enumerate(made)}
    is_alone = each or store.is_session  # each input has a run to itself
    firsts, where = {}, places_of(store)
    for number in range(store.runs):
        line, values = store.printed_inputs(number)
        if each and not values:  # the gap that a bad input has left
            continue
        run = _Run(steps, places, is_alone)
        run.add_inputs(number, str(where(line)) if each or line > number + 1 else "", values)
        replayed = await recording.replay(number, log := Log[Any]())
        run.add_posts(log, replayed)
        run.add_outcomes(replayed)
        its = recording.of_turn(number) if store.is_session else recording
        run.name_filters(its.program.graph)
        firsts[number] = run.only_input
    for call in made:  # a replay does not meet the attempts that a resume has replaced
        steps[places[call.id]].setdefault("input", firsts.get(call.run))
    stop = early_stop(store)
    if stop is not None and (each or isinstance(stop, InputError)):  # else the replay has given it
        steps.append(_ending("batch" if each else "run", stop))
    return {"steps": steps, "stretches": stretches, "scripted": recording.header.scripted}


@attrs.define
class _Run:
    """Adds the steps of one run to those of the journal."""

    _steps: list[Step]
    _calls: dict[int, int]  # the index of each call's step, by its id
    _is_alone: bool
    _inputs: list[int] = attrs.Factory(list)
    _posts: list[int] = attrs.Factory(list)
    _sites: dict[int, int] = attrs.Factory(dict)  # by the `id` of a call's site
    _answered: set[int | None] = attrs.Factory(set)  # the inputs that have an output
    _stops: list[tuple[int, object]] = attrs.Factory(list)  # a step, and the test that it failed

    @property
    def only_input(self) -> int | None:
        return self._inputs[0] if len(self._inputs) == 1 else None

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _link(self, place: int, parents: list[int]) -> int | None:
        """Give a step its parents, and return its input."""
        inputs = (self._steps[parent]["input"] for parent in parents)
        latest = max((input for input in inputs if input is not None), default=None)
        input = self.only_input if self._is_alone else latest
        self._steps[place] |= {"parents": parents, "input": input}
        return input

    def add_inputs(self, run: int, place: str, values: list[Any]) -> None:
        for number, value in enumerate(values, run + 1):
            step: Step = {"kind": "input", "path": f"input {number}", "parents": []}
            step |= {"input": len(self._steps), "text": {"Input": _readable(value)}}
            self._inputs.append(self._add(step | {"place": inert(place)}))

    def add_posts(self, log: Log[Any], replayed: Replayed) -> None:
        questions = {id(site): call for call, site, _ in replayed.recorder.questions}
        for post in log:
            parents = [self._posts[parent] for parent in post.thread]
            match post.body:
                case int(number), _:  # a transaction that is tried again posts its input again
                    self._posts.append(self._inputs[number])
                    continue
                case Site(record=CallRecord(receipt=(call, _))), why:  # a reply that was not used
                    step = self._steps[place := self._calls[call]]
                    said = {label: it for label, it in step["text"].items() if label != "Fault"}
                    step |= {"status": post.sender, "text": {"Fault": _readable(why), **said}}
                    self._posts.append(place)
                    continue
                case test if callable(test):
                    place = self._add({"kind": "join"})
                    self._stops.append((place, test))
                case Site(record=CallRecord(receipt=(call, _))):
                    place = self._calls[call]
                case Site() if id(post.body) in questions:
                    place = self._calls[questions[id(post.body)]]
                case None, value:
                    place = self._add({"kind": "output", "text": {"Output": _readable(value)}})
                case _:  # a barrier, a join, or a call with no result: it only passes parents on
                    place = self._add({"kind": "join"})
            input = self._link(place, parents)
            if self._steps[place]["kind"] == "output":
                self._answered.add(input)
            self._posts.append(place)
            self._sites[id(post.body)] = place

    def add_outcomes(self, replayed: Replayed) -> None:
        """Give each input a status, and the `ending` that is the reason for it, if any is."""
        steps, error = self._steps, replayed.error
        for place in self._inputs:
            steps[place]["status"] = "done" if place in self._answered else "no output"
        if error is None:
            return
        asked = [self._calls[question] for question, *_ in replayed.recorder.questions]
        parents = [self._posts[post] for post in error._trail] + asked
        parents += [self._sites[id(site)] for site in error._calls if id(site) in self._sites]
        ending = self._add(_ending("run", error))
        culprit = self._link(ending, list(dict.fromkeys(parents)))
        status = steps[ending]["status"]
        if self._is_alone and culprit is not None:
            steps[ending]["path"] = f"end of {steps[culprit]['path']}"
        waiting = {steps[question].get("input") for question in asked}
        for number, place in enumerate(self._inputs):
            is_left = number >= replayed.taken or number + 1 in replayed.lines_left
            if place == culprit or place in waiting or (is_left and isinstance(error, Stuck)):
                steps[place] |= {"status": status, "ending": ending}
            elif culprit is not None and place > culprit and status == "failed":
                if place not in self._answered:  # a failure gives up the inputs after its own
                    steps[place] |= {"status": "cancelled", "ending": ending}
            elif is_left:
                steps[place] |= {"status": "unfinished", "ending": ending}

    def name_filters(self, graph: ir.Graph) -> None:
        """Give each input with no output the filters that stopped its values, the latest first."""
        for place, test in reversed(self._stops):
            input = self._steps[place]["input"]
            if input is not None and self._steps[input]["status"] == "no output":
                self._steps[input].setdefault("filters", []).append(_filters(graph)[test])


@lru_cache(maxsize=64)
def _filters(graph: ir.Graph) -> dict[object, str]:
    """How each filter is written and where, by its test."""
    return {
        node.stage.function: inert(f"{node.span.text}, at {node.span.where}")
        for each in all_graphs(graph)
        for node in each.nodes
        if isinstance(node.stage, ir.Filter)
    }


def _ending(subject: str, error: Exception) -> Step:
    status = next(word for type, word in _ENDINGS.items() if isinstance(error, type))
    text = {"Message": _readable(str(error))}
    # Its message has the cause last, after a cut value. A protocol's failure has no parts.
    if isinstance(error, ExpressionFailed) and error._parts:
        node, value, cause = error._parts
        text = {"Message": _readable(f"{cause}, in {node}"), "Failed on": _readable(value)}
    return {"kind": "ending", "path": subject, "status": status, "text": text, "parents": []}


def _call_steps(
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
        "text": {label: _readable(value) for label, value in _parts(call)},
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


def _readable(value: Any, depth: int = 0) -> Any:
    """A string, a list, `{"fields": [[name, value], ...]}`, or for all else `{"json": text}`.

    Numbers go as text and fields as pairs, since JavaScript would round a long integer and reorder
    a record's fields. A string that is JSON text becomes `{"text": string, "holds": value}`.
    """
    if isinstance(value, str):
        with suppress(ValueError, OverflowError, RecursionError):
            if depth < _DEEPEST and (match := _JSON_TEXT.fullmatch(value)):
                held = within_limits(msgspec.json.decode(match[1]))
                return {"text": inert(value), "holds": _readable(held, depth + 1)}
        return inert(value) if value else {"json": '""'}
    if not isinstance(value, list | tuple | dict | int | float | None):  # a file, as it prints
        return _readable(from_json(to_json(value)), depth)
    if value and depth < _DEEPEST:
        if isinstance(value, dict):
            return {"fields": [(inert(k), _readable(v, depth + 1)) for k, v in value.items()]}
        if isinstance(value, list | tuple):
            return [_readable(item, depth + 1) for item in value]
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
