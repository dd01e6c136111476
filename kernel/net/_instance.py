"""One live copy of a network: its queues, its deliveries, and whether it is quiet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import trio

from .._types.show import preview
from ..errors import RunError, Stuck, Suspended
from ..halt import open_halt_channel
from ..poles import open_channel
from ..policies import Latest, Linear
from ..stm import TVar, Tx
from ._actor import Actor
from ._context import Context, ExpressionFailed, Trail
from ._plan import COPY, ENQUEUE, FILTER, MAP, Hop, Join, Plan, QueuePlan
from ._queue import Entry, Origin, Queue

START = -1  # the input number of values that depend on no input
_MANY = 64  # values in one queue that hold the input back
_MANY_OUTPUTS = 256  # unread outputs that hold every delivery back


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
        self.backlog = TVar(0, f"{prefix}output backlog")
        self.blocked = TVar[tuple[Actor, ...]]((), f"{prefix}blocked")
        self.failure = TVar[RunError | None](None, f"{prefix}failure")
        self.cutoff: int | None = None  # work on this input, and later ones, is abandoned
        name = f"{prefix}output"
        self.output = Queue(
            open_halt_channel(name=name), name, self.backlog, -1 if private else _MANY_OUTPUTS
        )
        self.queues = [self._open_queue(queue) for queue in plan.queues]
        self.actors = [Actor(self, task) for task in plan.tasks]

    def _open_queue(self, plan: QueuePlan) -> Queue:
        name = f"{self.context.prefix}{plan.port.node.path}@{plan.port.name}"
        policy, capacity = plan.policy, plan.policy._capacity
        if isinstance(policy, Latest):
            policy = Latest((policy.seed, Origin(START)))
        if policy._drops:
            return Queue(open_channel(policy, name=name), name, self.crowds, _MANY, keeps=capacity)
        return Queue(open_channel(Linear(), name=name), name, self.crowds, _MANY, bound=capacity)

    def start(self, tx: Tx, snapshot: Snapshot | None = None) -> None:
        """Emit the initial values, or go on from a snapshot."""
        if snapshot is None:
            self.deliver(tx, self.plan.starts[::-1], Origin(START))
            return
        for actor, state in zip(self.actors, snapshot.states, strict=True):
            actor.state = state
        for queue, entries in zip(self.queues, snapshot.queues, strict=True):
            for entry in entries:
                queue.put(tx, *entry)

    def save(self, tx: Tx, trail: Trail) -> Snapshot:
        stuck = list(self.stuck(tx))
        queues = [queue.drain(tx) for queue in self.queues]
        return Snapshot(queues, [actor.state for actor in self.actors], stuck, trail)

    def feed(self, tx: Tx, value: Any, origin: Origin) -> bool:
        """Deliver an input, whole or not at all. False means that a bounded queue is full."""

        def deliver(tx: Tx) -> bool:
            self.deliver(tx, [(self.plan.input, value)], origin)
            return True

        with tx.savepoint():
            if tx.or_else(deliver, lambda tx: False):
                return True
        if self.quiet.get(tx):
            raise stuck_error([*self.stuck(tx), "the input waits for room in a full buffer"])
        return False

    def deliver(self, tx: Tx, sends: list[tuple[Hop | None, Any]], origin: Origin) -> None:
        """Take values, last first, through every fused stage to the queues beyond.

        Retries if a bounded queue is full.
        """
        stack = [(hop, value, origin) for hop, value in sends]
        entered: list[Queue] = []
        sampling: list[Join] = []
        while stack or sampling:
            if not stack:
                # A barrier that samples fires last, so it sees all of this delivery's values.
                first = min(sampling, key=lambda join: join.rank)
                if not self._fire(tx, first, stack, origin):
                    sampling.remove(first)
                continue
            hop, value, origin = stack.pop()
            while hop is not None:
                kind = hop.kind
                if kind is MAP or kind is FILTER:
                    try:
                        result = hop.what(value)
                    except Exception as error:
                        message = f"{hop.node} failed on {preview(value)}: {error}"
                        raise ExpressionFailed(message) from error
                    if kind is MAP:
                        value = result
                    elif not result:
                        break
                elif kind is COPY:
                    stack += [(other, value, origin) for other in hop.what]
                elif kind is ENQUEUE:
                    queue = self.queues[hop.what]
                    if queue.bound is not None and queue not in entered:
                        tx.check(queue.size.get(tx) < queue.bound)
                        entered.append(queue)
                    queue.put(tx, value, origin)
                    if (join := self.plan.queues[hop.what].join) is None:
                        queue.reader.poke(tx)
                    elif not join.samples:
                        self._fire(tx, join, stack, origin)
                    elif join not in sampling:
                        sampling.append(join)
                else:
                    self.output.put(tx, value, origin)
                hop = hop.next

    def _fire(
        self, tx: Tx, join: Join, stack: list[tuple[Hop | None, Any, Origin]], cause: Origin
    ) -> bool:
        sampled = [join.samples and self._samples(side) for side in join.sides]
        sides = list(zip([self.queues[side] for side in join.sides], sampled, strict=True))
        if not all(samples or queue.size.get(tx) for queue, samples in sides):
            return False
        entries = [queue.peek(tx) if samples else self.take(tx, queue) for queue, samples in sides]
        origin = Origin(max(origin.input for _, origin in entries), (), cause.reached)
        if self.context.log is not None:
            parents = tuple(post for _, side in entries for post in side.trail)
            origin.trail = self.context.post("barrier", parents, None)
        stack.append((join.next, [value for value, _ in entries], origin))
        return True

    def _samples(self, side: int) -> bool:
        return isinstance(self.plan.queues[side].policy, Latest)

    def take(self, tx: Tx, queue: Queue) -> Entry:
        entry = queue.take(tx)
        if queue.bound is not None and (blocked := self.blocked.get(tx)):
            self.blocked.set(tx, ())
            for actor in blocked:
                actor.poke(tx)
        return entry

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
        for actor in self.blocked.get(tx):
            actor.poke(tx)

    def abandon(self, error: RunError, input: int) -> None:
        """Follow `fail`: cancel the work on this input and later ones. Earlier ones finish."""
        if isinstance(error, Suspended) or (self.cutoff is not None and input >= self.cutoff):
            return
        self.cutoff = input
        for actor in self.actors:
            if actor.origin is not None and actor.origin.input >= input:
                actor.scope.cancel()

    def stuck(self, tx: Tx) -> Iterator[str]:
        """Describe what a quiet instance has left."""
        for index, (queue, plan) in enumerate(zip(self.queues, self.plan.queues, strict=True)):
            size = queue.size.get(tx)
            if plan.join is not None and size > plan.seeded and not self._samples(index):
                node = plan.port.node
                name = node if node.name == "barrier" else f"barrier {node}"
                count = f"{size} unpaired value{'s' * (size > 1)}"
                first = preview(queue.peek(tx)[0])
                yield f"{name} holds {count} at {plan.port.name}, starting with {first}"
        for actor in self.actors:
            yield from actor.stuck(tx)
