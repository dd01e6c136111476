"""The runner with a store. It records each run, and goes on with those that the store has."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import attrs

from kernel._types import marked
from kernel.errors import BudgetSpent, RunError
from kernel.journal import JournalError, Recorder, Store, is_same, to_json
from kernel.net import NO_NUMBER, BadInput, Batch, Carry, Notices, Progress, Run

from ..batches import no_progress, start_batch
from ..inputs import BadLine, Places
from ..running import Runner, Running
from .usage import spent_by_run

_PAGE = 128  # finished inputs that are read at once


@attrs.frozen
class Ending:
    """What a replay cannot work out. Stored as JSON, under the names of these fields."""

    reason: str = ""  # "input" or "limit", or empty if the last process did not end early
    message: str = ""
    bad_inputs: list[tuple[int, int, str]] = attrs.Factory(list)  # as a `Batch` has them

    @classmethod
    def read(cls, store: Store) -> Ending:
        return store.get("ending", cls) or cls()

    def error(self) -> BadLine | BudgetSpent | None:
        if not self.reason:
            return None
        return (BadLine if self.reason == "input" else BudgetSpent)(self.message)


def places_of(store: Store) -> Places:
    """The files that a batch's lines were read from."""
    return store.get("places", Places) or Places()


@attrs.frozen(eq=False, repr=False)
class DurableRunner(Runner):
    store: Store = attrs.field(kw_only=True)
    is_job: bool = attrs.field(default=False, kw_only=True)  # of a batch that has the same store

    def open(
        self, number: int = 0, line: int = 0, state: Carry | None = None
    ) -> AbstractAsyncContextManager[Run]:
        recorder = Recorder(self.cached or self.door, self.store, number, line, writes=True)
        recorder.is_job = self.is_job
        context, overlap = self._context(recorder, number, state), self.settings.overlap
        return recorder.open_run(self.plan, context, overlap=overlap, carry=state)

    @asynccontextmanager
    async def start(self, progress: Progress = no_progress) -> AsyncIterator[Running]:
        async with Runner.start(self, progress) as running:
            try:
                yield running
            except BaseException as error:
                self._note_ending(running, error)
                raise
            self._note_ending(running, None)

    def _note_ending(self, running: Running, error: BaseException | None) -> None:
        """A refusal or an interruption leaves the earlier ending."""
        store, batch = self.store, running if isinstance(running, Batch) else None
        bad_inputs = batch.bad_inputs if batch else []
        if isinstance(error, BadLine):
            store.set("ending", Ending("input", str(error), bad_inputs))
        elif error is None or isinstance(error, RunError):
            stop = batch and batch.stopped_by
            limit = Ending("limit", str(stop), bad_inputs)
            store.set("ending", limit if isinstance(stop, BudgetSpent) else None)
        places = batch and batch.inlet.batch.place
        if isinstance(places, Places) and places.starts and not isinstance(error, JournalError):
            known = places_of(store).starts
            if places.starts[: len(known)] == known:  # finished inputs keep their lines
                store.set("places", places)

    def _start_batch(self, progress: Progress) -> AbstractAsyncContextManager[Running]:
        store, batch = self.store, _Batch(self, self.store)
        if self.settings.cache is not None:  # even an input that is skipped keeps its samples
            for number, _ in store.lines():
                self.enter(number, *store.input(number))
        if self.settings.records:
            self.spent.update(spent_by_run(store))
        journal = batch.recorded, batch.check, batch.finished if store.runs else None
        settings, sync = self.settings, store.sync_shielded
        return start_batch(
            batch.run, settings, progress, *journal, spent=self.spent, before_output=sync
        )


@attrs.define(eq=False, repr=False)
class _InputNotices(Notices):
    """Passes one input's warnings on to the batch, and keeps them for a resume to repeat."""

    batch: Notices = attrs.field(kw_only=True)
    kept: dict[str, Any] = attrs.field(init=False, factory=lambda: {"warnings": [], "counts": {}})

    def once(self, message: str) -> None:
        if message not in self.kept["warnings"]:
            self.kept["warnings"].append(message)
        self.batch.once(message)

    def count(self, what: str, count: int = 1) -> None:
        self.kept["counts"][what] = self.kept["counts"].get(what, 0) + count
        self.batch.count(what, count)


@attrs.define(eq=False, repr=False)
class _Batch:
    """Matches a batch's inputs to the store's runs, and skips those that have finished."""

    _runner: DurableRunner
    _store: Store
    _gaps: list[tuple[int, Any]] = attrs.Factory(list)  # left by bad inputs, with the next input
    _page_of: range = range(0)
    _page: dict[int, tuple[str, list[Any], Any]] = attrs.Factory(dict)

    def check(self, number: int, value: Any) -> int:
        return self._runner.enter(self._find(number, value), value)

    def _find(self, number: int, value: Any) -> int:
        """Find an input's run, and refuse one that differs from the journal's.

        A mended input fills the gap that it left. If it was deleted, the next one steps over that.
        """
        run, _ = next(self._store.lines(number), (None, 0))
        if isinstance(value, BadInput):
            return NO_NUMBER if run == number else number
        if run is not None and is_same(recorded := self._store.input(run)[0], value):
            self._gaps = [(gap, value) for gap in range(number, run)] or self._gaps
            return run
        if self._gaps and is_same(self._gaps[-1][1], value):  # it was mended to equal the next
            return self._gaps.pop()[0]
        if run == number:
            self._store.require_same_input(number, recorded, value)
        return number

    def recorded(self, number: int) -> Iterator[tuple[int, Any]]:
        """The line and value of each input in the journal, from `number` on."""
        if next(self._store.lines(number), None):
            self._store.warn_of_fewer_inputs(number)
        return ((line, self._store.input(run)[0]) for run, line in self._store.lines(number))

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        """Run one input, and store how it ended."""
        store, notices = self._store, _InputNotices(batch=self._runner.notices)
        if number < store.runs and store.input(number):
            store.put_outcome(number, None)
        runner = attrs.evolve(self._runner, notices=notices, is_job=True)
        try:
            outputs = await runner.job(number, line, value)
        except RunError as error:
            store.put_outcome(number, len(error.outputs))
            raise
        kept = notices.kept if any(notices.kept.values()) else None
        store.put_outcome(number, len(outputs), outputs, kept)
        return outputs

    def finished(self, first: int, values: Sequence[Any]) -> list[list[Any]]:
        """The stored outputs for each of `values`, up to the first one that must be run."""
        found = []
        for number, value in enumerate(values, first):
            if number not in self._page_of:
                self._page_of = range(number, number + _PAGE)
                self._page = self._store.finished(self._page_of)
            if (row := self._page.get(number)) is None or row[0] != to_json(marked(value)):
                break
            _, outputs, notices = row
            if notices:
                for message in notices["warnings"]:
                    self._runner.notices.once(message)
                for what, count in notices["counts"].items():
                    self._runner.notices.count(what, count)
            found.append(outputs)
        if found:
            self._runner.door.emitted([output for outputs in found for output in outputs])
        return found
