"""A session's turns, as its file has them."""

from __future__ import annotations

from typing import Any, Literal

import attrs

from kernel.journal._facade import ENDING, Store, from_json, to_json

from ..journal.header import Header


@attrs.frozen
class Turn:
    """A row of `turns`.

    An `open` turn is running, or was killed. A `stopped` one was cancelled, or met a budget. One
    that has had a question for the operator is `waiting` until it is `done`, or has `failed`.
    """

    run: int
    program: int
    base: int | None  # the turn whose state it starts from
    counters: str  # of each path's calls, at its start
    status: Literal["open", "stopped", "waiting", "failed", "done"]
    counters_after: str
    state: str | None = None

    @classmethod
    def read(cls, store: Store, run: int) -> Turn:
        if not (rows := store.query("SELECT * FROM turns WHERE run = ?", run)):
            raise store.damaged(f"turn {run + 1} is missing")
        return cls(*rows[0])

    @classmethod
    def last(cls, store: Store) -> Turn | None:
        return cls.read(store, store.runs - 1) if store.runs else None

    @classmethod
    async def begin(cls, store: Store, header: Header, value: Any) -> Turn:
        """Add a turn, which goes on from the last one that is done."""
        last, run = cls.last(store), store.runs
        if last is not None and last.header(store) == header:
            program = last.program
        else:
            store.put("program", program := run, to_json(header))
            store.set_meta("program", header)
        base = None if last is None else last.run if last.status == "done" else last.base
        counters = "{}" if last is None else last.counters_after
        store.set_meta(ENDING, None)
        store.put("run", run, run + 1)
        store.put("input", run, 0, store.dump(value))
        turn = cls(run, program, base, counters, "open", counters).put(store)
        await store.sync()
        store.runs += 1
        return turn

    def put(self, store: Store, **changes: Any) -> Turn:
        turn = attrs.evolve(self, **changes)
        store.put("turn", *attrs.astuple(turn))
        return turn

    def header(self, store: Store) -> Header:
        ((text,),) = store.query("SELECT header FROM programs WHERE id = ?", self.program)
        header: Header = from_json(text, Header)
        return header

    def input(self, store: Store) -> Any:
        return store.load(store.query("SELECT value FROM inputs WHERE run = ?", self.run)[0][0])
