"""Reads a journal's calls and inputs, without a replay."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import attrs
import msgspec

from .._types import Json
from ._store import Store, printed


@attrs.frozen
class Call:
    """One attempt at a call to the outside."""

    id: int
    run: int  # in a batch, the number of its input, from 0
    path: str
    kind: str  # "model", "function", "question", "tool" or "tools"
    name: str
    model: str | None
    request: Json
    started: float  # in seconds since the epoch
    seconds: float | None
    status: str  # "done", "failed", "cancelled", "suspended", or "started" if it never ended
    result: Json

    @property
    def said(self) -> Json:
        """The gist of the result: for a model, its text or its tool calls."""
        if self.status != "done":
            return self.status + (f": {self.result['message']}" if self.result else "")
        if self.kind != "model":
            return self.result
        with suppress(ValueError, RecursionError):
            if self.result["text"].startswith(("{", "[")):
                return msgspec.json.decode(self.result["text"])
        return self.result["tool_calls"] or self.result["text"]


def calls(store: Store, first: int = 0, last: int = 1 << 62) -> Iterator[Call]:
    """Yield the calls with ids from `first` to `last`, in the order in which they started."""
    columns = ", ".join(attrs.fields_dict(Call))
    sql = f"SELECT {columns} FROM calls WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 256"
    while rows := store.query(sql, first, last):
        for *head, request, started, seconds, status, result in rows:
            request, result = printed(request), printed(result or "null")
            yield Call(*[*head, request, started, seconds, status, result])
        first = rows[-1][0] + 1


def batch_inputs(store: Store, first: int) -> Iterator[tuple[int, Any]]:
    """The line and value of each input of a batch, from number `first` on."""
    sql = "SELECT line, value FROM runs JOIN inputs USING (run) WHERE run = ?"
    for run in range(first, store.runs):
        if not (rows := store.query(sql, run)):
            return
        yield rows[0][0], store.load(rows[0][1])


def run_inputs(store: Store, run: int) -> tuple[int, list[Any]]:
    """A run's line, and its inputs with each file as it prints."""
    sql = "SELECT line, value FROM runs JOIN inputs USING (run) WHERE run = ? ORDER BY number"
    rows = store.query(sql, run)
    return rows[0][0] if rows else 0, [printed(value) for _, value in rows]
