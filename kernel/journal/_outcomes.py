"""How the inputs of a batch ended, so that a reader need not replay them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._types import marked
from ._store import Store, from_json, to_json

_MAX_CHARACTERS = 1 << 20  # longer outputs are not stored, and a resume replays their run
_PAGE = 128


class Outcomes:
    """It is a cache: a replay can work out any row, and a run without a row is replayed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._page_of = range(0)
        self._page: dict[int, tuple[str, str, str | None]] = {}

    def forget(self, run: int) -> None:
        """Call this before a recorded run goes on."""
        if run < self._store.runs:
            self._store.put("drop outcome", run)

    def put_count(self, run: int, count: int) -> None:
        """Store how many outputs a run had when it failed or was suspended."""
        self._store.put("outcome", run, count, None, None)

    def put_finished(self, run: int, outputs: list[Any], notices: Any) -> None:
        if len(text := to_json(outputs)) > _MAX_CHARACTERS:
            self.put_count(run, len(outputs))
        else:
            self._store.put("outcome", run, len(outputs), text, notices and to_json(notices))

    def finished(self, run: int, input: Any) -> tuple[list[Any], Any] | None:
        """The outputs and notices of a run that an earlier process finished on this input."""
        if run not in self._page_of:
            self._page_of = range(run, run + _PAGE)
            rows = self._store.query(
                "SELECT run, value, outputs, notices FROM outcomes JOIN inputs USING (run) "
                "WHERE run >= ? AND run < ? AND outputs IS NOT NULL",
                run,
                min(run + _PAGE, self._store.runs),
            )
            self._page = {row[0]: row[1:] for row in rows}
        if (row := self._page.get(run)) is None or row[0] != to_json(marked(input)):
            return None
        return from_json(row[1], list), row[2] and from_json(row[2])

    def counts(self) -> Iterator[tuple[int, int | None]]:
        """Yield each run, and its number of outputs if that is stored."""
        return self._store.scan(
            "SELECT run, count FROM runs LEFT JOIN outcomes USING (run) "
            "WHERE run > ? ORDER BY run LIMIT 4096"
        )
