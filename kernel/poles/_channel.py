"""Channels, written with the public calls of the STM alone."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, Generic, NoReturn, TypeVar, final, overload

import attrs
import trio

from ..policies import Latest, Linear, Policy
from ..stm import TVar, Tx, atomically, atomically_nowait
from ._poles import In, Out, Poles

A = TypeVar("A")
P = TypeVar("P", bound=Policy, covariant=True)

# The contents are (first cell, last cell, size, the closed ends), and a cell is [value, next cell].
# A write links a cell on in place, which needs no undoing: nothing looks past the last cell.
_EMPTY: tuple[Any, Any, int, str] = (None, None, 0, "")


@attrs.frozen
class ChannelStatistics:
    size: int
    capacity: int | None
    dropped: int  # values that a write pushed out before anyone had read them
    closed: bool


class _Queue:
    """What the two ends share.

    A blocked reader has seen `_EMPTY` and a blocked writer a false `writable`. Both come back, as
    the very same objects, so a message wakes one task however many wait.
    """

    __slots__ = ("capacity", "contents", "dropped", "unread", "writable")

    def __init__(self, policy: Policy, name: str) -> None:
        self.capacity = policy._capacity
        self.contents = TVar(_EMPTY, name)
        # Each of these is there only under the policies that need it.
        self.writable: TVar[bool] | None = None  # has room, or is closed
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
            first, last, size, _ = _EMPTY
        if end not in closed:
            self.contents.set(tx, (first, last, size, closed + end))
        if self.writable is not None:
            self.writable.set(tx, True)

    async def aclose(self, end: str) -> None:
        # trio's rule: a resource is closed even by a cancelled `aclose`.
        try:
            await atomically(self.close, end)
        except trio.Cancelled:
            atomically_nowait(self.close, end)
            raise

    def statistics(self) -> ChannelStatistics:
        _, _, size, closed = self.contents.value
        dropped = 0 if self.dropped is None else self.dropped.value
        return ChannelStatistics(size, self.capacity, dropped, bool(closed))


@final
class ChannelIn(In[A]):
    """The end of a channel that is written to."""

    __slots__ = ("_queue",)

    def __init__(self, queue: _Queue) -> None:
        self._queue = queue

    def write(self, tx: Tx, value: A) -> None:
        """Add a value. Retries while a `Bounded` or `SingleSlot` channel is full."""
        queue = self._queue
        if queue.writable is not None and not queue.writable.get(tx):
            tx.retry()
        first, last, size, closed = queue.contents.get(tx)
        if closed:
            if "inlet" in closed:
                raise trio.ClosedResourceError("this channel's inlet is closed")
            raise trio.BrokenResourceError("this channel's outlet is closed")
        cell = [value, None]
        if size:
            last[1] = cell
        else:
            first = cell
        if queue.dropped is not None and size == queue.capacity:
            first, size = first[1], size - 1
            if queue.unread is None or queue.unread.get(tx):
                queue.dropped.set(tx, queue.dropped.get(tx) + 1)
            else:
                queue.unread.set(tx, True)
        queue.contents.set(tx, (first, cell, size + 1, ""))
        if queue.writable is not None and size + 1 == queue.capacity:
            queue.writable.set(tx, False)

    def close(self, tx: Tx) -> None:
        """End the stream. Readers still get what was written. Never retries."""
        self._queue.close(tx, "inlet")

    def send(self, value: A) -> Coroutine[Any, Any, None]:
        return atomically(self.write, value)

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
        first, last, size, closed = queue.contents.get(tx)
        if not size:
            _nothing_to_read(tx, closed)
        if queue.unread is not None:
            queue.unread.set(tx, False)
        else:
            if size > 1:
                queue.contents.set(tx, (first[1], last, size - 1, closed))
            else:
                queue.contents.set(tx, (None, None, 0, closed) if closed else _EMPTY)
            if size == queue.capacity and queue.writable is not None:
                queue.writable.set(tx, True)
        value: A = first[0]
        return value

    def peek(self, tx: Tx) -> A:
        """Like `read`, but leave the value where it is."""
        first, _, size, closed = self._queue.contents.get(tx)
        if not size:
            _nothing_to_read(tx, closed)
        value: A = first[0]
        return value

    def size(self, tx: Tx) -> int:
        """How many values there are to read. Never retries."""
        return self._queue.contents.get(tx)[2]

    def drain(self, tx: Tx) -> list[A]:
        """Take all that there is, oldest first. Never retries."""
        queue = self._queue
        cell, _, size, closed = queue.contents.get(tx)
        values = []
        for _ in range(size):
            value, cell = cell
            values.append(value)
        if queue.unread is not None:
            queue.unread.set(tx, False)
        elif size:
            queue.contents.set(tx, (None, None, 0, closed) if closed else _EMPTY)
            if queue.writable is not None:
                queue.writable.set(tx, True)
        return values

    def receive(self) -> Coroutine[Any, Any, A]:
        return atomically(self.read)

    def __anext__(self) -> Coroutine[Any, Any, A]:
        return atomically(self._read_or_stop)

    def _read_or_stop(self, tx: Tx) -> A:
        try:
            return self.read(tx)
        except trio.EndOfChannel:
            raise StopAsyncIteration from None

    def receive_nowait(self) -> A:
        return atomically_nowait(self.read)

    async def aclose(self) -> None:
        """Stop reading. What is unread is abandoned, and writers get `BrokenResourceError`."""
        await self._queue.aclose("outlet")

    def statistics(self) -> ChannelStatistics:
        return self._queue.statistics()


def _nothing_to_read(tx: Tx, closed: str) -> NoReturn:
    if not closed:
        tx.retry()
    if "outlet" in closed:
        raise trio.ClosedResourceError("this channel's outlet is closed")
    raise trio.EndOfChannel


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
