"""Channels and broadcasts, which are handles on queues, and the ways to read and join them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from typing import Any, Generic, NoReturn, Protocol, Self, TypeVar, final, overload

import attrs
import trio

from ._ends import In, Out, Poles, TxIn, TxOut, TxPoles, close_regardless, prefix, suffix
from ._queue import End, Queue, refuse_write
from ._threads import local
from ._tmap import TMap
from ._util import open_plain_nursery
from .policies import Latest, Linear, Policy, SingleSlot
from .stm import TVar, Tx, atomically, atomically_nowait

__all__ = [
    "Broadcast",
    "Channel",
    "ChannelIn",
    "ChannelOut",
    "ChannelStatistics",
    "In",
    "Out",
    "Poles",
    "open_broadcast",
    "open_channel",
    "pipe",
    "prefix",
    "select",
    "suffix",
]

A = TypeVar("A")
B = TypeVar("B", covariant=True)
C = TypeVar("C")
P = TypeVar("P", bound=Policy, covariant=True)
SomePolicy = TypeVar("SomePolicy", bound=Policy)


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


def _outside_transaction(fn: Callable[[Tx], A], remedy: str) -> A:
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
        return _outside_transaction(self._clone, remedy)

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
        self._share.handles.modify(tx, lambda handles: handles + 1)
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


class _Fan(Queue):
    """A queue that passes each value on at once. It is writable while no subscriber is full.

    The subscribers keep that count. A blocked writer that looked at each of them instead would run
    again, through all of them, whenever one made room.
    """

    def __init__(self, name: str) -> None:
        super().__init__(SingleSlot(), name)
        self.capacity = None
        self.subscribers: TMap[int, ChannelIn[Any]] = TMap(name=f"{name}.subscribers")
        self.numbers = count()
        self._full = TVar(0, f"{name}.full")

    def close(self, tx: Tx, end: End) -> None:
        super().close(tx, end)
        for _, inlet in self.subscribers.items(tx):
            inlet.close(tx)

    def count_full(self, tx: Tx, change: int) -> None:
        self._full.set(tx, full := self._full.get(tx) + change)
        self.set_writable(tx, not full)


class _FanIn(ChannelIn[A]):  # type: ignore[misc]
    _queue: _Fan

    def write(self, tx: Tx, value: A) -> None:
        fan = self._open_queue(tx)
        tx.check(fan.writable and fan.writable.get(tx))
        if closed := fan.contents.get(tx)[2]:
            refuse_write(closed)
        with tx.savepoint():  # a `Priority` may refuse the value, and the caller may catch that
            for _, inlet in self._queue.subscribers.items(tx):
                inlet.write(tx, value)


class _Subscription(Queue):
    def __init__(self, policy: Policy, fan: _Fan) -> None:
        super().__init__(policy, f"{fan.name}.subscriber")
        self._fan, self.number = fan, next(fan.numbers)

    def close(self, tx: Tx, end: End) -> None:
        super().close(tx, end)
        self._fan.subscribers.pop(tx, self.number, None)

    def set_writable(self, tx: Tx, writable: bool) -> None:
        if self.writable is not None and self.writable.get(tx) != writable:
            self.writable.set(tx, writable)
            self._fan.count_full(tx, -1 if writable else 1)


@final
class Broadcast(Generic[A]):
    """What is written to `inlet` goes to every subscriber. Make one with `open_broadcast`."""

    __slots__ = ("_fan", "_inlet")

    def __init__(self, *, name: str = "broadcast") -> None:
        self._fan = _Fan(name)
        self._inlet: ChannelIn[A] = _FanIn(self._fan)

    @property
    def inlet(self) -> ChannelIn[A]:
        """The end that is written to. A write reaches all the subscribers or none.

        It retries while a subscriber that blocks is full. With no subscriber, the value is dropped.
        The inlet holds nothing, so ask a subscriber's outlet for `statistics`.
        """
        return self._inlet

    @overload
    def subscribe(self, policy: Policy = ...) -> ChannelOut[A]: ...
    @overload
    def subscribe(self, tx: Tx, /, policy: Policy = ...) -> ChannelOut[A]: ...
    def subscribe(self, *args: Any, **options: Any) -> ChannelOut[A]:
        """An outlet for all that is written from now on, kept under `policy`. Close it to leave.

        In a transaction, call `subscribe(tx, policy)`. The default is `Linear()`. Once the inlet
        has closed, the outlet has ended from the start. Never blocks or retries. Raises `TypeError`
        if `policy` is not a policy.
        """
        if args and isinstance(args[0], Tx):
            return self._subscribe(*args, **options)
        remedy = "in a transaction, `subscribe` takes `tx` first: `subscribe(tx, policy)`"
        return _outside_transaction(lambda tx: self._subscribe(tx, *args, **options), remedy)

    def subscriber_count(self, tx: Tx) -> int:
        """How many subscribers a write would reach. Never retries."""
        return self._fan.subscribers.size(tx)

    def _subscribe(self, tx: Tx, policy: Policy = Linear()) -> ChannelOut[A]:  # noqa: B008
        queue = _Subscription(policy, self._fan)
        if self._fan.contents.get(tx)[2]:
            queue.close(tx, "inlet")
        else:
            self._fan.subscribers.set(tx, queue.number, ChannelIn(queue))
        return ChannelOut(queue)


def open_broadcast(*, name: str = "broadcast") -> Broadcast[A]:
    """Make a broadcast with no subscribers. Never blocks.

    `name` labels it in the simulator's reports.
    """
    return Broadcast(name=name)


class _Readable(Protocol[B]):
    def read(self, tx: Tx, /) -> B: ...


def select(tx: Tx, *outlets: _Readable[B]) -> tuple[int, B]:
    """Take one value from the first outlet that has one, and return `(index, value)`.

    It passes over outlets that have ended, and retries while the rest are empty. Raises
    `trio.EndOfChannel` once all have ended, `trio.ClosedResourceError` on reaching an outlet that
    was itself closed, and `TypeError` if an outlet has no `read(tx)`.
    """
    for outlet in outlets:
        if not hasattr(outlet, "read"):
            raise TypeError(
                f"select takes outlets that have `read(tx)`, not {outlet!r}: "
                "pass a channel's `.outlet`, and feed any other source into a channel"
            )
    ended = 0
    for index, outlet in enumerate(outlets):
        try:
            with tx.savepoint():
                taken = tx.or_else(partial(_take, outlet), lambda tx: None)
        except trio.EndOfChannel:
            ended += 1
        else:
            if taken is not None:
                return index, taken[0]
    tx.check(ended == len(outlets))
    raise trio.EndOfChannel


def _take(outlet: _Readable[B], tx: Tx) -> tuple[B]:
    return (outlet.read(tx),)


@asynccontextmanager
async def pipe(
    left: Poles[A, B], make_right: Callable[[ChannelOut[B]], Out[C]]
) -> AsyncIterator[Poles[A, C]]:
    """Pump `left` into a linear channel, and give that channel's outlet to `make_right`.

    The right side may read any number of values for each that it emits. Closing the inlet drains
    through. Leaving the block stops the pump, and abandons what is unread.

    Use it with `async with`. Entering does not block. An error in receiving from `left` cancels the
    block, and is raised from it.
    """
    between: Channel[B, Linear] = open_channel(name="pipe")
    right = make_right(between.outlet)

    async def pump() -> None:
        async for value in left.outlet:
            try:
                between.inlet.send_nowait(value)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                return  # the right side wants no more, or the block has ended
        await between.inlet.aclose()

    async with open_plain_nursery() as nursery:
        nursery.start_soon(pump)
        try:
            yield Poles(left.inlet, right)
        finally:
            nursery.cancel_scope.cancel()
            # A reader that outlives the block would otherwise wait for the pump for ever.
            atomically_nowait(between.inlet.close)
