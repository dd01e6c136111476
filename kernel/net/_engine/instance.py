"""One live copy of a network: its queues, its deliveries, and whether it is quiet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, TypeAlias

import attrs
import trio

from ..._types.show import preview
from ...errors import RunError, Stuck, Suspended
from ...policies import Latest
from ...stm import TVar, Tx
from .._plan import COPY, ENQUEUE, MAP, OUTPUT, Hop, Join, Plan
from .actor import Actor
from .context import Context, ExpressionFailed, Trail
from .queue import START, Entry, Origin, Outputs, Queue

# A value, where it is to go next, and where it is from.
Move: TypeAlias = tuple[Hop | None, Any, Origin]


@attrs.frozen
class Snapshot:
    """All that a quiet instance holds."""

    queues: list[list[Entry]]
    states: list[Any]
    stuck: list[str]
    trail: Trail  # of the outputs that led up to it


def stuck_error(places: Iterable[str]) -> Stuck:
    return Stuck("\n".join(f"stuck: {place}" for place in places))


class Instance:
    def __init__(self, plan: Plan, context: Context, *, private: bool) -> None:
        self.plan = plan
        self.context = context
        self.private = private
        prefix = context.prefix
        # Waiters read `quiet`, not `_working`, which changes with nearly every commit.
        self._working = TVar(0, f"{prefix}working")
        self.quiet = TVar(True, f"{prefix}quiet")
        self.crowds = TVar(0, f"{prefix}crowded queues")
        self.blocked = TVar[tuple[Actor, ...]]((), f"{prefix}blocked")
        self.failure = TVar[RunError | None](None, f"{prefix}failure")
        self.cutoff: int | None = None  # work on this input, and later ones, is abandoned
        self.output = Outputs(f"{prefix}output")
        self.output.holds_back = not private  # a private instance is read only once it is quiet
        self.queues = [Queue(self, queue) for queue in plan.queues]
        self.actors = [Actor(self, task) for task in plan.tasks]

    def start(self, tx: Tx, snapshot: Snapshot | None = None) -> None:
        """Emit the initial values, or go on from a snapshot."""
        if snapshot is None:
            origin = Origin(START, (), [])
            self.deliver(tx, [(hop, value, origin) for hop, value in reversed(self.plan.starts)])
            return
        for actor, state in zip(self.actors, snapshot.states, strict=True):
            actor.state = state
        for queue, entries in zip(self.queues, snapshot.queues, strict=True):
            for entry in entries:
                queue.put(tx, *entry)

    def save(self, tx: Tx, trail: Trail) -> Snapshot:
        stuck = list(self.stuck(tx))
        queues = [queue.outlet.drain(tx) for queue in self.queues]
        return Snapshot(queues, [actor.state for actor in self.actors], stuck, trail)

    def feed(self, tx: Tx, value: Any, origin: Origin) -> bool:
        """Deliver an input, whole or not at all. False means that a bounded queue is full."""
        moves: list[Move] = [(self.plan.input, value, origin)]
        with tx.savepoint():
            if tx.or_else(lambda tx: self.deliver(tx, moves), lambda tx: False) is None:
                return True
        if self.quiet.get(tx):
            raise stuck_error([*self.stuck(tx), "the input waits for room in a full buffer"])
        return False

    def deliver(self, tx: Tx, moves: list[Move]) -> None:
        """Take values, last first, through every fused stage to the queues beyond.

        Retries if a bounded queue is full. It uses the list up.
        """
        entered: tuple[Queue, ...] = ()
        sampling: tuple[Join, ...] = ()
        while moves:
            hop, value, origin = moves.pop()
            while hop is not None:
                kind, what = hop.kind, hop.what
                if kind is ENQUEUE:
                    queue = self.queues[what]
                    if queue.bound is not None and queue not in entered:
                        tx.check(queue.outlet.size(tx) < queue.bound)
                        entered += (queue,)
                    queue.put(tx, value, origin)
                    if queue.join is None:
                        queue.reader.poke(tx)
                    elif not queue.join.samples:
                        self._fire(tx, queue.join, moves, origin)
                    elif queue.join not in sampling:
                        sampling += (queue.join,)
                elif kind is COPY:
                    for other in what:
                        moves.append((other, value, origin))
                elif kind is OUTPUT:
                    self.output.put(tx, [value], origin.trail)
                else:
                    try:
                        if kind is MAP:
                            value = what(value)
                        elif not what(value):
                            break
                    except Exception as error:
                        message = f"{hop.node} failed on {preview(value)}: {error}"
                        raise ExpressionFailed(message) from error
                hop = hop.next
            # A barrier that samples fires last, so it sees all of this delivery's values.
            while sampling and not moves:
                first = min(sampling, key=attrgetter("rank"))
                if not self._fire(tx, first, moves, origin):
                    sampling = tuple(join for join in sampling if join is not first)

    def _fire(self, tx: Tx, join: Join, moves: list[Move], cause: Origin) -> bool:
        queues = self.queues
        for side in join.sides:
            if not queues[side].outlet.size(tx):  # a latest side is never empty
                return False
        values, joined = [], Origin(START, (), cause.reached)
        for side in join.sides:
            value, origin = queues[side].take(tx)  # type: ignore[misc]  # there is one
            values.append(value)
            joined.input, joined.trail = (
                max(joined.input, origin.input),
                joined.trail + origin.trail,
            )
        if self.context.log is not None:
            joined.trail = self.context.post("barrier", joined.trail, None)
        moves.append((join.next, values, joined))
        return True

    def unblock(self, tx: Tx) -> None:
        """A bounded queue has gained a place: let all who wait for one look again."""
        if blocked := self.blocked.get(tx):
            self.blocked.set(tx, ())
            for actor in blocked:
                actor.poke(tx)

    def add_working(self, tx: Tx, change: int) -> None:
        before = self._working.get(tx)
        self._working.set(tx, before + change)
        if not before or not before + change:
            self.quiet.set(tx, before != 0)

    def launch(self, nursery: trio.Nursery) -> None:
        for actor in self.actors:
            nursery.start_soon(actor.run, name=actor.path)

    def fail(self, tx: Tx, error: RunError, input: int) -> None:
        """Note a failure. The earliest input's is reported, and a suspension only if alone."""
        known = self.failure.get(tx)
        earliest = self.cutoff is None or input < self.cutoff
        if known is None or (earliest and not isinstance(error, Suspended)):
            self.failure.set(tx, error)
        # One that is about to drop an undelivered value may have earlier ones waiting behind it.
        self.unblock(tx)

    def abandon(self, error: RunError, input: int) -> None:
        """Follow `fail`: cancel the work on this input and later ones. Earlier ones finish."""
        if isinstance(error, Suspended) or (self.cutoff is not None and input >= self.cutoff):
            return
        self.cutoff = input
        for actor in self.actors:
            if actor.origin is not None and actor.origin.input >= input:
                actor.drop_value()

    def stuck(self, tx: Tx) -> Iterator[str]:
        """Describe what a quiet instance has left."""
        for queue, plan in zip(self.queues, self.plan.queues, strict=True):
            size = queue.outlet.size(tx)
            if plan.join is not None and size > plan.seeded and not isinstance(plan.policy, Latest):
                node = plan.port.node
                name = node if node.name == "barrier" else f"barrier {node}"
                count = f"{size} unpaired value{'s' * (size > 1)}"
                first = preview(queue.outlet.peek(tx)[0])
                yield f"{name} holds {count} at {plan.port.name}, starting with {first}"
        for actor in self.actors:
            yield from actor.stuck(tx)
