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
    """The variables that the two ends of a channel share."""

    def __init__(self, policy: Policy, name: str) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"expected a policy, such as Linear() or Bounded(8), not {policy!r}")
        self.policy, self.name = policy, name
        self.capacity = policy._capacity
        # The contents are (the policy's storage, size, the closed ends). A commit runs only the
        # waiters that saw another object than it leaves. So with one object for empty, a message
        # runs one reader of any number.
        self.empty: tuple[Any, int, str] = (None, 0, "")
        seeded = (policy._push(None, policy.seed), 1, "") if isinstance(policy, Latest) else None
        self.contents = TVar(seeded or self.empty, name)
        # These exist only under the policies that need them. A blocked writer reads `writable`
        # alone, so the traffic of a full queue does not run it.
        blocks = self.capacity is not None and not policy._drops
        self.writable = TVar[bool | None](True, f"{name}.writable") if blocks else None
        self._no: Literal[False] | None = False  # what `writable` holds when full
        self.dropped = TVar(0, f"{name}.dropped") if policy._drops else None
        self.unread = TVar(False, f"{name}.unread") if seeded else None  # a read takes nothing

    def drop_oldest(self, tx: Tx, items: Any) -> Any:
        if self.unread is not None and not self.unread.get(tx):
            self.unread.set(tx, True)
        elif self.dropped is not None:
            self.dropped.set(tx, self.dropped.get(tx) + 1)
        return self.policy._pop(items)[1]

    def close(self, tx: Tx, end: End) -> None:
        items, size, closed = self.contents.get(tx)
        if end == "outlet" or self.unread is not None:
            items, size = None, 0
        if end not in closed:
            self.contents.set(tx, (items, size, closed + end))
            self.set_writable(tx, True)  # for the blocked writers to be refused

    def rerun_blocked(self, tx: Tx, end: End) -> None:
        """Give those who are blocked at `end` another object that means the same."""
        items, size, closed = self.contents.get(tx)
        self.empty = (*self.empty,)
        self.contents.set(tx, (items, size, closed) if size or closed else self.empty)
        if end == "inlet" and self.writable is not None and not self.writable.get(tx):
            self._no = None
            self.set_writable(tx, False)

    def statistics(self) -> ChannelStatistics:
        _, size, closed = self.contents.value
        dropped = 0 if self.dropped is None else self.dropped.value
        return ChannelStatistics(size, self.capacity, dropped, bool(closed))

    def set_writable(self, tx: Tx, writable: bool) -> None:
        if self.writable is not None:
            self.writable.set(tx, writable or self._no)


def refuse_write(closed: str) -> NoReturn:
    if "inlet" in closed:
        raise trio.ClosedResourceError("this channel's inlet is closed")
    raise trio.BrokenResourceError("this channel's outlet is closed")


def ended(closed: str) -> Exception:
    if "outlet" in closed:
        return trio.ClosedResourceError("this channel's outlet is closed")
    return trio.EndOfChannel()
