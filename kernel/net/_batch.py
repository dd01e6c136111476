"""A fresh run for each input, several at once, with the outputs in input order."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from itertools import islice
from typing import Any, TypeAlias

import attrs
import trio

from .._queue import Queue
from .._util import open_plain_nursery
from ..errors import OperatorNeeded, RunError, Suspended
from ..poles import In, Poles
from ..policies import Linear
from ..stm import TVar, Tx, atomically, atomically_nowait
from ._engine.run import RunOut

# From an input's number, line and value to its outputs. A `RunError` carries those it had.
Job: TypeAlias = Callable[[int, int, Any], Awaitable[list[Any]]]
Progress: TypeAlias = Callable[[int, int], None]  # told how many are done, and how many failed
Recorded: TypeAlias = Callable[[int], Iterable[tuple[int, Any]]]  # (line, value), from a number on
# Given the next number and an input, it may refuse the input, or name the number that it takes.
Check: TypeAlias = Callable[[int, Any], int | None]
# From a number and the inputs from there on, to the outputs of the leading ones that need no job.
Finished: TypeAlias = Callable[[int, Sequence[Any]], list[list[Any]]]
Wait: TypeAlias = Callable[[], Awaitable[None]]

_SKIPPED = 128  # finished inputs that are passed on in one transaction
_WINDOW = 16  # for each job, inputs that may be finished and wait for an earlier one or a reader
_ABREAST = 8  # inputs that start together. Were it all, the first request would wait for the last
NO_NUMBER = -1


@attrs.frozen
class BadInput:
    """Is sent in place of what is no input, and fails alone. Its message says where it was.

    It takes a number, so that later inputs keep theirs when it is mended.
    """

    message: str
    ends_file: bool = False  # so it stands for any number of inputs, and takes no number


class _Batch:
    def __init__(
        self, nursery: trio.Nursery, job: Job, jobs: int, progress: Progress, check: Check
    ) -> None:
        self._job, self.jobs, self._progress, self._check = job, jobs, progress, check
        self._nursery = nursery
        self.before_output: Wait | None = None
        self._endings: Counter[str] = Counter()
        self.place: Callable[[int], object] = "line {}".format
        self.started = self._released = 0  # counts of inputs
        self._ended = TVar(0, "batch.ended")
        self.number = 0  # for the next input
        self.bad: list[tuple[int, int, str]] = []  # the next number at the time, line and message
        self._variables = copy_context()  # which a job sees, whoever sends its input
        self._outputs = Queue(Linear(), "batch.outputs")
        self._finished: dict[int, list[Any]] = {}  # out of turn
        self._lanes: list[trio.CancelScope] = []  # of tasks that run one job after another
        self._idle = trio.lowlevel.ParkingLot()
        self._due: deque[tuple[int, int, int, Any]] = deque()  # started, and in no lane yet
        # Why no further input is taken: the inlet is closed, or, which outranks that, a suspension.
        self.end: TVar[trio.ClosedResourceError | Suspended | None] = TVar(None, "batch.end")

    def room(self, tx: Tx) -> int:
        """How many inputs may start now."""
        if (end := self.end.get(tx)) is not None:
            raise end
        unread = self.started - self._released + self._outputs.size(tx)
        working = self.started - self._ended.get(tx)
        return max(0, min(self.jobs - working, self.jobs * _WINDOW - unread))

    def start(self, line: int, value: Any) -> None:
        if (number := self._check(self.number, value)) is None:
            number = self.number
        if isinstance(value, BadInput):
            self.bad.append((self.number, line, value.message))
            number = NO_NUMBER if value.ends_file else number
        self.number = max(self.number, number + 1)
        self._due.append((self.started, number, line, value))
        self.started += 1
        if not self._idle.unpark():
            self._lanes.append(scope := trio.CancelScope())
            self._variables.run(self._nursery.start_soon, self._lane, scope)

    def skip(self, results: list[list[Any]]) -> None:
        """Take the outputs of the next inputs, which need no job."""
        self._finished.update(enumerate(results, self.started))
        self.started += len(results)
        self.number += len(results)
        self._count("done", len(results))
        atomically_nowait(self._release, len(results), None)

    async def _lane(self, scope: trio.CancelScope) -> None:
        with scope:
            while True:
                await self._run(*self._due.popleft())
                # The next job starts with fresh variables. trio takes them up as it wakes the task.
                trio.lowlevel.current_task().context = self._variables.copy()
                await self._idle.park()

    async def _run(self, turn: int, number: int, line: int, value: Any) -> None:
        stop, ending = None, "done"
        try:
            self._finished[turn] = await self._job(number, line, value)
        except RunError as error:
            self._finished[turn] = error.outputs
            ending = "limit" if error.reason == "limit" else "failed"
            if isinstance(error, OperatorNeeded):
                ending = "waiting"
            elif isinstance(error, Suspended):
                stop = error
            level = logging.WARNING if isinstance(error, Suspended) else logging.ERROR
            where = "" if isinstance(value, BadInput) else f"{self.place(line)}: "
            logging.getLogger("plumb").log(level, "%s%s", where, error)
        self._count(ending, 1)
        atomically_nowait(self._release, 1, stop)

    def _count(self, ending: str, count: int) -> None:
        self._endings[ending] += count
        self._progress(self._endings["done"], self._endings.total() - self._endings["done"])

    def _release(self, tx: Tx, count: int, stop: Suspended | None) -> None:
        self._ended.set(tx, self._ended.get(tx) + count)
        if stop is not None:
            self.end.set(tx, stop)
        while self._released in self._finished:
            self._outputs.extend(tx, self._finished.pop(self._released))
            self._released += 1

    def read(self, tx: Tx, everything: bool) -> list[Any]:
        if self._outputs.size(tx):
            return self._outputs.drain(tx) if everything else [self._outputs.take(tx)]
        tx.check((end := self.end.get(tx)) and self._ended.get(tx) >= self.started)
        if isinstance(end, Suspended):
            raise end
        endings, total = self._endings, self._endings.total()
        if failed := endings["failed"] + endings["limit"]:
            message = f"{failed} of {total} inputs failed"
            raise RunError(message, "error" if endings["failed"] else "limit")
        if endings["waiting"]:
            raise OperatorNeeded(f"{endings['waiting']} of {total} inputs wait for the operator")
        raise trio.EndOfChannel

    def unread(self, tx: Tx) -> list[Any]:
        """After an interruption, the outputs of all finished inputs that have not been read."""
        later = [output for turn in sorted(self._finished) for output in self._finished.pop(turn)]
        return self._outputs.drain(tx) + later

    async def hand_over(self, values: list[Any]) -> list[Any]:
        if self.before_output is not None and values:
            await self.before_output()
        return values

    def stop(self) -> None:
        for scope in self._lanes:
            scope.cancel()
        atomically_nowait(self.end.set, Suspended("this run has been stopped"))
        atomically_nowait(self._ended.set, self.started)


@attrs.frozen(eq=False, repr=False)
class BatchIn(In[Any]):
    batch: _Batch
    recorded: Recorded
    _finished: Finished | None = attrs.field(default=None, kw_only=True)
    _abreast: int = attrs.field(default=_ABREAST, kw_only=True)
    _sending: trio.StrictFIFOLock = attrs.field(factory=trio.StrictFIFOLock, init=False)

    async def send(self, value: Any) -> None:
        await self.send_batch((value,))

    async def send_batch(self, values: Sequence[Any], lines: Sequence[int] = ()) -> None:
        batch, place, finished = self.batch, 0, self._finished
        async with self._sending:
            while place < len(values):
                # Jobs that start together stay in step, and so share commits and writes.
                await atomically(lambda tx: tx.check(batch.room(tx)))
                room = min(atomically_nowait(batch.room), self._abreast)
                for _ in range(min(room, len(values) - place)):
                    results = finished and finished(batch.number, values[place : place + _SKIPPED])
                    if results:
                        batch.skip(results)
                        place += len(results)
                        break
                    batch.start(lines[place] if lines else batch.started + 1, values[place])
                    place += 1

    def name_lines(self, place: Callable[[int], object]) -> None:
        """Have messages say `place(line)` for an input's line."""
        self.batch.place = place

    async def aclose(self) -> None:
        end, closed = self.batch.end, trio.ClosedResourceError("this run's inlet is closed")
        try:
            with suppress(Suspended, trio.ClosedResourceError):
                recorded = iter(() if end.value else self.recorded(self.batch.number))
                while page := [*islice(recorded, self.batch.jobs)]:
                    lines, values = zip(*page, strict=True)
                    await self.send_batch(values, lines)
        finally:
            atomically_nowait(end.set, end.value or closed)
        await trio.lowlevel.checkpoint()


