"""Channels: handles on the two ends of a queue."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, Generic, NoReturn, Self, TypeVar, final, overload

import attrs
import trio

from ._ends import TxIn, TxOut, TxPoles, close_regardless
from ._queue import End, Queue
from ._threads import local
from .policies import Latest, Linear, Policy
from .stm import TVar, Tx, atomically, atomically_nowait

A = TypeVar("A")
P = TypeVar("P", bound=Policy, covariant=True)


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


def outside_transaction(fn: Callable[[Tx], A], remedy: str) -> A:
    """`atomically_nowait(fn)`, with a message of its own for a call from a transaction."""
    if local.state.tx is not None:
        raise RuntimeError(remedy)
    return atomically_nowait(fn)


@attrs.frozen(eq=False)
class _Share:
    """The state of one handle on an end that has been cloned."""

    is_open: TVar[bool]
    handles: TVar[int]  # how many of the end's handles are open


class _Handle:
    """A handle on one end of a queue. The end closes with the last of its handles.

    Until it is cloned, a handle is its end and has no variable of its own. So a channel that is
    never cloned has nothing more to read, or to wait on, for each message.
    """

    __slots__ = ("_queue", "_share")

    _end: End

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._share: _Share | None = None

    def clone(self) -> Self:
        """Another handle on this end, which stays open until all its handles are closed.

        Never blocks. Raises `RuntimeError` inside a transaction, and `trio.ClosedResourceError` if
        this handle is closed.
        """
        remedy = "`clone()` cannot be part of a transaction: call it before the transaction"
        return outside_transaction(self._clone, remedy)

    def is_closed(self, tx: Tx) -> bool:
        """Whether this handle, or either end of the channel, is closed. Never retries.

        After the inlet closes there may still be values to read.
        """
        if self._share is not None and not self._share.is_open.get(tx):
            return True
        return bool(self._queue.contents.get(tx)[2])

    def statistics(self) -> ChannelStatistics:
        """The whole channel's state, as seen from outside a transaction. Never blocks."""
        queue = self._queue
        _, size, closed = queue.contents.value
        dropped = 0 if queue.dropped is None else queue.dropped.value
        return ChannelStatistics(size, queue.capacity, dropped, bool(closed))

    def _open_queue(self, tx: Tx) -> Queue:
        if self._share is not None and not self._share.is_open.get(tx):
            self._refuse()
        return self._queue

    def _clone(self, tx: Tx) -> Self:
        queue = self._open_queue(tx)
        name = f"{queue.name}.{self._end}"
        if self._share is None:
            if self._end in queue.contents.get(tx)[2]:
                self._refuse()
            queue.rerun_blocked(tx, self._end)  # so that they also wait on `is_open`
            self._share = _Share(TVar(True, f"{name}.is_open"), TVar(1, f"{name}.handles"))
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


@final
class ChannelIn(_Handle, TxIn[A]):
    """The end of a channel that is written to."""

    __slots__ = ()

    _end = "inlet"

    def write(self, tx: Tx, value: A) -> None:
        """Add a value. Retries while the channel is full, unless its policy drops values.

        Raises `trio.ClosedResourceError` if this handle is closed, and `trio.BrokenResourceError`
        if the outlet is.
        """
        (self._queue if self._share is None else self._open_queue(tx)).write(tx, value)

    def close(self, tx: Tx) -> None:
        """Close this handle. The last one ends the stream. Never retries.

        Readers still get what was written.
        """
        self._close(tx)


@final
class ChannelOut(_Handle, TxOut[A]):
    """The end of a channel that is read from."""

    __slots__ = ()

    _end = "outlet"

    def read(self, tx: Tx) -> A:
        """Take the next value. Retries while empty.

        Raises `trio.EndOfChannel` after the last, and `trio.ClosedResourceError` if this handle is
        closed.
        """
        value: A = (self._queue if self._share is None else self._open_queue(tx)).take(tx, True)
        return value

    def peek(self, tx: Tx) -> A:
        """Like `read`, but leave the value where it is. Retries and raises as `read` does."""
        value: A = self._open_queue(tx).peek(tx, True)
        return value

    def size(self, tx: Tx) -> int:
        """How many values there are to read. Never retries.

        It is 0 for a closed outlet, but a closed one among clones raises `ClosedResourceError`.
        """
        return self._open_queue(tx).size(tx)

    def drain(self, tx: Tx) -> list[A]:
        """Take all that there is, in order. Never retries, and raises what `size` does."""
        return self._open_queue(tx).drain(tx)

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
    queue = Queue(policy, name)
    return Channel(ChannelIn(queue), ChannelOut(queue), policy)
