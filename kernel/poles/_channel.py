"""Channels, written with the public calls of the STM alone."""

from __future__ import annotations

from typing import Any, Generic, TypeVar, final, overload

import attrs
import trio

from ..policies import Latest, Linear, Policy
from ..stm import TVar, Tx, atomically, atomically_nowait
from ._poles import In, Out, Poles

A = TypeVar("A")
P = TypeVar("P", bound=Policy, covariant=True)

# The contents are (first cell, last cell, size), and a cell is [value, next cell]. A write links
# a cell on in place, which needs no undoing: nothing looks past the last cell.
_EMPTY: tuple[Any, Any, int] = (None, None, 0)


@attrs.frozen
class ChannelStatistics:
    size: int
    capacity: int | None
    dropped: int  # values that a write pushed out before anyone had read them
    closed: bool


class _Queue:
    """What the two ends share.

    Blocked tasks have read only `readable` or `writable`. These change far less often than the
    contents do, and change back, so a message wakes one task however many wait.
    """

    __slots__ = (
        "capacity",
        "closed",
        "contents",
        "dropped",
        "drops",
        "readable",
        "unread",
        "writable",
    )

    def __init__(self, policy: Policy, name: str) -> None:
        self.capacity = policy._capacity
        self.drops = policy._drops
        self.contents = TVar(_EMPTY, name)
        self.readable = TVar(False, f"{name}.readable")  # not empty, or closed
        self.writable = TVar(True, f"{name}.writable")  # not blocking, or closed
        self.closed: TVar[frozenset[str]] = TVar(frozenset(), f"{name}.closed")
        self.dropped = TVar(0, f"{name}.dropped")
        self.unread: TVar[bool] | None = None  # only where a read takes nothing
        if isinstance(policy, Latest):
            cell = [policy.seed, None]
            self.contents = TVar((cell, cell, 1), name)
            self.readable = TVar(True, f"{name}.readable")
            self.unread = TVar(False, f"{name}.unread")

    def close(self, tx: Tx, end: str) -> None:
        self.closed.set(tx, self.closed.get(tx) | {end})
        self.readable.set(tx, True)
        self.writable.set(tx, True)
        if end == "outlet" or self.unread is not None:
            self.contents.set(tx, _EMPTY)

    async def aclose(self, end: str) -> None:
        # trio's rule: a resource is closed even by a cancelled `aclose`.
        try:
            await atomically(self.close, end)
        except trio.Cancelled:
            atomically_nowait(self.close, end)
            raise

    def statistics(self) -> ChannelStatistics:
        size = self.contents.value[2]
        return ChannelStatistics(size, self.capacity, self.dropped.value, bool(self.closed.value))


@final
class ChannelIn(In[A]):
    """The end of a channel that is written to."""

    __slots__ = ("_queue",)

    def __init__(self, queue: _Queue) -> None:
        self._queue = queue

    def write(self, tx: Tx, value: A) -> None:
        """Add a value. Retries while a `Bounded` or `SingleSlot` channel is full."""
        queue = self._queue
        blocks = queue.capacity is not None and not queue.drops
        if blocks and not queue.writable.get(tx):
            tx.retry()
        if closed := queue.closed.get(tx):
            if "inlet" in closed:
                raise trio.ClosedResourceError("this channel's inlet is closed")
            raise trio.BrokenResourceError("this channel's outlet is closed")
        first, last, size = queue.contents.get(tx)
        cell = [value, None]
        if size:
            last[1] = cell
        else:
            first = cell
            queue.readable.set(tx, True)
        if size == queue.capacity:
            first, size = first[1], size - 1
            if queue.unread is None or queue.unread.get(tx):
                queue.dropped.set(tx, queue.dropped.get(tx) + 1)
            else:
                queue.unread.set(tx, True)
        queue.contents.set(tx, (first, cell, size + 1))
        if blocks and size + 1 == queue.capacity:
            queue.writable.set(tx, False)

    def close(self, tx: Tx) -> None:
        """End the stream. Readers still get what was written. Never retries."""
        self._queue.close(tx, "inlet")

    async def send(self, value: A) -> None:
        await atomically(self.write, value)

    def send_nowait(self, value: A) -> None:
        atomically_nowait(self.write, value)

    async def aclose(self) -> None:
        await self._queue.aclose("inlet")

    def statistics(self) -> ChannelStatistics:
        return self._queue.statistics()


