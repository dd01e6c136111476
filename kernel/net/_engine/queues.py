"""The places where values wait: in front of a node, at a barrier, and at the output."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from ...policies import Latest
from ...stm import TVar, Tx
from .._context import Trail
from .._host import START, Entry, Origin
from .._plan import QueuePlan
from .activity import BUSY, IDLE, WAITING, Activity

# A node that has become ready, and its value if it has been given one.
Ready: TypeAlias = tuple[Any, Entry | None]

# A queue's front, oldest first; its back, newest first; its size. Each list is (entry, rest), and
# the front is empty only if the queue is. None of it is mutated, so a snapshot need not copy it.
Contents: TypeAlias = tuple[Any, Any, int]

_EMPTY: Contents = (None, None, 0)
_NO_OUTPUTS = (None, None, 0, 0)
# A journal's order can be followed only if neither of these is ever lowered.
_MANY = 64  # values in one queue that hold the input back
_MANY_OUTPUTS = 256  # unread outputs that hold every delivery back


class Queue:
    """A queue of entries, which tells its instance when it is crowded and when it has room."""

    __slots__ = (
        "_activity",
        "_bound",
        "_is_tracked",
        "_keeps",
        "contents",
        "gives_line",
        "line",
        "sampler",
    )

    def __init__(self, activity: Activity, plan: QueuePlan, line: int = START) -> None:
        self.contents = activity.variable(_EMPTY, plan.port.node.path, "@", plan.port.name)
        self.line = line  # at a side that is paired by input, of the input whose values it holds
        self.gives_line = plan.gives_line
        self.sampler = plan.join if plan.join is not None and plan.join.samples else None
        self._activity = activity
        self._bound, self._is_tracked = plan.bound, plan.is_tracked
        self._keeps = plan.policy._capacity if plan.policy._drops else None

    def add(self, tx: Tx, entry: Entry) -> None:
        """Retries if the queue is full, unless this delivery has entered it: that commits whole."""
        front, back, size = self.contents.get(tx)
        if self._is_tracked and self not in (reached := entry[1].reached):
            if self._bound is not None and size >= self._bound:
                tx.retry()
            reached.append(self)
        if size == self._keeps:
            front, back, size = _without_first(front, back, size)
        elif size + 1 == _MANY and self._keeps is None:
            self._activity.crowds.modify(tx, lambda count: count + 1)
        self.contents.set(
            tx, (front, (entry, back), size + 1) if size else ((entry, None), None, 1)
        )

    def take(self, tx: Tx) -> Entry | None:
        front, back, size = self.contents.get(tx)
        if not size:
            return None
        entry: Entry = front[0]
        if front[1] is not None:  # the usual case, without the cost of a call
            self.contents.set(tx, (front[1], back, size - 1))
        else:
            self.contents.set(tx, _without_first(front, back, size) if back else _EMPTY)
        if size == _MANY and self._keeps is None:
            self._activity.crowds.modify(tx, lambda count: count - 1)
        if self._bound is not None:
            self._activity.unblock(tx)
        return entry

    def discard(self, tx: Tx) -> int:
        """Give up a queue that nothing will write to again. Returns how many values it held."""
        size = self.contents.get(tx)[2]
        if size >= _MANY and self._keeps is None:
            self._activity.crowds.modify(tx, lambda count: count - 1)
        return size

    def size(self, tx: Tx) -> int:
        return self.contents.get(tx)[2]

    def peek(self, tx: Tx) -> Entry | None:
        front: tuple[Entry, Any] | None = self.contents.get(tx)[0]
        return None if front is None else front[0]

    def first(self, tx: Tx) -> Any:
        """The oldest value, which must exist."""
        return self.contents.get(tx)[0][0][0]

    def lines(self, tx: Tx) -> Iterator[int]:
        """The line of each value's input."""
        return (origin.line for _, origin in entries_of(self.contents.get(tx)))


def entries_of(contents: Contents) -> list[Entry]:
    """A queue's entries, oldest first."""
    front: list[Entry] = []
    back: list[Entry] = []
    for entries, rest in (front, contents[0]), (back, contents[1]):
        while rest is not None:
            entry, rest = rest
            entries.append(entry)
    return front + back[::-1]


def contents_of(entries: list[Entry]) -> Contents:
    front: Any = None
    for entry in reversed(entries):
        front = entry, front
    return front, None, len(entries)


def _without_first(front: Any, back: Any, size: int) -> Contents:
    if (front := front[1]) is None:
        while back is not None:
            front, back = (back[0], front), back[1]
    return front, back, size - 1


class NodeQueue(Queue):
    """The queue at one of a node's ports."""

    __slots__ = ("_hands_over", "_node", "_status")

    def attach(self, node: Any, status: TVar[str], hands_over: bool) -> None:
        """With `hands_over`, a value for the idle node goes straight into its hand."""
        self._node, self._status, self._hands_over = node, status, hands_over

    def put(self, tx: Tx, value: Any, origin: Origin, woken: list[Ready]) -> None:
        """The caller counts the nodes in `woken` as busy, and sees that they are run."""
        status = self._status.get(tx)
        if status is IDLE:
            self._status.set(tx, BUSY)
            if self._hands_over:
                self._node.next_line = origin.line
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
        seed = plan.policy.seed, Origin(START, START, (), [])
        self.contents = TVar(((seed, None), None, 1), self.contents.name)

    take = Queue.peek


class Outputs:
    """Unread outputs. They go in by the batch, and come out one by one or all together."""

    __slots__ = ("_cells", "_holds_back", "backlog")

    def __init__(self, activity: Activity, holds_back: bool) -> None:
        # The first and last cell, how many values they hold, and how many of the first are taken.
        # A cell is [batch, next cell]. To link one on needs no undoing: none is read past the last.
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
