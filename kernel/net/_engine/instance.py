"""One live copy of a network: its queues, its nodes, and the deliveries between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, Protocol

import attrs

from ..._types import preview
from ...errors import RunError, Stuck, Suspended
from ...policies import Latest
from ...stm import Tx
from .._context import Context, Trail
from .._host import START, Entry, Origin
from .._plan import Hop, Plan, QueuePlan
from .activity import Activity
from .queues import LatestQueue, NodeQueue, Outputs, Queue, Turn, pair
from .routes import follow, route


class _Node(Protocol):
    state: Any
    origin: Origin | None

    def cancel_step(self) -> None: ...

    def stuck(self, tx: Tx) -> Iterator[str]: ...


@attrs.frozen
class Snapshot:
    """All that a quiet instance holds."""

    queues: list[list[Entry]]
    states: list[Any]
    stuck: list[str]
    trail: Trail  # of the outputs that led up to it


def stuck_error(places: Iterable[str]) -> Stuck:
    return Stuck("\n".join(f"stuck: {place}" for place in places))


class Instance(Activity):
    __slots__ = ("context", "nodes", "output", "plan", "private", "queues", "ready")

    def __init__(self, plan: Plan, context: Context, *, private: bool) -> None:
        super().__init__(context.prefix)
        self.plan = plan
        self.context = context
        self.private = private
        self.output = Outputs(self, holds_back=not private)  # a private one is read when quiet
        self.queues: list[Any] = [_kind_of(queue)(self, queue) for queue in plan.queues]
        self.nodes: list[_Node] = []
        self.ready: deque[Turn] = deque()  # busy nodes that no task is running

    def start(self, tx: Tx, snapshot: Snapshot | None = None) -> list[Turn]:
        """Emit the initial values, or go on from a snapshot."""
        if snapshot is None:
            return self.deliver(tx, self.plan.starts, Origin(START, (), []))
        for node, state in zip(self.nodes, snapshot.states, strict=True):
            node.state = state
        for queue, entries in zip(self.queues, snapshot.queues, strict=True):
            queue.restore(tx, entries)
        return []

    def save(self, tx: Tx, trail: Trail) -> Snapshot:
        queues = [queue.save(tx) for queue in self.queues]
        return Snapshot(queues, [node.state for node in self.nodes], list(self.stuck(tx)), trail)

    def feed(self, tx: Tx, value: Any, origin: Origin) -> list[Turn] | None:
        """Deliver an input, whole or not at all. `None` means that a bounded queue is full."""
        moves = [(self.plan.input, value)]
        with tx.savepoint():
            if not self.plan.tracks_deliveries:  # so nothing is bounded
                return self.deliver(tx, moves, origin)
            woken = tx.or_else(lambda tx: self.deliver(tx, moves, origin), lambda tx: None)
        if woken is None and self.quiet.get(tx):
            raise stuck_error([*self.stuck(tx), "the input waits for room in a full buffer"])
        return woken

    def deliver(self, tx: Tx, moves: list[tuple[Hop | None, Any]], origin: Origin) -> list[Turn]:
        """Take values through every fused stage to the queues beyond. Retries if one is full.

        Returns the nodes that became ready. After the commit, the caller must have them run.
        """
        woken: list[Turn] = []
        for hop, value in moves:
            if rest := route(self.plan, hop)(tx, self, value, origin, woken):
                follow(rest, tx, self, woken)
        if origin.reached:
            self.sample(tx, origin, woken)
        if woken:
            self.add_busy(tx, len(woken))
        return woken

    def sample(self, tx: Tx, origin: Origin, woken: list[Turn]) -> None:
        """End a delivery. A barrier with a `Latest` side fires now, when it has all its values."""
        rank = -1
        while joins := [q.sampler for q in origin.reached if q.sampler and q.sampler.rank > rank]:
            join = min(joins, key=attrgetter("rank"))  # upstream first, as it may feed the others
            rank, sides = join.rank, [self.queues[side] for side in join.sides]
            while entry := pair(tx, sides, origin, self.context):
                if rest := route(self.plan, join.next)(tx, self, *entry, woken):
                    follow(rest, tx, self, woken)

    def abandon(self, error: RunError, input: int) -> None:
        """Follow `fail`: cancel the work on this input and later ones. Earlier ones finish."""
        if isinstance(error, Suspended) or (self.cutoff is not None and input >= self.cutoff):
            return
        self.cutoff = input
        for node in self.nodes:
            if node.origin is not None and node.origin.input >= input:
                node.cancel_step()

    def stuck(self, tx: Tx) -> Iterator[str]:
        """Describe what a quiet instance has left."""
        for queue, plan in zip(self.queues, self.plan.queues, strict=True):
            size = queue.size(tx)
            if plan.join is not None and size > plan.seeded and not isinstance(plan.policy, Latest):
                node = plan.port.node
                name = node if node.name == "barrier" else f"barrier {node}"
                count = f"{size} unpaired value{'s' * (size > 1)}"
                first = preview(queue.peek(tx)[0])
                yield f"{name} holds {count} at {plan.port.name}, starting with {first}"
        for live in self.nodes:
            yield from live.stuck(tx)


def _kind_of(plan: QueuePlan) -> type[Queue]:
    if plan.join is None:
        return NodeQueue
    return LatestQueue if isinstance(plan.policy, Latest) else Queue
