"""Runs the inputs of a batch with a journal, and skips those that it has as finished."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from kernel.errors import RunError
from kernel.journal._facade import Outcomes
from kernel.net._engine import Notices

if TYPE_CHECKING:
    from ..assembly import Runner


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
    _runner: Runner
    _outcomes: Outcomes

    async def run(self, number: int, line: int, value: Any) -> list[Any]:
        """Run one input, and store how it ended."""
        shared = self._runner.notices
        notices = _InputNotices(crossings=shared.crossings, delays=shared.delays, batch=shared)
        runner = attrs.evolve(self._runner, notices=notices)
        self._outcomes.forget(number)
        try:
            outputs = await runner.run_alone(number, line, value)
        except RunError as error:
            self._outcomes.put_count(number, len(error.outputs))
            raise
        self._outcomes.put_finished(number, outputs, notices.as_json())
        return outputs

    def finished(self, first: int, values: Sequence[Any]) -> list[list[Any]]:
        """The stored outputs for each of `values`, up to the first one that must be run."""
        runner, found = self._runner, []
        for number, value in enumerate(values, first):
            if (outcome := self._outcomes.finished(number, value)) is None:
                break
            outputs, notices = outcome
            if notices:
                for message in notices["warnings"]:
                    runner.notices.once(message)
                for what, count in notices["counts"].items():
                    runner.notices.count(what, count)
            found.append(outputs)
        if found:
            runner.door.emitted([output for outputs in found for output in outputs])
        return found
