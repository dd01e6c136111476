"""One inlet, and a queue of its own for each subscriber."""

from __future__ import annotations

from itertools import count
from typing import Any, Generic, TypeVar, final, overload

from ._channel import ChannelIn, ChannelOut, outside_transaction
from ._queue import End, Queue, refuse_write
from ._tmap import TMap
from .policies import Linear, Policy, SingleSlot
from .stm import TVar, Tx

A = TypeVar("A")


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
    __slots__ = ()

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
        return outside_transaction(lambda tx: self._subscribe(tx, *args, **options), remedy)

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
