"""Channels, written with the public calls of the STM alone."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, Generic, NoReturn, TypeVar, final, overload

import attrs
import trio

from ..policies import Latest, Linear, Policy
from ..stm import Tx, atomically
from ._ends import TxIn, TxOut, close_regardless
from ._poles import TxPoles
from ._queue import ChannelStatistics, Handle, Queue

A = TypeVar("A")
P = TypeVar("P", bound=Policy, covariant=True)


@final
class ChannelIn(Handle, TxIn[A]):
    """The end of a channel that is written to."""

    __slots__ = ()

    _end = "inlet"

    def write(self, tx: Tx, value: A) -> None:
        """Add a value. Retries while a `Bounded` or `SingleSlot` channel is full.

        Raises `trio.ClosedResourceError` if this handle is closed, and `trio.BrokenResourceError`
        if the outlet is.
        """
        if self._share is not None and not self._share.is_open.get(tx):
            self._refuse()
        queue = self._queue
        writable = queue.writable
        if writable is not None and not writable.get(tx):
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
        size += 1
        queue.contents.set(tx, (first, cell, size, ""))
        if writable is not None and size == queue.capacity:
            writable.set(tx, queue.full)

    def close(self, tx: Tx) -> None:
        """Close this handle. The last one ends the stream. Never retries.

        Readers still get what was written.
        """
        self._close(tx)


@final
class ChannelOut(Handle, TxOut[A]):
    """The end of a channel that is read from."""

    __slots__ = ()

    _end = "outlet"

    def read(self, tx: Tx) -> A:
        """Take the oldest value. Retries while empty.

        Raises `trio.EndOfChannel` after the last, and `trio.ClosedResourceError` if this handle is
        closed.
        """
        if self._share is not None and not self._share.is_open.get(tx):
            self._refuse()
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
                queue.contents.set(tx, (None, None, 0, closed) if closed else queue.empty)
            if size == queue.capacity and queue.writable is not None:
                queue.writable.set(tx, True)
        value: A = first[0]
        return value

    def peek(self, tx: Tx) -> A:
        """Like `read`, but leave the value where it is. Retries and raises as `read` does."""
        if self._share is not None and not self._share.is_open.get(tx):
            self._refuse()
        first, _, size, closed = self._queue.contents.get(tx)
        if not size:
            _nothing_to_read(tx, closed)
        value: A = first[0]
        return value

    def size(self, tx: Tx) -> int:
        """How many values there are to read. Never retries.

        It is 0 for a closed outlet, but a closed one among clones raises `ClosedResourceError`.
        """
        if self._share is not None and not self._share.is_open.get(tx):
            self._refuse()
        return self._queue.contents.get(tx)[2]

    def drain(self, tx: Tx) -> list[A]:
        """Take all that there is, oldest first. Never retries, and raises what `size` does."""
        if self._share is not None and not self._share.is_open.get(tx):
            self._refuse()
        queue = self._queue
        cell, _, size, closed = queue.contents.get(tx)
        values = []
        for _ in range(size):
            value, cell = cell
            values.append(value)
        if queue.unread is not None:
            queue.unread.set(tx, False)
        elif size:
            queue.contents.set(tx, (None, None, 0, closed) if closed else queue.empty)
            if queue.writable is not None:
                queue.writable.set(tx, True)
        return values

    def __anext__(self) -> Coroutine[Any, Any, A]:
        return atomically(self._read_or_stop)

    def _read_or_stop(self, tx: Tx) -> A:
        try:
            return self.read(tx)
        except trio.EndOfChannel:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """Close this handle, even if the call is cancelled.

        With the last one, what is unread is abandoned, and writers get `BrokenResourceError`.

        It is a checkpoint, and waits for no writer.
        """
        await close_regardless(self._close)


def _nothing_to_read(tx: Tx, closed: str) -> NoReturn:
    if not closed:
        tx.retry()
    if "outlet" in closed:
        raise trio.ClosedResourceError("this channel's outlet is closed")
    raise trio.EndOfChannel


@final
@attrs.frozen(eq=False)
class Channel(TxPoles[A, A], Generic[A, P]):
    """A queue of `A` from `inlet` to `outlet`, under `policy`. Make one with `open_channel`.

    Raises `TypeError` unless the ends belong to one channel, and `policy` is that channel's.
    """

    inlet: ChannelIn[A]
    outlet: ChannelOut[A]
    policy: P

    def __attrs_post_init__(self) -> None:
        policy = policy_between(self.inlet, self.outlet)
        if policy is None:
            raise TypeError(
                "these are not the inlet and the outlet of one channel: "
                "use open_channel(), or pair them with Poles(inlet, outlet)"
            )
        if policy is not self.policy and policy != self.policy:
            raise TypeError(
                f"these are the ends of a {policy!r} channel, not of a {self.policy!r} one: "
                "choose the policy in open_channel()"
            )

    def statistics(self) -> ChannelStatistics:
        """The channel's state, as seen from outside a transaction. Never blocks."""
        return self.inlet.statistics()


def policy_between(inlet: object, outlet: object) -> Policy | None:
    """The policy of the channel that has these two ends, or None if no channel has both."""
    if type(inlet) is ChannelIn and type(outlet) is ChannelOut and inlet._queue is outlet._queue:
        return inlet._queue.policy
    return None


SomePolicy = TypeVar("SomePolicy", bound=Policy)


@overload
def open_channel(*, name: str = ...) -> Channel[A, Linear]: ...
@overload
def open_channel(policy: Latest[A], *, name: str = ...) -> Channel[A, Latest[A]]: ...
@overload
def open_channel(policy: SomePolicy, *, name: str = ...) -> Channel[A, SomePolicy]: ...
def open_channel(policy: Policy = Linear(), *, name: str = "channel") -> Channel[Any, Any]:  # noqa: B008
    """Make a channel. `name` labels its variables in the simulator's reports.

    Never blocks. Raises `TypeError` if `policy` is not a policy.
    """
    if not isinstance(policy, Policy):
        raise TypeError(f"expected a policy, such as Linear() or Bounded(8), not {policy!r}")
    queue = Queue(policy, name)
    return Channel(ChannelIn(queue), ChannelOut(queue), policy)