@attrs.frozen(eq=False)
class Batch(Poles[Any, Any]):
    """Its outlet gives every output, and then ends, or raises an error that counts the failures."""

    inlet: BatchIn
    outlet: RunOut

    @property
    def bad_inputs(self) -> list[tuple[int, int, str]]:
        """Those so far: the number that each came before, its line and its message."""
        return self.inlet.batch.bad

    @property
    def stopped_by(self) -> Suspended | None:
        return end if isinstance(end := self.inlet.batch.end.value, Suspended) else None


@asynccontextmanager
async def open_batch(
    job: Job,
    jobs: int,
    progress: Progress,
    recorded: Recorded = lambda number: (),
    check: Check = lambda number, value: None,
    finished: Finished | None = None,
    before_output: Wait | None = None,
    *,
    staggered: bool = False,
) -> AsyncIterator[Batch]:
    """A failed input is logged, and the others go on. A suspension lets no further one start.

    Inputs pass `check` in order, so none starts after one that is refused.
    When the inlet is closed, the `recorded` inputs that were not sent are run too.
    `before_output` is awaited with outputs in hand, so it must not be cancelled.
    If `staggered`, each input starts a step after the last, and so is ahead of those that follow.
    """
    progress(0, 0)
    async with open_plain_nursery() as nursery:
        batch = _Batch(nursery, job, jobs, progress, check)
        batch.before_output = before_output
        try:
            abreast = 1 if staggered else _ABREAST
            yield Batch(BatchIn(batch, recorded, finished=finished, abreast=abreast), RunOut(batch))
        finally:
            batch.stop()
