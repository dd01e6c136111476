"""Whether an instance has work, and whether it has failed.

A node counts as busy from the commit that gives it something to do, until a commit of its own finds
that it can do nothing. So the count is zero only when nothing can move.
"""

from __future__ import annotations

from typing import Final, TypeVar

from ...errors import RunError, Suspended
from ...stm import TVar, Tx, _simulated

T = TypeVar("T")

# A node's status.
IDLE: Final = "idle"  # it has no value in hand, and no task
BUSY: Final = "busy"
WAITING: Final = "waiting"  # in the middle of a step, for room in a queue or for an answer
STOPPED: Final = "stopped"  # in the middle of a step, as the run is suspended


class Activity:
    __slots__ = (
        "_busy",
        "_prefix",
        "blocked",
        "crowds",
        "cutoff",
        "failure",
        "is_ending",
        "quiet",
    )

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix if _simulated() else None
        # Waiters read `quiet`, not `_busy`, which changes with most commits.
        self._busy = self.variable(0, "busy nodes")
        self.quiet = self.variable(True, "quiet")
        self.crowds = self.variable(0, "crowded queues")
        self.blocked: TVar[tuple[TVar[str], ...]] = self.variable((), "blocked")  # their statuses
        self.failure: TVar[RunError | None] = self.variable(None, "failure")
        self.is_ending = self.variable(False, "ending")  # it has failed, or an end is closed
        self.cutoff: int | None = None  # work on this input, and later ones, is abandoned

    def variable(self, value: T, *name: str) -> TVar[T]:
        """Only a simulation shows names, so no other run keeps them."""
        return TVar(value, None if self._prefix is None else self._prefix + "".join(name))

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
        if known is None or (earliest and not isinstance(error, Suspended)):
            self.failure.set(tx, error)
            self.is_ending.set(tx, True)
        # Wake blocked nodes: one that drops its value may have earlier inputs queued behind it.
        self.unblock(tx)
