"""What can be asked of a journal: its outputs, questions, and an output's ancestry."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from kernel._types import JSON, preview, show
from kernel.agents import Log
from kernel.door import Question, Site
from kernel.errors import InputError, RunError
from kernel.journal import is_same
from kernel.net import run_all

from ..inputs import BadLine
from .replay import Recording


async def recorded_outputs(recording: Recording) -> list[Any]:
    outputs: list[Any] = []
    try:
        async with recording.open() as run:
            outputs = await run_all(run, ())
    except (RunError, BadLine) as error:  # either may come after the last output
        error.outputs = error.outputs or outputs
        raise
    return outputs


async def list_questions(recording: Recording) -> list[dict[str, Any]]:
    return [
        {"id": id, "agent": site.name, "path": site.path, "question": question.prompt}
        | {"type": show(question.type)}
        | ({"value": question.about[0]} if question.about else {})
        for id, (site, question) in (await _open_questions(recording)).items()
    ]


async def put_answer(
    recording: Recording, id: str, read: Callable[[Question], Any], *, again: bool = False
) -> str:
    """Record an answer, and return it as stored. With `again`, the last run may have it already."""
    store = recording.store
    call = await store.apart(store.call, int(id)) if id.isdecimal() and len(id) < 19 else None
    if call and id in (questions := await _open_questions(recording, call.run)):
        try:
            value = read(questions[id][1])
        except ValueError as misfit:
            raise InputError(f"the answer to question {id} does not fit: {misfit}") from None
        return store.put_answer(call.id, value)
    is_answered = call and (call.kind, call.status, call.run) == (
        "question",
        "done",
        store.runs - 1,
    )
    if not (again and is_answered and call and (text := call.stored_result)):
        command = f"plumb answer {store.address.arguments}"
        raise InputError(f"no question {id} is open: `{command}` lists them")
    if not is_same(given := await store.apart(store.load, text), read(Question("", JSON))):
        raise InputError(f"question {id} has the answer {preview(given)} already")
    return text


async def ancestry(recording: Recording, number: int) -> list[dict[str, Any]]:
    """Replay the run that gave this output. Earlier runs are counted, where a count is stored."""
    seen = 0
    for run, count in recording.store.output_counts():
        if count is None or 0 < number - seen <= count:
            wanted = number - seen if number > 0 else sys.maxsize
            await recording.replay_until(run, log := Log[Any](), wanted)
            count = len(outputs := _output_posts(log))
            if wanted <= count:
                last = outputs[wanted - 1]
                found = (_entry(recording, run, log, id) for id in log._ancestors(last))
                end = {"sender": "output", "path": f"output {number}"}
                return [*filter(None, found), end | {"value": log[last].body[1]}]
        seen += count
    raise InputError(f"there is no output {number}: the journal has {seen}, counted from 1")


def _output_posts(log: Log[Any]) -> list[int]:
    return [id for id, post in enumerate(log) if type(post.body) is tuple and post.body[0] is None]


def _entry(recording: Recording, run: int, log: Log[Any], id: int) -> dict[str, Any] | None:
    sender, body = log[id].sender, log[id].body
    if type(body) is tuple:
        return {"sender": sender, "path": f"input {run + body[0] + 1}", "value": body[1]}
    if body is None or body.record.receipt is None:
        return None
    call = recording.store.call(body.record.receipt[0])
    assert call is not None
    return {"sender": sender, "path": call.path, "value": call.said}


async def _open_questions(
    recording: Recording, only: int | None = None
) -> dict[str, tuple[Site, Question]]:
    """The questions that wait. It takes a replay to leave out those of a race's losers."""
    store = recording.store
    first = store.runs - 1 if store.is_session else 0  # of the runs that can go on
    runs = await store.apart(store.runs_with_questions, first)
    if runs and store.is_session and store.turn(runs[0]).status == "abandoned":
        return {}
    replays = [await recording.replay(run) for run in runs if only in (None, run)]
    found = [question for replay in replays for question in replay.recorder.questions]
    return {str(id): (site, question) for id, site, question in sorted(found, key=lambda q: q[0])}
