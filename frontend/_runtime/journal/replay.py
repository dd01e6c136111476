"""Replays a journal with no call to the outside, for its outputs, questions and ancestries."""

from __future__ import annotations

import heapq
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cached_property
from typing import Any, Literal, NoReturn

import attrs
import trio

from kernel import net
from kernel._events import Instrument
from kernel._types import JSON, preview, show
from kernel._util import open_plain_nursery
from kernel.agents import Log
from kernel.door import Door, Question, Request, Site
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, Stuck, Suspended
from kernel.journal import Address, Recorder, Store, Unfinished, is_same, open_store
from kernel.net import BadInput, Notices, Plan, Stage, controls_of, run_all

from ..._compiler import ir
from ..batches import no_progress, start_batch
from ..compiled import Compiled
from ..inputs import BadLine
from ..running import Runner, Running
from ..session.state import State
from ..settings import RunSettings
from .durable import Ending
from .header import Header


def _never(*_: object) -> NoReturn:
    raise AssertionError("a replay calls nothing")


class _ClosedDoor(Door):
    async def call(self, site: Site, request: Request) -> NoReturn:
        _never()


@attrs.define
class Replayed:
    """One run, replayed as far as it goes."""

    recorder: Recorder
    outputs: list[Any] = attrs.Factory(list)
    error: RunError | None = None  # how the recorded run ended
    # These two are known only with a log.
    taken: int = 0  # how many of its inputs it took
    lines_left: set[int] = attrs.Factory(set)  # of the inputs that have a value in the network


@attrs.frozen
class Recording:
    """An open journal, with the program that it holds."""

    store: Store
    header: Header
    program: Compiled
    plan: Plan
    notices: Notices = attrs.Factory(Notices)
    _of_turns: dict[int, Recording] = attrs.Factory(dict)  # a session's, by their programs' ids

    @cached_property
    def _settings(self) -> RunSettings:
        return _settings(self.header)

    @classmethod
    def of(cls, store: Store, header: Header | None = None) -> Recording:
        """`header` is for a store that holds none, or another."""
        header = header or Header.stored(store)
        program, bound = header.compiled(), header.bound

        def skip_import(node: ir.Node) -> Stage | None:
            is_code = isinstance(node.stage, ir.Python) and node.name not in bound
            return net.Function(_never) if is_code else None

        return cls(store, header, program, program.lower(_settings(header), skip_import).plan)

    @asynccontextmanager
    async def _open_run(
        self, number: int, log: Log[Any] | None = None, watch: Iterable[Instrument] = ()
    ) -> AsyncIterator[tuple[net.Run, Replayed]]:
        """The run's failure ends the block, and is then in the `Replayed`."""
        store, its, state = self.store, self, None
        if store.is_session:
            its, state = await store.apart(self._start_of, number)
        replayed = Replayed(recorder := Recorder(_ClosedDoor(), store, number, 0, writes=False))
        runner = Runner(its.plan, recorder, its._settings, self.notices)
        context, overlap = runner._context(recorder, number, state, log), its.header.overlap
        context.events = context.events.plus(*watch)
        try:
            async with recorder.open_run(its.plan, context, overlap=overlap, carry=state) as run:
                try:
                    yield run, replayed
                finally:
                    if log is not None:
                        replayed.taken, replayed.lines_left = controls_of(run).progress()
            error = controls_of(run).failure
        except RunError as raised:
            error, replayed.outputs = raised, raised.outputs
        replayed.error = error or (None if recorder.is_whole else Unfinished())
        if recorder.stop is not None:
            replayed.error = spent = BudgetSpent(recorder.stop)
            if error is not None:
                spent.outputs, spent._trail = error.outputs, error._trail

    def _start_of(self, number: int) -> tuple[Recording, net.Carry]:
        its, state = self.of_turn(number), State(self.store, self.store.turn(number))
        return its, state.load(its.plan, its.program.graph)

    def of_turn(self, number: int) -> Recording:
        """A turn has the program that began it."""
        turn = self.store.turn(number)
        if (its := self._of_turns.get(turn.program)) is None:
            header = self.store.program(turn, Header)
            its = self if header == self.header else Recording.of(self.store, header)
            self._of_turns[turn.program] = its
        return its

    async def replay(
        self, number: int, log: Log[Any] | None = None, watch: Iterable[Instrument] = ()
    ) -> Replayed:
        """Replay one run. `log` gets a post for each input, call and output, with its parents."""
        async with self._open_run(number, log, watch) as (run, replayed):
            replayed.outputs = await run_all(run, ())
        return replayed

    async def _replay_until(self, number: int, log: Log[Any], outputs: int) -> None:
        """Replay one run, but only until it has given that many outputs."""
        async with self._open_run(number, log) as (run, _), open_plain_nursery() as nursery:
            nursery.start_soon(run.inlet.aclose)
            with suppress(trio.EndOfChannel):
                while outputs > 0:
                    outputs -= len(await run.outlet.receive_batch())
            nursery.cancel_scope.cancel()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Running]:
        """Replay the journal. Once the inlet is closed, the outlet gives the recorded outputs."""
        has_many = self.header.each or self.store.is_session
        ending = Ending.read(self.store).error()
        try:
            async with self._open_batch() if has_many else self._open_single() as running:
                yield running
        except RunError as error:
            if isinstance(ending, BadLine) and not isinstance(error, Suspended):
                if str(error) != str(ending):
                    logging.getLogger("plumb").error("%s", error)
            elif not isinstance(ending, BudgetSpent) or isinstance(error, Unfinished | Stuck):
                raise
            ending.outputs = error.outputs
        if ending is not None:
            raise ending

    @asynccontextmanager
    async def _open_single(self) -> AsyncIterator[Running]:
        async with self._open_run(0) as (run, replayed):
            yield run
        self.notices.report_counts()
        if replayed.error is not None:
            raise replayed.error

    def _open_batch(self) -> AbstractAsyncContextManager[Running]:
        async def job(number: int, line: int, run: int) -> list[Any]:
            replayed = await self.replay(run)
            if (error := replayed.error) is None:
                return replayed.outputs
            if self.store.is_session and self.store.turn(run).status == "abandoned":
                error = RunError("the turn was abandoned")
            elif isinstance(error, Suspended) and not isinstance(error, OperatorNeeded):
                error = RunError(str(error), error.reason)  # later inputs may have finished
            error.outputs = replayed.outputs
            raise error

        return start_batch(job, self._settings, no_progress, self._inputs)

    def _inputs(self, first: int) -> Iterator[tuple[int, Any]]:
        """The line of each input, in the order that they came, with its run or why it has none."""
        stored = Ending.read(self.store).bad_inputs
        bad = ((before, line, BadInput(message)) for before, line, message in stored)
        good = ((run, line, run) for run, line in self.store.lines(first))
        for _, line, input in heapq.merge(bad, good, key=lambda each: each[0]):
            yield line, input


