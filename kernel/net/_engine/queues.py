"""The places where values wait, and what they tell their instance: whether it has work, and room.

A node counts as busy from the commit that gives it something to do, until a commit of its own finds
that it can do nothing. So the count is zero only when nothing can move.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Final, TypeAlias, TypeVar

import attrs

from ..._queue import Queue
from ...errors import Fatal, RunError, Suspended
from ...policies import Policy
from ...stm import TVar, Tx, in_simulation
from .._context import START, Context, Entry, Origin
from .._plan import Plan, QueuePlan

T = TypeVar("T")

# A node that has become ready, and its value if it has been given one.
Ready: TypeAlias = tuple[Any, Entry | None]

# Values in one queue that hold the input back. A journal's order could not be followed with fewer.
_MANY = 64

# A node's status.
IDLE: Final = "idle"  # it has no value in hand, and no task
BUSY: Final = "busy"
WAITING: Final = "waiting"  # in the middle of a step, for room in a queue or for an answer
STOPPED: Final = "stopped"  # in the middle of a step, as the run is suspended


class _Forking(Policy):
    """Storage that nothing mutates, so that many instances can go on from one snapshot of it.

    It is a front, oldest first and never empty, and a back, newest first. Each is (value, rest).
    """

    def _push(self, items: Any, value: Any) -> Any:
        return ((value, None), None) if items is None else (items[0], (value, items[1]))

    def _pop(self, items: Any) -> tuple[Any, Any]:
        (value, front), back = items
        if front is None:
            while back is not None:
                front, back = (back[0], front), back[1]
        return value, front and (front, back)

    _values = Policy._popped


_FORKING = _Forking()


@attrs.frozen(eq=False, repr=False)
class _Saved:
    """A queue's entries. To copy them for each value would make a backlog quadratic."""

    contents: tuple[Any, int, str]

    def __iter__(self) -> Iterator[Entry]:
        return iter(_FORKING._values(*self.contents[:2]))


class Activity:
    """An instance's queues, and what they tell it."""

    def __init__(self, plan: Plan, context: Context, private: bool) -> None:
        self.plan, self.context, self.private = plan, context, private
        self.prefix = context.prefix if in_simulation() else ""  # of names, which only that shows
        # Waiters read `quiet`, not `_busy`, which changes with most commits.
        self._busy = self.variable(0, "busy nodes")
        self.quiet = self.variable(True, "quiet")
        self.crowds = self.variable(0, "crowded queues")
        self.blocked: TVar[tuple[TVar[str], ...]] = self.variable((), "blocked")  # their statuses
        self.failure: TVar[RunError | None] = self.variable(None, "failure")
        self.ending = self.variable("", "ending")  # "failure", or the end of the run that is closed
        self.cutoff: int | None = None  # work on this input, and later ones, is abandoned
        self.queues = [PortQueue(self, queue) for queue in plan.queues]

    def variable(self, value: T, name: str) -> TVar[T]:
        return TVar(value, self.prefix + name)

    def add_busy(self, tx: Tx, change: int) -> None:
        before = self._busy.get(tx)
        self._busy.set(tx, before + change)
        if not before or not before + change:
            self.quiet.set(tx, before != 0)

    def resume(self, tx: Tx, status: TVar[str]) -> None:
        """Let a node that waits in the middle of a step look again."""
        if status.get(tx) is WAITING:
            status.set(tx, BUSY)
            self.add_busy(tx, 1)

    def unblock(self, tx: Tx) -> None:
        """Resume the nodes that wait for room in a bounded queue."""
        if blocked := self.blocked.get(tx):
            self.blocked.set(tx, ())
            for status in blocked:
                self.resume(tx, status)

    def fail(self, tx: Tx, error: RunError, input: int) -> None:
        """Note a failure. The earliest input's is reported, and a suspension only if alone."""
        known = self.failure.get(tx)
        earliest = self.cutoff is None or input < self.cutoff
        outranks = isinstance(error, Fatal) or (earliest and not isinstance(error, Suspended))
        if known is None or (outranks and not isinstance(known, Fatal)):
            self.failure.set(tx, error)
            self.ending.set(tx, self.ending.get(tx) or "failure")
        # Wake blocked nodes: one that drops its value may have earlier inputs queued behind it.
        self.unblock(tx)


class PortQueue(Queue):
    """A queue of entries, which tells its instance when it is crowded and when it has room."""

    # At a node's port:
    node: Any
    status: TVar[str]
    hands_over: bool  # a value for the idle node goes straight into its hand

    def __init__(self, activity: Activity, plan: QueuePlan, line: int = START) -> None:
        storage = _FORKING if activity.private or activity.context.turn is not None else None
        super().__init__(plan.kept_by, activity.prefix + plan.name, storage)
        self.line = line  # at a side that is paired by input, of the input whose values it holds
        self.plan, self._activity, self._is_tracked = plan, activity, plan.is_tracked
        if self.dropped is None:
            self._mark = _MANY

    def add(self, tx: Tx, entry: Entry) -> None:
        """Retries if the queue is full, unless this delivery has entered it: that commits whole."""
        enters = self._is_tracked and self not in entry[1].reached
        self.write(tx, entry, enters)
        if enters:
            entry[1].reached.append(self)

    def put(self, tx: Tx, value: Any, origin: Origin, woken: list[Ready]) -> None:
        """Add at a node's port. The caller counts those in `woken` as busy, and has them run."""
        status = self.status.get(tx)
        if status is IDLE:
            self.status.set(tx, BUSY)
            if self.hands_over:
                self.node.line = origin.line
                return woken.append((self.node, (value, origin)))
            woken.append((self.node, None))
        elif status is WAITING:
            self._activity.resume(tx, self.status)
        return self.add(tx, (value, origin))

    def save(self, tx: Tx) -> Iterable[Entry]:
        return _Saved(self.contents.get(tx)) if self.size(tx) else ()

    def restore(self, tx: Tx, entries: Iterable[Entry]) -> None:
        if not isinstance(entries, _Saved):
            for entry in entries:
                self.write(tx, entry, False)
            return
        self.contents.set(tx, entries.contents)
        if self.capacity is not None and self.size(tx) >= self.capacity:
            self.set_writable(tx, False)
        if 0 < self._mark <= self.size(tx):
            self._crossed(tx, 1)

    def discard(self, tx: Tx) -> int:
        """Give up a queue that nothing will write to again. Returns how many values it held."""
        if 0 < self._mark <= self.size(tx):
            self._crossed(tx, -1)
        return self.size(tx)

    def set_writable(self, tx: Tx, writable: bool) -> None:
        super().set_writable(tx, writable)
        if writable and self.writable is not None:
            self._activity.unblock(tx)

    def _crossed(self, tx: Tx, direction: int) -> None:
        self._activity.crowds.modify(tx, lambda count: count + direction)
