"""Runs the inputs of a batch with a journal, and skips those that it has as finished."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from kernel.door import Door
from kernel.errors import RunError
from kernel.journal._facade import Outcomes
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
    _outcomes: Outcomes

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
