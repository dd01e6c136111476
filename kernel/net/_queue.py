"""The places where values wait: in front of a task, at a barrier, and at the output."""

from __future__ import annotations

from typing import Any, TypeAlias

import attrs

from ..poles import Channel
from ..stm import TVar, Tx
from ._context import Trail


@attrs.define(eq=False)
class Origin:
    """Where a value comes from."""

    input: int  # the number of the latest input that it depends on
    trail: Trail = ()
    # The queues that its delivery entered, of those that `mark`. One delivery has one such list.
    reached: list[Queue] = attrs.Factory(list)


Entry: TypeAlias = tuple[Any, Origin]


class Queue:
    """A channel of entries that counts them.

    The channel itself never blocks a writer. A bound is the delivery's business, since a delivery
    that has found room commits whole.
    """

    __slots__ = ("_channel", "_crowds", "_keeps", "_many", "bound", "mark", "reader", "size")

    def __init__(
        self,
        channel: Any,
        name: str,
        crowds: TVar[int],
        many: int,
        *,
        bound: int | None = None,
        keeps: int | None = None,
    ) -> None:
        self._channel: Channel[Entry, Any] = channel
        self._crowds = crowds  # counts the queues that hold `many` values or more
        self._many = many if keeps is None else -1
        self._keeps = keeps  # the capacity of a channel that drops
        self.bound = bound
        self.size = TVar(0, f"{name}.size")
        self.mark = False
        self.reader: Any = None

    def put(self, tx: Tx, value: Any, origin: Origin) -> None:
        self._channel.inlet.write(tx, (value, origin))
        size = self.size.get(tx)
        if size != self._keeps:
            self.size.set(tx, size + 1)
            if size + 1 == self._many:
                self._crowds.set(tx, self._crowds.get(tx) + 1)
        if self.mark and self._keeps is None:
            origin.reached.append(self)

    def peek(self, tx: Tx) -> Entry:
        return self._channel.outlet.peek(tx)

    def take(self, tx: Tx) -> Entry:
        entry = self._channel.outlet.read(tx)
        size = self.size.get(tx)
        self.size.set(tx, size - 1)
        if size == self._many:
            self._crowds.set(tx, self._crowds.get(tx) - 1)
        return entry

    def drain(self, tx: Tx) -> list[Entry]:
        if self.size.get(tx) >= self._many > 0:
            self._crowds.set(tx, self._crowds.get(tx) - 1)
        self.size.set(tx, 0)
        return self._channel.outlet.drain(tx)