def _settings(header: Header) -> RunSettings:
    """Settings that give the recorded network. No script is read, and no function is called."""
    return RunSettings(
        bind=dict.fromkeys(header.bound, _never),
        provider=header.provider,
        script={} if header.scripted else None,
        overlap=header.overlap,
        each=header.each,
    )


@asynccontextmanager
async def open_recording(
    path: str | os.PathLike[str], mode: Literal["read", "write"] = "read", id: str | None = None
) -> AsyncIterator[Recording]:
    async with open_store(path if id is None else Address(path, id), mode) as store:
        yield Recording.of(store)


def early_stop(store: Store) -> BadLine | BudgetSpent | None:
    """The bad input or the budget that the last process ended with, if either."""
    ending = Ending.read(store)
    if ending.reason == "input" and ending.bad_inputs:
        return BadLine("\n".join(message for *_, message in ending.bad_inputs))
    return ending.error() or (BudgetSpent(stop) if (stop := store.stop()) else None)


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
    may_repeat = again and call and call.kind == "question" and call.run == store.runs - 1
    if not (may_repeat and call and call.status == "done" and (text := call.stored_result)):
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
            await recording._replay_until(run, log := Log[Any](), wanted)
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
    if store.is_session and store.turn(first).status == "abandoned":
        return {}
    runs = await store.apart(store.runs_with_questions, first)
    replays = [await recording.replay(run) for run in runs if only in (None, run)]
    found = [question for replay in replays for question in replay.recorder.questions]
    return {str(id): (site, question) for id, site, question in sorted(found, key=lambda q: q[0])}
