"""The transactional queue, behind every channel and every node. Its policy keeps the values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NoReturn, TypeAlias

import trio

from .policies import Latest, Policy
from .stm import TVar, Tx

End: TypeAlias = Literal["inlet", "outlet"]


class Queue:
    """Values under a policy. Its calls retry and raise as those of a channel's ends do."""

    def __init__(self, policy: Policy, name: str, storage: Policy | None = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"expected a policy, such as Linear() or Bounded(8), not {policy!r}")
        self.policy, self.name = policy, name
        self.storage = storage = storage or policy  # it keeps the values, and so gives their order
        self.capacity = policy._capacity
        self._mark = 0  # a size that a subclass wants to hear of, by `_crossed`
        # The contents are (the policy's storage, size, the closed ends). A commit runs only the
        # waiters that saw another object than it leaves. So with one object for empty, a message
        # runs one reader of any number.
        self._empty: tuple[Any, int, str] = (None, 0, "")
        seeded = (storage._push(None, policy.seed), 1, "") if isinstance(policy, Latest) else None
        self.contents = TVar(seeded or self._empty, name)
        # These exist only under the policies that need them. A blocked writer reads `writable`
        # alone, so the traffic of a full queue does not run it.
        blocks = self.capacity is not None and not policy._drops
        self.writable: TVar[bool | None] | None = TVar(True, f"{name}.writable") if blocks else None
        self._no: Literal[False] | None = False  # what `writable` holds when full
        self.dropped = TVar(0, f"{name}.dropped") if policy._drops else None
        self._unread = TVar(False, f"{name}.unread") if seeded else None  # a read takes nothing

    def write(self, tx: Tx, value: Any, waits: bool = True) -> None:
        """Unless it `waits`, it goes past a capacity that would block it."""
        if waits and self.writable is not None and not self.writable.get(tx):
            tx.retry()
        items, size, closed = self.contents.get(tx)
        if closed:
            refuse_write(closed)
        items = self.storage._push(items, value)  # before any change, as it may raise
        if self.dropped is not None and size == self.capacity:
            items = self.storage._pop(items)[1]
            if self._unread is None or self._unread.get(tx):
                self.dropped.set(tx, self.dropped.get(tx) + 1)
            else:
                self._unread.set(tx, True)
        elif (size := size + 1) == self.capacity:
            self.set_writable(tx, False)
        self.contents.set(tx, (items, size, ""))
        if size == self._mark:
            self._crossed(tx, 1)

    def extend(self, tx: Tx, values: Sequence[Any]) -> None:
        """Write many without waiting, to an open queue that keeps all values as they arrive."""
        if not values:
            return
        items, size, _ = self.contents.get(tx)
        items = self.storage._push_all(items, values)
        self.contents.set(tx, (items, size := size + len(values), ""))
        if self.capacity is not None and size >= self.capacity:
            self.set_writable(tx, False)

    def take(self, tx: Tx, waits: bool = False) -> Any:
        """Unless it `waits`, it gives `None` if there is no value."""
        items, size, closed = self.contents.get(tx)
        if not size:
            return _wait(tx, closed) if waits else None
        value, items = self.storage._pop(items)
        if self._unread is not None:
            self._unread.set(tx, False)
            return value
        self.contents.set(tx, (items, size - 1, closed) if items or closed else self._empty)
        if size == self.capacity:
            self.set_writable(tx, True)
        if size == self._mark:
            self._crossed(tx, -1)
        return value

    def peek(self, tx: Tx, waits: bool = False) -> Any:
        items, size, closed = self.contents.get(tx)
        if not size:
            return _wait(tx, closed) if waits else None
        return self.storage._first(items)

    def size(self, tx: Tx) -> int:
        return self.contents.get(tx)[1]

    def values(self, tx: Tx) -> list[Any]:
        """Like `drain`, but it takes nothing."""
        items, size, _ = self.contents.get(tx)
        return self.storage._values(items, size) if size else []

    def drain(self, tx: Tx) -> list[Any]:
        values, closed = self.values(tx), self.contents.get(tx)[2]
        if self._unread is not None:
            self._unread.set(tx, False)
        elif values:
            self.contents.set(tx, (None, 0, closed) if closed else self._empty)
            if self.capacity is not None and len(values) >= self.capacity:
                self.set_writable(tx, True)
        return values

    def close(self, tx: Tx, end: End) -> None:
        items, size, closed = self.contents.get(tx)
        if end == "outlet" or self._unread is not None:
            items, size = None, 0
        if end not in closed:
            self.contents.set(tx, (items, size, closed + end))
            self.set_writable(tx, True)  # for the blocked writers to be refused

    def rerun_blocked(self, tx: Tx, end: End) -> None:
        """Give those who are blocked at `end` another object that means the same."""
        items, size, closed = self.contents.get(tx)
        self._empty = (*self._empty,)
        self.contents.set(tx, (items, size, closed) if size or closed else self._empty)
        if end == "inlet" and self.writable is not None and not self.writable.get(tx):
            self._no = None
            self.set_writable(tx, False)

    def set_writable(self, tx: Tx, writable: bool) -> None:
        if self.writable is not None:
            self.writable.set(tx, writable or self._no)

    def _crossed(self, tx: Tx, direction: int) -> None:
        """Learn that `write` has brought the size up to `_mark`, or `take` has brought it below."""


def refuse_write(closed: str) -> NoReturn:
    if "inlet" in closed:
        raise trio.ClosedResourceError("this channel's inlet is closed")
    raise trio.BrokenResourceError("this channel's outlet is closed")


def _wait(tx: Tx, closed: str) -> NoReturn:
    if "outlet" in closed:
        raise trio.ClosedResourceError("this channel's outlet is closed")
    raise trio.EndOfChannel if closed else tx.retry()
