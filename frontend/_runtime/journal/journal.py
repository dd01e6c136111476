"""Reading a journal, and answering its questions."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeVar

import attrs

from kernel._doors.answers import read_answer
from kernel._providers.prices import Prices
from kernel._types.check import checker
from kernel._types.show import show
from kernel.agents import Log
from kernel.door import Question, Site
from kernel.errors import InputError, RunError
from kernel.journal._calls import calls, paid_calls
from kernel.journal._store import to_json
from kernel.net._network import run_all

from ..bridge import run_from_sync
from .replay import Recording, open_recording

T = TypeVar("T")


@attrs.frozen
class Journal:
    """The file that `journal=` wrote. Each method opens it afresh, blocks, and calls no model.

    They work from plain code or any event loop, and raise `SettingsError` for an unusable file.
    """

    path: str | os.PathLike[str]

    def _with(
        self, fn: Callable[[Recording], Awaitable[T]], mode: Literal["read", "write"] = "read"
    ) -> T:
        async def main() -> T:
            async with open_recording(self.path, mode) as recording:
                return await fn(recording)

        return run_from_sync(main)

    def replay(self) -> list[Any]:
        """The recorded outputs. If the run failed or is unfinished, a `RunError` carries them."""

        async def replay(recording: Recording) -> list[Any]:
            outputs: list[Any] = []
            try:
                async with recording.open() as run:
                    outputs = await run_all(run, ())
            except RunError as error:  # a run may turn out unfinished only after its last output
                error.outputs = error.outputs or outputs
                raise
            return outputs

        return self._with(replay)

    def questions(self) -> list[dict[str, Any]]:
        """The open ones: `id`, `agent`, `path`, `question`, `type`, and any `value` to show."""
        return [
            {"id": id, "agent": site.name, "path": site.path, "question": question.prompt}
            | {"type": show(question.type)}
            | ({"value": question.about[0]} if question.about else {})
            for id, (site, question) in self._with(_open_questions).items()
        ]

    def answer(self, id: str | int, value: Any) -> None:
        """Record an answer, for the run to go on with. Raises `InputError` if it does not fit."""
        self._answer(str(id), lambda question: checker(question.type)(value))

    def _answer_text(self, id: str, text: str) -> None:
        self._answer(id, lambda question: read_answer(text, question.type))

    def _answer(self, id: str, read: Callable[[Question], Any]) -> None:
        async def answer(recording: Recording) -> None:
            if id not in (questions := await _open_questions(recording, id)):
                raise InputError(f"no question {id} is open: `plumb answer {self.path}` lists them")
            try:
                value = read(questions[id][1])
            except ValueError as misfit:
                raise InputError(f"the answer to question {id} does not fit: {misfit}") from None
            recording.store.put("finish", 0, "done", to_json(value), int(id))

        self._with(answer, "write")

    def usage(
        self, prices: str | os.PathLike[str] | Mapping[str, Any] | None = None
    ) -> dict[str, dict[str, Any]]:
        """By agent: `calls`, `input_tokens`, `output_tokens`, and `cost`, or None if unknown."""
        table = Prices.load(prices)

        async def add_up(recording: Recording) -> dict[str, dict[str, Any]]:
            rows: dict[str, dict[str, Any]] = {}
            for agent, model, usage in paid_calls(recording.store):
                nothing = {"calls": 0, "input_tokens": 0, "output_tokens": 0, "cost": 0}
                row, cost = rows.setdefault(agent, nothing), table.cost(model, usage)
                row["calls"] += 1
                row["input_tokens"] += usage.input_tokens
                row["output_tokens"] += usage.output_tokens
                row["cost"] = None if cost is None or row["cost"] is None else row["cost"] + cost
            return rows

        return self._with(add_up)

    def why(self, number: int) -> list[dict[str, Any]]:
        """The inputs and calls that led to an output, counted from 1, and last the output itself.

        Each has `sender`, `path` and `value`.
        """

        async def trace(recording: Recording) -> list[dict[str, Any]]:
            seen = 0
            for run in range(recording.store.runs):
                await recording.replay(run, log := Log[Any]())
                outputs = output_posts(log)
                if 0 < number - seen <= len(outputs):
                    last = outputs[number - seen - 1]
                    found = (_entry(recording, run, log, id) for id in log._ancestors(last))
                    end = {"sender": "output", "path": f"output {number}"}
                    return [*filter(None, found), end | {"value": log[last].body[1]}]
                seen += len(outputs)
            raise InputError(f"there is no output {number}: the journal has {seen}, counted from 1")

        return self._with(trace)

    def html(self, prices: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> str:
        """One self-contained page: the graph, a timeline, each call, and each output's ancestry."""
        from ..._tools.report import page

        table = Prices.load(prices)
        return self._with(lambda recording: page(recording, table))


def output_posts(log: Log[Any]) -> list[int]:
    return [id for id, post in enumerate(log) if type(post.body) is tuple and post.body[0] is None]


def _entry(recording: Recording, run: int, log: Log[Any], id: int) -> dict[str, Any] | None:
    sender, body = log[id].sender, log[id].body
    if type(body) is tuple:
        return {"sender": sender, "path": f"input {run + body[0] + 1}", "value": body[1]}
    if body is None or body._receipt is None:
        return None
    (call,) = calls(recording.store, body._receipt[0], body._receipt[0])
    return {"sender": sender, "path": call.path, "value": call.said}


async def _open_questions(
    recording: Recording, id: str | None = None
) -> dict[str, tuple[Site, Question]]:
    """Only a replay can tell them from those that a race has made moot."""
    runs = recording.store.query(
        "SELECT DISTINCT run FROM calls WHERE kind = 'question' AND status != 'done' "
        "AND id = coalesce(?, id) ORDER BY run",
        id,
    )
    found = [q for (run,) in runs for q in (await recording.replay(run)).recorder.questions]
    return {str(id): (site, question) for id, site, question in sorted(found, key=lambda q: q[0])}
