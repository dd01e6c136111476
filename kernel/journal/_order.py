"""The order of one run's commits: enforced for as long as it is known, and then recorded."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakValueDictionary

import msgspec

from ..errors import Suspended
from ..stm import TVar, Tx
from ._store import Store


class Unfinished(Suspended):
    """A replay has come to the end of what was recorded."""

    def __init__(self) -> None:
        super().__init__("the recorded run is unfinished: its `plumb run` command goes on with it")


class Order:
    """With `cut`, only that many commits are enforced, and the rest are then deleted."""

    def __init__(
        self, store: Store, run: int, *, known: bool, cut: int | None, writes: bool
    ) -> None:
        self._store = store
        self._run = run
        self._cut = cut
        self._writes = writes
        self.position = 0
        self.overran = False  # a replay has wanted a commit past the end
        self.is_recording = False  # the last commit was a new one
        self._recorded = self._read() if known else iter(())
        self._next = next(self._recorded, None)
        self.caught_up = TVar(self._next is None, "journal.caught up")
        # One for each path that waits, so that a commit wakes only the task whose turn is next.
        self._bells: WeakValueDictionary[str, TVar[int]] = WeakValueDictionary()

    def take_turn(self, tx: Tx, path: str) -> None:
        """The last act of a transaction, so that nothing here is ever undone."""
        if self._next is None:
            if not self._writes:
                self.overran = True
                raise Unfinished
            self._store.put_commit(self._run, self.position, path)
            self.is_recording = True
        elif self._next != path:
            self._bells.setdefault(path, TVar(0, f"journal.turn of {path}")).get(tx)
            self.caught_up.get(tx)
            tx.retry()
        else:
            self._next = next(self._recorded, None)
            if self._next is None:
                self.caught_up.set(tx, True)
            elif (next_bell := self._bells.get(self._next)) is not None:
                next_bell.set(tx, self.position + 1)
        self.position += 1

    def _read(self) -> Iterator[str]:
        store, run, cut, start = self._store, self._run, self._cut, 0
        sql = "SELECT paths FROM commits WHERE run = ? AND start = ?"
        while rows := store.query(sql, run, start):
            paths = msgspec.json.decode(rows[0][0])
            if cut is not None and start + len(paths) >= cut:
                yield from paths[: cut - start]
                store.put("cut commits", run, start)
                store.put("commits", run, start, paths[: cut - start])
                store.put("cut calls", run, cut)
                store.put("cut", None, run)
                return
            yield from paths
            start += len(paths)
