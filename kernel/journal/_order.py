"""The order of one run's commits: enforced for as long as it is known, and then recorded."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakValueDictionary

from ..errors import Suspended
from ..stm import TVar, Tx
from ._store import JournalError, Store, from_json

_PATHS = list[str]


class Unfinished(Suspended):
    """A replay has come to the end of what was recorded."""

    def __init__(self) -> None:
        super().__init__("the recorded run is unfinished: its `plumb run` command goes on with it")


class Order:
    """Makes a run's commits follow the recorded order, and records those that come after it.

    With `cut`, only that many commits are enforced, and the rest are then deleted.
    """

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
        self.next = next(self._recorded, None)
        self.caught_up = TVar(self.next is None, "journal.caught up")
        # A variable for each waiting path, so that a commit wakes only the task that is next.
        self._wakeups: WeakValueDictionary[str, TVar[int]] = WeakValueDictionary()

    def take_turn(self, tx: Tx, path: str) -> None:
        """Retry until `path` is next. Call it last in a transaction, as it cannot be undone."""
        if self.next is None:
            if not self._writes:
                self.overran = True
                raise Unfinished
            self._store.put_commit(self._run, self.position, path)
            self.is_recording = True
        elif self.next != path:
            self._wakeups.setdefault(path, TVar(0, f"journal.turn of {path}")).get(tx)
            self.caught_up.get(tx)
            tx.retry()
        else:
            self.next = next(self._recorded, None)
            if self.next is None:
                self.caught_up.set(tx, True)
            elif (wakeup := self._wakeups.get(self.next)) is not None:
                wakeup.set(tx, self.position + 1)
        self.position += 1

    def diverged(self) -> JournalError:
        return self._store.damaged(f"the run cannot make commit {self.position}, by {self.next}")

    def _read(self) -> Iterator[str]:
        store, run, cut, start = self._store, self._run, self._cut, 0
        for first, text in store.commits(run):
            if first != start or not (paths := from_json(text, _PATHS)):
                raise store.damaged(f"commit {start} is missing")
            if cut is not None and start + len(paths) >= cut:
                yield from paths[: cut - start]
                store.put("cut commits", run, start)
                store.put("commits", run, start, paths[: cut - start])
                store.put("cut calls", run, cut)
                store.put("cut", None, run)
                return
            yield from paths
            start += len(paths)
