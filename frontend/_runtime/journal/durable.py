"""The runner with a store. It records each run, and goes on with those that the store has."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import attrs

from kernel._types import marked
from kernel.agents import Log
from kernel.errors import RunError
from kernel.journal import (
    Recorder,
    Store,
    is_same,
    open_recorded_run,
    require_same_input,
    to_json,
    warn_of_fewer_inputs,
)
from kernel.net import NO_NUMBER, BadInput, Carry, Notices, Progress, Run

from ..batches import no_progress, start_batch
from ..running import Runner, Running
from .ending import record_ending
from .usage import spent_by_run

_PAGE = 128  # finished inputs that are read at once


@attrs.frozen(eq=False, repr=False)
class DurableRunner(Runner):
    store: Store = attrs.field(kw_only=True)
    is_job: bool = attrs.field(default=False, kw_only=True)  # of a batch that has the same store

    def open(
        self, number: int = 0, line: int = 0, state: Carry | None = None
    ) -> AbstractAsyncContextManager[Run]:
        recorder = Recorder(self.cached or self.door, self.store, number, line, writes=True)
        recorder.is_job = self.is_job
        return self.open_recorded(recorder, number, state)

    def open_recorded(
        self, recorder: Recorder, number: int, state: Carry | None, log: Log[Any] | None = None
    ) -> AbstractAsyncContextManager[Run]:
        context, overlap = self._context(recorder, number, state, log), self.settings.overlap
        return open_recorded_run(self.plan, context, recorder, overlap=overlap, carry=state)

    @asynccontextmanager
    async def start(self, progress: Progress = no_progress) -> AsyncIterator[Running]:
        async with Runner.start(self, progress) as running:
            with record_ending(self.store, running):
                yield running

    def _start_batch(self, progress: Progress) -> AbstractAsyncContextManager[Running]:
        store, batch = self.store, _Batch(self, self.store)
        if self.settings.cache is not None:  # even an input that is skipped keeps its samples
            for number, _ in store.lines():
                self.enter(number, *store.input(number))
        if self.settings.records:
            self.spent.update(spent_by_run(store))
        journal = batch.recorded, batch.check, batch.finished if store.runs else None
        return start_batch(
            batch.run,
            self.settings,
            progress,
            *journal,
            spent=self.spent,
            before_output=store.sync_shielded,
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
            require_same_input(self._store, number, recorded, value)
        return number

    def recorded(self, number: int) -> Iterator[tuple[int, Any]]:
        """The line and value of each input in the journal, from `number` on."""
        if next(self._store.lines(number), None):
            warn_of_fewer_inputs(number)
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
