"""Runs the inputs of a batch with a journal, and skips those that it has as finished."""

from __future__ import annotations

import heapq
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import attrs

from kernel.door import Door
from kernel.errors import RunError
from kernel.journal._facade import (
    Outcomes,
    Store,
    batch_inputs,
    is_same,
    require_same_input,
    warn_of_fewer_inputs,
)
from kernel.net._batch import NO_NUMBER, BadInput
from kernel.net._engine import Notices

from .ending import Ending


def recorded_runs(store: Store, first: int = 0) -> Iterator[tuple[int, int]]:
    """The number and line of each run from `first` on. A bad input has left a gap."""
    sql = "SELECT run, line FROM runs JOIN inputs USING (run) WHERE run >= ? AND run < ? "
    while rows := store.query(f"{sql} ORDER BY run LIMIT 1", first, store.runs):
        yield rows[0]
        first = rows[0][0] + 1


def replayed_inputs(store: Store, first: int) -> Iterator[tuple[int, Any]]:
    """The line of each input, in the order that they came, with its run or why it has none."""
    stored = Ending.read(store).bad_inputs
    bad = ((before, line, BadInput(message)) for before, line, message in stored)
    good = ((run, line, run) for run, line in recorded_runs(store, first))
    for _, line, input in heapq.merge(bad, good, key=lambda each: each[0]):
        yield line, input


@attrs.define(eq=False, repr=False)
class _InputNotices(Notices):
    """Passes one input's warnings on to the batch, and keeps them for a resume to repeat."""

    batch: Notices = attrs.field(kw_only=True)

    def once(self, message: str) -> None:
        self._said[message] = None
        self.batch.once(message)

    def count(self, what: str, count: int = 1) -> None:
        super().count(what, count)
        self.batch.count(what, count)

    def as_json(self) -> dict[str, Any] | None:
        if not (self._said or self._counts):
            return None
        return {"warnings": list(self._said), "counts": dict(self._counts)}


@attrs.frozen(eq=False, repr=False)
class RecordedBatch:
    _job: Callable[[Notices, int, int, Any], Awaitable[list[Any]]]
    _door: Door
    _notices: Notices
    _store: Store
    _outcomes: Outcomes = attrs.field(
        init=False, default=attrs.Factory(lambda self: Outcomes(self._store), takes_self=True)
    )
    # The runs that bad inputs left out, with the input after each.
    _gaps: list[tuple[int, Any]] = attrs.field(init=False, factory=list)

    def check(self, number: int, value: Any) -> int:
        """Find an input's run, and refuse one that differs from the journal's.

        A mended input fills the gap that it left. If it was deleted, the next one steps over that.
        """
        run, _ = next(recorded_runs(self._store, number), (None, 0))
        if isinstance(value, BadInput):
            return NO_NUMBER if run == number else number
        if run is not None and is_same(self.value(run), value):
            self._gaps[:] = [(gap, value) for gap in range(number, run)] or self._gaps
            return run
        if self._gaps and is_same(self._gaps[-1][1], value):  # it was mended to equal the next
            return self._gaps.pop()[0]
        if run == number:
            require_same_input(self._store, number, self.value(run), value)
        return number

    def value(self, run: int) -> Any:
        return next(batch_inputs(self._store, run))[1]

    def recorded(self, number: int) -> Iterator[tuple[int, Any]]:
        """The line and value of each input in the journal, from `number` on."""
        if next(recorded_runs(self._store, number), None):
            warn_of_fewer_inputs(number)
        for run, line in recorded_runs(self._store, number):
            yield line, self.value(run)

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        """Run one input, and store how it ended."""
        notices = _InputNotices(batch=self._notices)
        self._outcomes.forget(number)
        try:
            outputs = await self._job(notices, number, line, value)
        except RunError as error:
            self._outcomes.put_count(number, len(error.outputs))
            raise
        self._outcomes.put_finished(number, outputs, notices.as_json())
        return outputs

    def finished(self, first: int, values: Sequence[Any]) -> list[list[Any]]:
        """The stored outputs for each of `values`, up to the first one that must be run."""
        found = []
        for number, value in enumerate(values, first):
            if (outcome := self._outcomes.finished(number, value)) is None:
                break
            outputs, notices = outcome
            if notices:
                for message in notices["warnings"]:
                    self._notices.once(message)
                for what, count in notices["counts"].items():
                    self._notices.count(what, count)
            found.append(outputs)
        if found:
            self._door.emitted([output for outputs in found for output in outputs])
        return found
