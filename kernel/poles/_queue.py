"""The transactional queue behind every channel. Its policy keeps the values."""

from __future__ import annotations

from typing import Any, Literal, NoReturn, TypeAlias

import attrs
import trio

from ..policies import Latest, Policy
from ..stm import TVar, Tx

End: TypeAlias = Literal["inlet", "outlet"]


@attrs.frozen
class ChannelStatistics:
    """A channel's state at one moment.

    - `size`: how many values there are to read.
    - `capacity`: how many it can hold, or `None` if there is no limit.
    - `dropped`: how many values a write pushed out before anyone had read them.
    - `closed`: whether either end has closed.
    """

    size: int
    capacity: int | None
    dropped: int
    closed: bool


class Queue:
    """Values under a policy. Its calls retry and raise as those of a channel's ends do."""

    def __init__(self, policy: Policy, name: str) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"expected a policy, such as Linear() or Bounded(8), not {policy!r}")
        self.policy, self.name = policy, name
        self._capacity = policy._capacity
        # The contents are (the policy's storage, size, the closed ends). A commit runs only the
        # waiters that saw another object than it leaves. So with one object for empty, a message
        # runs one reader of any number.
        self._empty: tuple[Any, int, str] = (None, 0, "")
        seeded = (policy._push(None, policy.seed), 1, "") if isinstance(policy, Latest) else None
        self.contents = TVar(seeded or self._empty, name)
        # These exist only under the policies that need them. A blocked writer reads `_writable`
        # alone, so the traffic of a full queue does not run it.
        blocks = self._capacity is not None and not policy._drops
        self._writable = TVar[bool | None](True, f"{name}.writable") if blocks else None
        self._no: Literal[False] | None = False  # what `_writable` holds when full
        self._dropped = TVar(0, f"{name}.dropped") if policy._drops else None
        self._unread = TVar(False, f"{name}.unread") if seeded else None  # a read takes nothing

    def write(self, tx: Tx, value: Any) -> None:
        if self._writable is not None and not self._writable.get(tx):
            tx.retry()
        items, size, closed = self.contents.get(tx)
        if closed:
            refuse_write(closed)
        items, size = (
            self.policy._push(items, value),
            size + 1,
        )  # before any change, as it may raise
        if size == self._capacity:
            self._set_writable(tx, False)
        elif self._dropped is not None and size - 1 == self._capacity:
            items, size = self.policy._pop(items)[1], size - 1
            if self._unread is None or self._unread.get(tx):
                self._dropped.set(tx, self._dropped.get(tx) + 1)
            else:
                self._unread.set(tx, True)
        self.contents.set(tx, (items, size, ""))

    def read(self, tx: Tx) -> Any:
        items, size, closed = self.contents.get(tx)
        if not size:
            raise _ended(closed) if closed else tx.retry()
        value, items = self.policy._pop(items)
        if self._unread is not None:
            self._unread.set(tx, False)
            return value
        self.contents.set(tx, (items, size - 1, closed) if items or closed else self._empty)
        if size == self._capacity:
            self._set_writable(tx, True)
        return value

    def peek(self, tx: Tx) -> Any:
        items, size, closed = self.contents.get(tx)
        if not size:
            raise _ended(closed) if closed else tx.retry()
        return self.policy._pop(items)[0]

    def drain(self, tx: Tx) -> list[Any]:
        items, size, closed = self.contents.get(tx)
        values = []
        while items:
            value, items = self.policy._pop(items)
            values.append(value)
        if self._unread is not None:
            self._unread.set(tx, False)
        elif size:
            self.contents.set(tx, (None, 0, closed) if closed else self._empty)
            self._set_writable(tx, True)
        return values

    def close(self, tx: Tx, end: End) -> None:
        items, size, closed = self.contents.get(tx)
        if end == "outlet" or self._unread is not None:
            items, size = None, 0
        if end not in closed:
            self.contents.set(tx, (items, size, closed + end))
            self._set_writable(tx, True)  # for the blocked writers to be refused

    def rerun_blocked(self, tx: Tx, end: End) -> None:
        """Give those who are blocked at `end` another object that means the same."""
        items, size, closed = self.contents.get(tx)
        self._empty = (*self._empty,)
        self.contents.set(tx, (items, size, closed) if size or closed else self._empty)
        if end == "inlet" and self._writable is not None and not self._writable.get(tx):
            self._no = None
            self._set_writable(tx, False)

    def statistics(self) -> ChannelStatistics:
        _, size, closed = self.contents.value
        dropped = 0 if self._dropped is None else self._dropped.value
        return ChannelStatistics(size, self._capacity, dropped, bool(closed))

    def _set_writable(self, tx: Tx, writable: bool) -> None:
        if self._writable is not None:
            self._writable.set(tx, writable or self._no)


def refuse_write(closed: str) -> NoReturn:
    if "inlet" in closed:
        raise trio.ClosedResourceError("this channel's inlet is closed")
    raise trio.BrokenResourceError("this channel's outlet is closed")


def _ended(closed: str) -> Exception:
    if "outlet" in closed:
        return trio.ClosedResourceError("this channel's outlet is closed")
    return trio.EndOfChannel()
