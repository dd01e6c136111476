"""The places where values wait: in front of a task, at a barrier, and at the output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from ...halt import HaltChannel, open_halt_channel
from ...poles import Channel, open_channel
from ...policies import Latest, Linear
from ...stm import TVar, Tx
from .._plan import QueuePlan
from .context import Trail

if TYPE_CHECKING:
    from .instance import Instance

START = -1  # the input number of values that depend on no input
_MANY = 64  # values in one queue that hold the input back
_MANY_OUTPUTS = 256  # unread outputs that hold every delivery back


@attrs.define(eq=False, repr=False)
class Origin:
    """Where a value comes from."""

    input: int  # the number of the latest input that it depends on
    trail: Trail
    # The queues that its delivery entered, of those that `mark`. One delivery has one such list.
    reached: list[Queue]


Entry: TypeAlias = tuple[Any, Origin]


class Queue:
    """A channel of entries, that tells its instance when it is crowded and when it has room.

    The channel itself never blocks a writer. A bound is the delivery's business, since a delivery
    that has found room commits whole.
    """

    __slots__ = ("_inlet", "_instance", "_many", "bound", "join", "mark", "outlet", "reader")

    def __init__(self, instance: Instance, plan: QueuePlan) -> None:
        policy, drops = plan.policy, plan.policy._drops
        if isinstance(policy, Latest):
            policy = Latest((policy.seed, Origin(START, (), [])))
        name = f"{instance.context.prefix}{plan.port.node.path}@{plan.port.name}"
        channel: Channel[Entry, Any] = open_channel(policy if drops else Linear(), name=name)
        self._inlet, self.outlet = channel.inlet, channel.outlet
        self._instance = instance
        self._many = -1 if drops else _MANY
        self.bound = None if drops else policy._capacity
        self.join = plan.join
        self.mark = plan.marks and not drops
        self.reader: Any = None  # its actor, if it is not a barrier's

    def put(self, tx: Tx, value: Any, origin: Origin) -> None:
        self._inlet.write(tx, (value, origin))
        if self.outlet.size(tx) == self._many:
            self._instance.crowds.modify(tx, lambda count: count + 1)
        if self.mark:
            origin.reached.append(self)

    def take(self, tx: Tx) -> Entry | None:
        if not (size := self.outlet.size(tx)):
            return None
        if size == self._many:
            self._instance.crowds.modify(tx, lambda count: count - 1)
        if self.bound is not None:
            self._instance.unblock(tx)
        return self.outlet.read(tx)


class Outputs:
    """A halt channel of unread outputs. They go in by the batch, and come out as is wanted."""

    def __init__(self, name: str) -> None:
        self._batches: HaltChannel[tuple[list[Any], Trail]] = open_halt_channel(name=name)
        self._taken = TVar(0, f"{name}.taken")  # from the first batch
        self.size = TVar(0, f"{name}.size")
        self.backlog = TVar(False, f"{name}.backlog")
        self.holds_back = True

    def put(self, tx: Tx, values: list[Any], trail: Trail) -> None:
        self._batches.inlet.write(tx, (values, trail))
        self.size.set(tx, size := self.size.get(tx) + len(values))
        if size >= _MANY_OUTPUTS and self.holds_back:
            self.backlog.set(tx, True)

    def take(self, tx: Tx) -> list[tuple[list[Any], Trail]]:
        """One output, as a batch. There must be one."""
        (values, trail), taken = self._batches.outlet.peek(tx), self._taken.get(tx)
        if taken + 1 == len(values):
            self._batches.outlet.read(tx)
        if len(values) > 1:
            self._taken.set(tx, (taken + 1) % len(values))
        self.size.set(tx, size := self.size.get(tx) - 1)
        if size == _MANY_OUTPUTS - 1:
            self.backlog.set(tx, False)
        return [([values[taken]], trail)]

    def drain(self, tx: Tx) -> list[tuple[list[Any], Trail]]:
        batches = self._batches.outlet.drain(tx)
        if taken := self._taken.get(tx):
            batches[0] = batches[0][0][taken:], batches[0][1]
            self._taken.set(tx, 0)
        self.size.set(tx, 0)
        self.backlog.set(tx, False)
        return batches
