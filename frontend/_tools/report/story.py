"""The page's data: a step for each call, input, output and ending.

Steps name each other by index. `parents` are the steps whose values flowed into one, and `input`
is the input that it was for: as in the engine, the latest that it descends from.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import attrs

from kernel._providers import Prices
from kernel._util import inert
from kernel.agents import Log
from kernel.door import CallRecord, Site
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, Stuck, Suspended
from kernel.net import ExpressionFailed

from ..._compiler import ir
from ..._runtime import Recording, Replayed, early_stop, places_of, spending_by_call
from .steps import Step, call_steps, readable

_ENDINGS = {
    OperatorNeeded: "waiting",
    BudgetSpent: "at a limit",
    Suspended: "unfinished",
    RunError: "failed",
    InputError: "bad input",
}


async def page_data(recording: Recording, prices: Prices) -> dict[str, Any]:
    """Build the data. Calls are the first steps, by start time."""
    store, each = recording.store, recording.header.each
    made = sorted(store.calls(), key=lambda call: call.started)
    steps, stretches = call_steps(made, spending_by_call(store, prices), each=each)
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
            step |= {"input": len(self._steps), "text": {"Input": readable(value)}}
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
                    step |= {"status": post.sender, "text": {"Fault": readable(why), **said}}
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
                    place = self._add({"kind": "output", "text": {"Output": readable(value)}})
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
    found: dict[object, str] = {}
    for node in graph.nodes:
        inner: Iterable[ir.Graph | None] = ()
        match node.stage:
            case ir.Filter(function=test):
                found[test] = inert(f"{node.span.text}, at {node.span.where}")
            case ir.Each(process) | ir.With(_, process) | ir.Try(process):
                inner = [process]
            case ir.Race(processes):
                inner = processes
            case ir.Agent(tools=tools):
                inner = [tool.process for tool in tools if isinstance(tool, ir.Tool)]
        for nested in filter(None, inner):
            found |= _filters(nested)
    return found


def _ending(subject: str, error: Exception) -> Step:
    status = next(word for type, word in _ENDINGS.items() if isinstance(error, type))
    text = {"Message": readable(str(error))}
    # Its message has the cause last, after a cut value. A protocol's failure has no parts.
    if isinstance(error, ExpressionFailed) and error._parts:
        node, value, cause = error._parts
        text = {"Message": readable(f"{cause}, in {node}"), "Failed on": readable(value)}
    return {"kind": "ending", "path": subject, "status": status, "text": text, "parents": []}
