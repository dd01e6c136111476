"""The state behind a channel: its queue, and the handles that keep each end open."""

from __future__ import annotations

from typing import Any, NoReturn, Self, TypeAlias

import attrs
import trio

from ..policies import Latest, Policy
from ..stm import TVar, Tx, atomically_nowait
from ._ends import refuse_in_transaction

# (first cell, last cell, size, the closed ends), where a cell is [value, next cell].
# A write links a cell on in place, which needs no undoing: nothing looks past the last cell.
Contents: TypeAlias = tuple[Any, Any, int, str]


@attrs.frozen
class ChannelStatistics:
    """A channel's state at one moment.

    - `size`: how many values there are to read.
    - `capacity`: how many it can hold, or `None` for a `Linear` channel.
    - `dropped`: how many values a write pushed out before anyone had read them.
    - `closed`: whether either end has closed.
    """

    size: int
    capacity: int | None
    dropped: int
    closed: bool


class _FreshFalse:
    """Like `False`, but each instance is a different object."""

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "False"


class Queue:
    """The state that a channel's two ends share.

    The STM wakes a task when a variable no longer holds the very object that the task saw. A
    blocked reader saw `empty` in `contents`, and a blocked writer saw `full` in `writable`. The
    queue stores those same objects again, so a message wakes one task however many wait.
    """

    __slots__ = (
        "capacity",
        "contents",
        "dropped",
        "empty",
        "full",
        "name",
        "policy",
        "unread",
        "writable",
    )

    def __init__(self, policy: Policy, name: str) -> None:
        self.policy = policy
        self.name = name
        self.capacity = policy._capacity
        self.empty: Contents = (None, None, 0, "")
        self.full: object = False
        self.contents: TVar[Contents] = TVar(self.empty, name)
        # These variables exist only under the policies that need them.
        self.writable: TVar[object] | None = None  # true if it has room, or is closed
        self.dropped: TVar[int] | None = None
        self.unread: TVar[bool] | None = None  # for `Latest`, where a read takes nothing
        if policy._drops:
            self.dropped = TVar(0, f"{name}.dropped")
        elif self.capacity is not None:
            self.writable = TVar(True, f"{name}.writable")
        if isinstance(policy, Latest):
            cell = [policy.seed, None]
            self.contents = TVar((cell, cell, 1, ""), name)
            self.unread = TVar(False, f"{name}.unread")

    def close(self, tx: Tx, end: str) -> None:
        first, last, size, closed = self.contents.get(tx)
        if end == "outlet" or self.unread is not None:
            first, last, size, _ = self.empty
        if end not in closed:
            self.contents.set(tx, (first, last, size, closed + end))
        if self.writable is not None:
            self.writable.set(tx, True)

    def wake_blocked(self, tx: Tx, end: str) -> None:
        """Make the tasks that are blocked on `end` try again, by replacing the object they saw."""
        first, last, size, closed = self.contents.get(tx)
        self.empty = (*self.empty,)
        self.contents.set(tx, (first, last, size, closed) if size or closed else self.empty)
        if end == "inlet" and self.writable is not None:
            self.full = _FreshFalse()
            self.writable.set(tx, self.writable.get(tx) or self.full)


@attrs.frozen(eq=False)
class _Share:
    """The state of one handle on an end that has been cloned."""

    is_open: TVar[bool]
    handles: TVar[int]  # how many of the end's handles are open


class Handle:
    """A handle on one end of a queue. The end closes with the last of its handles.

    Until it is cloned, a handle is its end and has no variable of its own. So a channel that is
    never cloned has nothing more to read, or to wait on, for each message.
    """

    __slots__ = ("_queue", "_share")

    _end: str

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._share: _Share | None = None

    def clone(self) -> Self:
        """Another handle on this end, which stays open until all its handles are closed.

        Never blocks. Raises `RuntimeError` inside a transaction, and `trio.ClosedResourceError` if
        this handle is closed.
        """
        refuse_in_transaction("clone")
        return atomically_nowait(self._clone)

    def is_closed(self, tx: Tx) -> bool:
        """Whether this handle, or either end of the channel, is closed. Never retries.

        After the inlet closes there may still be values to read.
        """
        if self._share is not None and not self._share.is_open.get(tx):
            return True
        return bool(self._queue.contents.get(tx)[3])

    def statistics(self) -> ChannelStatistics:
        """The whole channel's state, as seen from outside a transaction. Never blocks."""
        queue = self._queue
        _, _, size, closed = queue.contents.value
        dropped = 0 if queue.dropped is None else queue.dropped.value
        return ChannelStatistics(size, queue.capacity, dropped, bool(closed))

    def _clone(self, tx: Tx) -> Self:
        queue = self._queue
        name = f"{queue.name}.{self._end}"
        if self._share is None:
            if self._end in queue.contents.get(tx)[3]:
                self._refuse()
            # Wake the tasks that are already blocked, so that they also wait on `is_open`.
            queue.wake_blocked(tx, self._end)
            self._share = _Share(TVar(True, f"{name}.is_open"), TVar(1, f"{name}.handles"))
        elif not self._share.is_open.get(tx):
            self._refuse()
        self._share.handles.modify(tx, lambda count: count + 1)
        clone = type(self)(queue)
        clone._share = _Share(TVar(True, f"{name}.is_open"), self._share.handles)
        return clone

    def _close(self, tx: Tx) -> None:
        if (share := self._share) is not None:
            if not share.is_open.get(tx):
                return
            share.is_open.set(tx, False)
            share.handles.set(tx, left := share.handles.get(tx) - 1)
            if left:
                return
        self._queue.close(tx, self._end)

    def _refuse(self) -> NoReturn:
        raise trio.ClosedResourceError(
            f"this {self._end} is closed: give each task a `clone()` of its own before closing it"
        )
