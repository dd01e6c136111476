"""One inlet, and a channel of its own for each subscriber."""

from __future__ import annotations

from typing import Any, Generic, TypeVar, final

import trio

from .._util import History
from ..policies import Linear, Policy
from ..stm import TVar, Tx, atomically_nowait
from ._channel import Channel, ChannelIn, ChannelOut, open_channel
from ._ends import TxIn, refuse_in_transaction

A = TypeVar("A")


class _Subscribers:
    """The inlets of the subscribers' channels, in a `History`, where adding one copies nothing."""

    def __init__(self, name: str) -> None:
        self.inlets: TVar[History[ChannelIn[Any]]] = TVar(History(), f"{name}.subscribers")
        self._sweep_at = TVar(0, f"{name}.sweep_at")
        # The gate carries no values. Its inlet is cloned and closed along with the broadcast's.
        self.gate: Channel[None, Linear] = open_channel(name=name)

    def add(self, tx: Tx, inlet: ChannelIn[Any]) -> None:
        if self.gate.outlet.is_closed(tx):
            inlet.close(tx)
            return
        inlets = self.inlets.get(tx)
        # Closed subscribers must be dropped even if nothing is written. Sweeping only when the
        # count has doubled keeps the amortised cost of a subscription constant.
        if len(inlets) >= self._sweep_at.get(tx):
            inlets = self.sweep(tx)
        self.inlets.set(tx, inlets.add(inlet))

    def sweep(self, tx: Tx) -> History[ChannelIn[Any]]:
        """Drop the subscribers that have closed, and return the rest."""
        inlets = History(inlet for inlet in self.inlets.get(tx) if not inlet.is_closed(tx))
        self.inlets.set(tx, inlets)
        self._sweep_at.set(tx, 2 * len(inlets))
        return inlets


@final
class _BroadcastIn(TxIn[A]):
    __slots__ = ("_gate", "_subscribers")

    def __init__(self, subscribers: _Subscribers, gate: ChannelIn[None]) -> None:
        self._subscribers = subscribers
        self._gate = gate

    def write(self, tx: Tx, value: A) -> None:
        """Give a value to every subscriber. With none, the value is dropped.

        Retries while a `Bounded` or `SingleSlot` subscriber is full. Raises
        `trio.ClosedResourceError` if this inlet is closed.
        """
        if self._gate.is_closed(tx):
            raise trio.ClosedResourceError("this broadcast's inlet is closed")
        someone_left = False
        for inlet in reversed(self._subscribers.inlets.get(tx)):
            try:
                inlet.write(tx, value)
            except trio.BrokenResourceError:
                someone_left = True
        if someone_left:
            self._subscribers.sweep(tx)

    def close(self, tx: Tx) -> None:
        """Close this handle. The last one ends every subscriber's stream. Never retries."""
        self._gate.close(tx)
        if self._subscribers.gate.outlet.is_closed(tx):
            for inlet in reversed(self._subscribers.inlets.get(tx)):
                inlet.close(tx)
            self._subscribers.inlets.set(tx, History())

    def is_closed(self, tx: Tx) -> bool:
        """Whether this handle is closed. Never retries."""
        return self._gate.is_closed(tx)

    def clone(self) -> _BroadcastIn[A]:
        """Another handle on this inlet, as `ChannelIn.clone` gives."""
        return _BroadcastIn(self._subscribers, self._gate.clone())


@final
class Broadcast(Generic[A]):
    """What is written to `inlet` goes to every subscriber. Make one with `open_broadcast`."""

    __slots__ = ("_inlet", "_name", "_subscribers")

    def __init__(self, *, name: str = "broadcast") -> None:
        self._name = name
        self._subscribers = _Subscribers(name)
        self._inlet: _BroadcastIn[A] = _BroadcastIn(self._subscribers, self._subscribers.gate.inlet)

    @property
    def inlet(self) -> _BroadcastIn[A]:
        """The end that is written to. A write reaches all the subscribers or none.

        It has `write`, `send`, `send_nowait`, `close`, `aclose`, `is_closed` and `clone`, as a
        channel's inlet does. For `statistics`, ask a subscriber's outlet.

        A write retries while a `Bounded` or `SingleSlot` subscriber is full, and raises
        `trio.ClosedResourceError` if this inlet is closed. With no subscriber, the value is
        dropped.
        """
        return self._inlet

    def subscribe(self, policy: Policy = Linear()) -> ChannelOut[A]:  # noqa: B008
        """An outlet for all that is written from now on, kept under `policy`. Close it to leave.

        Once the inlet has closed, the outlet has ended from the start. Never blocks. Raises
        `RuntimeError` inside a transaction, and `TypeError` if `policy` is not a policy.
        """
        refuse_in_transaction("subscribe")
        channel: Channel[A, Policy] = open_channel(policy, name=f"{self._name}.subscriber")
        atomically_nowait(self._subscribers.add, channel.inlet)
        return channel.outlet


def open_broadcast(*, name: str = "broadcast") -> Broadcast[A]:
    """Make a broadcast with no subscribers. Never blocks.

    `name` labels it in the simulator's reports.
    """
    return Broadcast(name=name)
