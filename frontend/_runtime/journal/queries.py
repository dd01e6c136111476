"""What can be asked of a journal: its outputs, questions, usage, and an output's ancestry."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from kernel._doors import read_answer
from kernel._types import JSON, checker, preview, show
from kernel.agents import Log
from kernel.door import Question, Site
from kernel.errors import InputError, RunError
from kernel.journal._facade import Outcomes, calls, is_same

from ..inputs import BadLine
from .replay import Recording, open_recording


async def recorded_outputs(recording: Recording) -> list[Any]:
    outputs: list[Any] = []
    try:
        async with recording.open() as run:
            outputs = await run.finish()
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


async def answer_value(path: str | os.PathLike[str], id: str, value: Any) -> None:
    await _answer(path, id, lambda question: checker(question.type)(value))


async def answer_text(path: str | os.PathLike[str], id: str, text: str) -> None:
    """Record an answer as a person would type it."""
    await _answer(path, id, lambda question: read_answer(text, question.type))


async def _answer(path: str | os.PathLike[str], id: str, read: Callable[[Question], Any]) -> None:
    async with open_recording(path, "write") as recording:
        await put_answer(recording, id, read)


async def put_answer(
    recording: Recording, id: str, read: Callable[[Question], Any], *, again: bool = False
) -> None:
    """Record an answer. With `again`, the last run's question may have that very answer already."""
    store = recording.store
    if id not in (questions := await _open_questions(recording, id)):
        sql = "SELECT result FROM calls WHERE id = ? AND run = ? AND kind = 'question'"
        rows = store.query(f"{sql} AND status = 'done'", id, store.runs - 1) if again else []
        if not rows:
            command = f"plumb answer {shlex.quote(store.name)}"
            raise InputError(f"no question {id} is open: `{command}` lists them")
        if not is_same(given := store.load(rows[0][0]), read(Question("", JSON))):
            raise InputError(f"question {id} has the answer {preview(given)} already")
        return
    try:
        value = read(questions[id][1])
    except ValueError as misfit:
        raise InputError(f"the answer to question {id} does not fit: {misfit}") from None
    store.put("finish", 0, "done", store.dump(value), int(id))


async def ancestry(recording: Recording, number: int) -> list[dict[str, Any]]:
    """Replay the run that gave this output. Earlier runs are counted, where a count is stored."""
    seen = 0
    for run, count in Outcomes(recording.store).counts():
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
    (call,) = calls(recording.store, body.record.receipt[0], body.record.receipt[0])
    return {"sender": sender, "path": call.path, "value": call.said}


async def _open_questions(
    recording: Recording, id: str | None = None
) -> dict[str, tuple[Site, Question]]:
    """The questions that wait. It takes a replay to leave out those of a race's losers."""
    sql = "SELECT DISTINCT run FROM calls WHERE kind = 'question' AND status != 'done'"
    first = recording.first_open_run
    if id is None:
        runs = recording.store.query(f"{sql} AND run >= ? ORDER BY run", first)
    else:
        runs = recording.store.query(f"{sql} AND run >= ? AND id = ?", first, id)
    found = [q for (run,) in runs for q in (await recording.replay(run)).recorder.questions]
    return {str(id): (site, question) for id, site, question in sorted(found, key=lambda q: q[0])}