@final
class ChannelOut(Out[A]):
    """The end of a channel that is read from."""

    __slots__ = ("_queue",)

    def __init__(self, queue: _Queue) -> None:
        self._queue = queue

    def read(self, tx: Tx) -> A:
        """Take the oldest value. Retries while empty; raises `EndOfChannel` after the last."""
        queue = self._queue
        if not queue.readable.get(tx):
            tx.retry()
        first, last, size = queue.contents.get(tx)
        if not size:
            raise self._ended(tx)
        if queue.unread is not None:
            queue.unread.set(tx, False)
        elif size > 1:
            queue.contents.set(tx, (first[1], last, size - 1))
            if size == queue.capacity:
                queue.writable.set(tx, True)
        else:
            self._empty(tx)
        value: A = first[0]
        return value

    def peek(self, tx: Tx) -> A:
        """Like `read`, but leave the value where it is."""
        if not self._queue.readable.get(tx):
            tx.retry()
        first, _, size = self._queue.contents.get(tx)
        if not size:
            raise self._ended(tx)
        value: A = first[0]
        return value

    def drain(self, tx: Tx) -> list[A]:
        """Take all that there is, oldest first. Never retries."""
        queue = self._queue
        cell, _, size = queue.contents.get(tx)
        values = []
        for _ in range(size):
            value, cell = cell
            values.append(value)
        if queue.unread is not None:
            queue.unread.set(tx, False)
        elif size:
            self._empty(tx)
        return values

    def _empty(self, tx: Tx) -> None:
        queue = self._queue
        queue.contents.set(tx, _EMPTY)
        if not queue.closed.get(tx):
            queue.readable.set(tx, False)
        if queue.capacity is not None:
            queue.writable.set(tx, True)

    def _ended(self, tx: Tx) -> Exception:
        if "outlet" in self._queue.closed.get(tx):
            return trio.ClosedResourceError("this channel's outlet is closed")
        return trio.EndOfChannel()

    async def receive(self) -> A:
        return await atomically(self.read)

    def receive_nowait(self) -> A:
        return atomically_nowait(self.read)

    async def aclose(self) -> None:
        """Stop reading. What is unread is abandoned, and writers get `BrokenResourceError`."""
        await self._queue.aclose("outlet")

    def statistics(self) -> ChannelStatistics:
        return self._queue.statistics()


@final
@attrs.frozen(eq=False)
class Channel(Poles[A, A], Generic[A, P]):
    """A queue of `A` under the policy `P`. Make one with `open_channel`."""

    inlet: ChannelIn[A]
    outlet: ChannelOut[A]
    policy: P

    def statistics(self) -> ChannelStatistics:
        return self.inlet.statistics()


SomePolicy = TypeVar("SomePolicy", bound=Policy)


@overload
def open_channel(*, name: str = ...) -> Channel[A, Linear]: ...
@overload
def open_channel(policy: Latest[A], *, name: str = ...) -> Channel[A, Latest[A]]: ...
@overload
def open_channel(policy: SomePolicy, *, name: str = ...) -> Channel[A, SomePolicy]: ...
def open_channel(policy: Policy = Linear(), *, name: str = "channel") -> Channel[Any, Any]:  # noqa: B008
    """Make a channel. `name` labels its variables in the simulator's reports."""
    if not isinstance(policy, Policy):
        raise TypeError(f"expected a policy, such as Linear() or Bounded(8), not {policy!r}")
    queue = _Queue(policy, name)
    return Channel(ChannelIn(queue), ChannelOut(queue), policy)
