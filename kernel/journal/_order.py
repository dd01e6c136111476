"""The order of one run's commits: enforced for as long as it is known, and then recorded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from weakref import WeakValueDictionary

import attrs
import trio

from .._events import Audience, Event
from ..errors import Suspended
from ..net import Run, controls_of
from ..stm import TVar, Tx
from ._store import Store, from_json


class Unfinished(Suspended):
    """A replay has come to the end of what was recorded."""

    def __init__(self) -> None:
        super().__init__("the recorded run is unfinished: its `plumb run` command goes on with it")


class Order:
    """Makes a run's commits follow the recorded order, and records those that come after it."""

    def __init__(self, store: Store, run: int, writes: bool) -> None:
        self._store = store
        self._run = run
        self._writes = writes
        self.position = 0
        self.overran = False  # a replay has wanted a commit past the end
        self.is_recording = False  # the last commit was a new one
        self._recorded: Iterator[str] = iter(())
        self.next: str | None = None
        self.caught_up = TVar(True, "journal.caught up")
        # A variable for each waiting path, so that a commit wakes only the task that is next.
        self._wakeups: MutableMapping[str, TVar[int]] = {}
        self.unwatched: Run | None = None  # it can stall only once a task waits for the order
        self.user_acted = trio.Event()  # set when the run's user sends, closes or receives
        self.held_back = 0  # tasks that wait for the user to read events

    def follow(self, chunks: Iterable[tuple[int, str]], cut: int | None) -> None:
        """With `cut`, only that many commits are enforced, and the rest are then deleted."""
        self._recorded = self._read(chunks, cut)
        self.next = next(self._recorded, None)
        self.caught_up = TVar(self.next is None, "journal.caught up")

    def take_turn(self, tx: Tx, path: str) -> None:
        """Retry until `path` is next. Call it last in a transaction, as it cannot be undone."""
        if self.next is None:
            if not self._writes:
                self.overran = True
                raise Unfinished
            self._store.put_commit(self._run, self.position, path)
            self.is_recording = True
        elif self.next != path:
            self._wakeups = self._wakeups or WeakValueDictionary()  # which is slow to make
            self._wakeups.setdefault(path, TVar(0, f"journal.turn of {path}")).get(tx)
            self.wait_for_end(tx)
        else:
            self.next = next(self._recorded, None)
            if self.next is None:
                self.caught_up.set(tx, True)
            elif (wakeup := self._wakeups.get(self.next)) is not None:
                wakeup.set(tx, self.position + 1)
        self.position += 1

    def wait_for_end(self, tx: Tx) -> None:
        if not self.caught_up.get(tx):
            if (run := self.unwatched) is not None:
                self.unwatched = None
                controls_of(run).nursery.start_soon(self._watch, run)
            tx.retry()

    async def _watch(self, run: Run) -> None:
        """Raise if the run stalls before the end of the recorded order, unless it awaits its user.

        No call starts until the order has caught up, so nothing else can be holding the run back.
        """
        from trio.testing import wait_all_tasks_blocked

        while not self.caught_up.value:
            user_acted = self.user_acted = trio.Event()
            await wait_all_tasks_blocked()
            position = self.position
            await wait_all_tasks_blocked()  # another task that waited for this may have moved
            if self.position != position or self.caught_up.value or user_acted.is_set():
                continue
            if not (self.held_back or controls_of(run).waits_for_user(self.next)):
                raise self._store.damaged(f"the run cannot make commit {position}, by {self.next}")
            await user_acted.wait()

    def _read(self, chunks: Iterable[tuple[int, str]], cut: int | None) -> Iterator[str]:
        store, run, start = self._store, self._run, 0
        for first, text in chunks:
            if first != start or not (paths := from_json(text, list[str])):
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


@attrs.frozen(eq=False, repr=False)
class Reader:
    """An audience that is slow to read is one more way for a run to await its user."""

    _audience: Audience
    _order: Order

    def hears(self, agent: str, path: str) -> bool:
        return self._audience.hears(agent, path)

    def tell(self, event: Event) -> None:
        self._audience.tell(event)

    async def wait_for_room(self) -> None:
        self._order.held_back += 1
        try:
            await self._audience.wait_for_room()
        finally:
            self._order.held_back -= 1
            self._order.user_acted.set()
