"""The places where values wait: in front of a node, at a barrier, and at the output.

Each is one variable, which holds (first cell, last cell, size). A cell is [entry, next cell].
A write links a cell on in place, which needs no undoing: nothing looks past the last cell.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from ...policies import Latest
from ...stm import TVar, Tx
from .._context import Context, Trail
from .._host import START, Entry, Origin
from .._plan import QueuePlan
from .activity import BUSY, IDLE, WAITING, Activity

# A node that has become ready, and its value if it has been given one.
Turn: TypeAlias = tuple[Any, Entry | None]

_Cells: TypeAlias = tuple[Any, Any, int]

_EMPTY: _Cells = (None, None, 0)
_NO_OUTPUTS = (*_EMPTY, 0)
_MANY = 64  # values in one queue that hold the input back
_MANY_OUTPUTS = 256  # unread outputs that hold every delivery back


class Queue:
    """It tells its instance when it is crowded, and when it has room again."""

    __slots__ = ("_activity", "_bound", "_cells", "_is_tracked", "_keeps", "sampler")

    def __init__(self, activity: Activity, plan: QueuePlan) -> None:
        self.sampler = plan.join if plan.join is not None and plan.join.samples else None
        self._activity = activity
        self._cells = activity.variable(_EMPTY, plan.port.node.path, "@", plan.port.name)
        self._bound, self._is_tracked = plan.bound, plan.is_tracked
        self._keeps = plan.policy._capacity if plan.policy._drops else None

    def add(self, tx: Tx, entry: Entry) -> None:
        """Retries if the queue is full, unless this delivery has entered it: that commits whole."""
        first, last, size = self._cells.get(tx)
        if self._is_tracked and self not in (reached := entry[1].reached):
            if self._bound is not None and size >= self._bound:
                tx.retry()
            reached.append(self)
        cell = [entry, None]
        if size:
            last[1] = cell
        else:
            first = cell
        if size == self._keeps:
            first, size = first[1], size - 1
        elif size + 1 == _MANY and self._keeps is None:
            self._activity.crowds.modify(tx, lambda count: count + 1)
        self._cells.set(tx, (first, cell, size + 1))

    def take(self, tx: Tx) -> Entry | None:
        first, last, size = self._cells.get(tx)
        if not size:
            return None
        self._cells.set(tx, (first[1], last, size - 1) if size > 1 else _EMPTY)
        if size == _MANY and self._keeps is None:
            self._activity.crowds.modify(tx, lambda count: count - 1)
        if self._bound is not None:
            self._activity.unblock(tx)
        entry: Entry = first[0]
        return entry

    def size(self, tx: Tx) -> int:
        return self._cells.get(tx)[2]

    def peek(self, tx: Tx) -> Entry | None:
        first: list[Any] | None = self._cells.get(tx)[0]
        return None if first is None else first[0]

    def save(self, tx: Tx) -> list[Entry]:
        entries, (cell, _, size) = [], self._cells.get(tx)
        for _ in range(size):
            entry, cell = cell
            entries.append(entry)
        return entries

    def restore(self, tx: Tx, entries: list[Entry]) -> None:
        """Fill a private instance's queue. Nothing reads such an instance's crowds."""
        first: Any = None
        last = None
        for entry in reversed(entries):
            first = [entry, first]
            last = last or first
        self._cells.set(tx, (first, last, len(entries)))


class NodeQueue(Queue):
    """The queue at one of a node's ports."""

    __slots__ = ("_hands_over", "_node", "_status")

    def attach(self, node: object, status: TVar[str], hands_over: bool) -> None:
        """With `hands_over`, a value for the idle node goes straight into its hand."""
        self._node, self._status, self._hands_over = node, status, hands_over

    def put(self, tx: Tx, value: Any, origin: Origin, woken: list[Turn]) -> None:
        """The caller counts the nodes in `woken` as busy, and sees that they are run."""
        status = self._status.get(tx)
        if status is IDLE:
            self._status.set(tx, BUSY)
            if self._hands_over:
                return woken.append((self._node, (value, origin)))
            woken.append((self._node, None))
        elif status is WAITING:
            self._activity.resume(tx, self._status)
        return self.add(tx, (value, origin))


class LatestQueue(Queue):
    """A barrier's side that is never empty, as a read takes nothing."""

    __slots__ = ()

    def __init__(self, activity: Activity, plan: QueuePlan) -> None:
        super().__init__(activity, plan)
        assert isinstance(plan.policy, Latest)
        cell = [(plan.policy.seed, Origin(START, (), [])), None]
        self._cells = TVar((cell, cell, 1), self._cells.name)

    take = Queue.peek


def pair(tx: Tx, sides: list[Queue], cause: Origin, context: Context) -> Entry | None:
    """Take a value from each side of a barrier, if each has one."""
    for side in sides:
        if not side.size(tx):
            return None
    values, input = [], START
    trail: Trail = ()
    for side in sides:
        value, origin = side.take(tx)  # type: ignore[misc]  # there is one
        values.append(value)
        trail += origin.trail
        if origin.input > input:
            input = origin.input
    if context.log is not None:
        trail = context.post("barrier", trail, None)
    return values, Origin(input, trail, cause.reached)


class Outputs:
    """Unread outputs. They go in by the batch, and come out one by one or all together."""

    __slots__ = ("_cells", "_holds_back", "backlog")

    def __init__(self, activity: Activity, holds_back: bool) -> None:
        # After the cells: how many values they hold, and how many of the first batch are taken.
        self._cells: TVar[tuple[Any, Any, int, int]] = activity.variable(_NO_OUTPUTS, "output")
        self.backlog = activity.variable(False, "output.backlog")
        self._holds_back = holds_back

    def size(self, tx: Tx) -> int:
        return self._cells.get(tx)[2]

    def put(self, tx: Tx, values: list[Any], trail: Trail) -> None:
        first, last, size, taken = self._cells.get(tx)
        cell = [(values, trail), None]
        if size:
            last[1] = cell
        self._cells.set(tx, (first or cell, cell, size := size + len(values), taken))
        if size >= _MANY_OUTPUTS and self._holds_back:
            self.backlog.set(tx, True)

    def take(self, tx: Tx) -> list[tuple[list[Any], Trail]]:
        """The first output as a batch, if there is one."""
        first, last, size, taken = self._cells.get(tx)
        if not size:
            return []
        values, trail = first[0]
        if size == 1:
            self._cells.set(tx, _NO_OUTPUTS)
        elif taken + 1 == len(values):
            self._cells.set(tx, (first[1], last, size - 1, 0))
        else:
            self._cells.set(tx, (first, last, size - 1, taken + 1))
        if size == _MANY_OUTPUTS:
            self.backlog.set(tx, False)
        return [([values[taken]], trail)]

    def drain(self, tx: Tx) -> list[tuple[list[Any], Trail]]:
        cell, last, size, taken = self._cells.get(tx)
        if not size:
            return []
        batches = [cell[0]]
        while cell is not last:
            cell = cell[1]
            batches.append(cell[0])
        if taken:
            batches[0] = batches[0][0][taken:], batches[0][1]
        self._cells.set(tx, _NO_OUTPUTS)
        if size >= _MANY_OUTPUTS:
            self.backlog.set(tx, False)
        return batches
