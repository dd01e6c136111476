"""Replays a recorded run from its journal, with no call to the outside."""

from __future__ import annotations

import heapq
import logging
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cached_property
from typing import Any, Literal, NoReturn

import attrs
import trio

from kernel import net
from kernel._events import Events, Instrument
from kernel._util import open_plain_nursery
from kernel.agents import Log
from kernel.door import Door, Request, Site
from kernel.errors import BudgetSpent, OperatorNeeded, RunError, Stuck, Suspended
from kernel.journal import Address, Recorder, Store, Unfinished, open_store
from kernel.net import BadInput, Notices, Plan, Stage, controls_of, run_all

from ..._compiler import ir
from ..batches import no_progress, start_batch
from ..compiled import Compiled
from ..inputs import BadLine
from ..running import Running
from ..session.state import State
from ..settings import RunSettings
from .durable import DurableRunner, Ending
from .header import Header


def _never(*_: object) -> NoReturn:
    raise AssertionError("a replay calls nothing")


class _ClosedDoor(Door):
    def __init__(self, *instruments: Instrument) -> None:
        self._instruments = instruments

    @property
    def _events(self) -> Events:
        return Events(self._instruments)

    async def call(self, site: Site, request: Request) -> NoReturn:
        _never()


@attrs.frozen
class Replayed:
    """One run, replayed as far as it goes."""

    outputs: list[Any]
    error: RunError | None
    recorder: Recorder
    taken: int  # how many of its inputs it took
    lines_left: set[int]  # of the inputs that have a value still in the network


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
        self, recorder: Recorder, number: int, log: Log[Any] | None = None
    ) -> AsyncIterator[net.Run]:
        store, its, state = self.store, self, None
        if store.is_session:
            its, state = await store.apart(self._start_of, number)
        runner = DurableRunner(its.plan, recorder, its._settings, self.notices, store=store)
        async with runner.open_recorded(recorder, number, state, log) as run:
            yield run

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

    def _recorder(self, number: int, *instruments: Instrument) -> Recorder:
        return Recorder(_ClosedDoor(*instruments), self.store, number, 0, writes=False)

    async def replay(
        self, number: int, log: Log[Any] | None = None, watch: Iterable[Instrument] = ()
    ) -> Replayed:
        """Replay one run. `log` gets a post for each input, call and output, with its parents."""
        recorder, progress = self._recorder(number, *watch), (0, set[int]())
        try:
            async with self._open_run(recorder, number, log) as run:
                try:
                    outputs = await run_all(run, ())
                finally:
                    progress = controls_of(run).progress()
        except RunError as error:
            return Replayed(error.outputs, _ending(recorder, error), recorder, *progress)
        return Replayed(outputs, _ending(recorder, None), recorder, *progress)

    async def replay_until(self, number: int, log: Log[Any], outputs: int) -> None:
        """Replay one run, but only until it has given that many outputs."""
        with suppress(RunError):
            async with (
                self._open_run(self._recorder(number), number, log) as run,
                open_plain_nursery() as nursery,
            ):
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
        recorder = self._recorder(0)
        try:
            async with self._open_run(recorder, 0) as run:
                yield run
            error = controls_of(run).failure
        except RunError as raised:
            error = raised
        self.notices.report_counts()
        if (ending := _ending(recorder, error)) is not None:
            raise ending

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


def early_stop(store: Store) -> BadLine | BudgetSpent | None:
    """The bad input or the budget that the last process ended with, if either."""
    ending = Ending.read(store)
    if ending.reason == "input" and ending.bad_inputs:
        return BadLine("\n".join(message for *_, message in ending.bad_inputs))
    return ending.error() or (BudgetSpent(stop) if (stop := store.stop()) else None)


def _ending(recorder: Recorder, error: RunError | None) -> RunError | None:
    """How the recorded run ended, given how its replay did."""
    if recorder.stop is not None:
        spent = BudgetSpent(recorder.stop)
        spent.outputs = [] if error is None else error.outputs
        spent._trail = () if error is None else error._trail
        return spent
    return error or (None if recorder.is_whole else Unfinished())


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
