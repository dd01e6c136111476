"""Runs the inputs of a batch with a journal, and skips those that it has as finished."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import attrs

from kernel.door import Door
from kernel.errors import RunError
from kernel.journal._facade import (
    Outcomes,
    Store,
    batch_inputs,
    require_same_input,
    warn_of_fewer_inputs,
)
from kernel.net._engine import Notices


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

    def check(self, number: int, value: Any) -> None:
        """Refuse an input that differs from the one in the journal."""
        if recorded := next(batch_inputs(self._store, number), None):
            require_same_input(self._store, number, recorded[1], value)

    def recorded(self, number: int) -> Iterator[tuple[int, Any]]:
        """The line and value of each input in the journal, from `number` on."""
        if next(batch_inputs(self._store, number), None):
            warn_of_fewer_inputs(number)
        yield from batch_inputs(self._store, number)

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        """Run one input, and store how it ended."""
        shared = self._notices
        notices = _InputNotices(crossings=shared.crossings, delays=shared.delays, batch=shared)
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
