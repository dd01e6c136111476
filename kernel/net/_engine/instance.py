"""One live copy of a network: its queues, its nodes, and the deliveries between them."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol

import attrs

from ..._queue import Queue
from ...errors import RunError, Stuck, Suspended
from ...policies import Bounded, Latest
from ...stm import Tx
from .._context import Context, Trail
from .._host import START, Entry, Origin
from .._plan import Exchange, Hop, Join, Plan
from .barriers import REMEDY, Lone, Matcher, Partnerless, Unmatched, pair, unpaired
from .protocols import drop_after_end, left_in, moves
from .queues import Activity, NodeQueue, PortQueue, Ready
from .routes import follow, route

# Unread outputs hold every delivery back. A journal's order could not be followed with fewer.
_OUTPUTS = Bounded(256)
_PRIVATE_OUTPUTS = Bounded(sys.maxsize)  # they are read only when the instance is quiet


class _Node(Protocol):
    state: Any
    origin: Origin | None
    line: int

    def cancel_step(self) -> None: ...

    def has_value(self, tx: Tx) -> bool: ...

    def stuck(self, tx: Tx) -> Iterator[str]: ...


@attrs.frozen
class Snapshot:
    """All that a quiet instance holds."""

    queues: list[Iterable[Entry]]
    unmatched: Unmatched
    states: list[Any]
    stuck: list[str]
    trail: Trail  # of the outputs that led up to it
    starts: Sequence[tuple[Hop | None, Any]] = ()  # initial values that an edit has added
    lone: dict[int, Lone] = attrs.Factory(dict)


@attrs.define(eq=False, repr=False)
class Carry:
    """Makes a run one turn of a conversation: values that a later turn can free are not stuck."""

    line: int  # of the turn's input
    before: Snapshot | None
    counters: dict[str, int]
    after: Snapshot | None = None  # set once the run has ended well


def stuck_error(places: Iterable[str]) -> Stuck:
    places = list(places)
    remedy = [REMEDY] if partnerless(places) else []
    lines = [*(f"stuck: {place}" for place in places), *remedy]
    error = Stuck("\n".join(lines))
    error._discreet = "\n".join(line.partition(", starting with ")[0] for line in lines)
    return error


def partnerless(places: Iterable[str]) -> list[str]:
    return [place for place in places if isinstance(place, Partnerless)]


class Instance(Activity):
    __slots__ = (
        "_late",
        "context",
        "has_room",
        "matcher",
        "nodes",
        "output",
        "plan",
        "private",
        "queues",
        "ready",
        "trails",
    )

    def __init__(self, plan: Plan, context: Context, *, private: bool) -> None:
        super().__init__(context.prefix, private)
        self.plan = plan
        self.context = context
        self.private = private
        self.output = Queue(_PRIVATE_OUTPUTS if private else _OUTPUTS, self.prefix + "output")
        assert self.output.writable is not None
        self.has_room = self.output.writable
        # The trail of each output, where a run has a log.
        self.trails = None if context.log is None else Queue(_PRIVATE_OUTPUTS, "trails")
        self.queues: list[Any] = [
            (NodeQueue if queue.join is None else PortQueue)(self, queue) for queue in plan.queues
        ]
        self.matcher = Matcher(self, plan, self.queues, context) if plan.matches else None
        self._late = self.variable(Counter[str](), "late") if plan.has_protocols else None
        self.nodes: list[_Node] = []
        self.ready: deque[Ready] = deque()  # busy nodes that no task is running

    def start(self, tx: Tx, snapshot: Snapshot | None = None) -> list[Ready]:
        """Emit the initial values, or go on from a snapshot."""
        if snapshot is None:
            return self.deliver(tx, [*self.plan.starts.values()], Origin(START, START, (), []))
        for node, state in zip(self.nodes, snapshot.states, strict=True):
            node.state = state
        for queue, entries in zip(self.queues, snapshot.queues, strict=True):
            queue.restore(tx, entries)
        if self.matcher is not None:
            self.matcher.restore(tx, snapshot.unmatched)
            self.matcher.lone.set(tx, snapshot.lone)
        return self.deliver(tx, snapshot.starts, Origin(START, START, (), []))

    def save(self, tx: Tx, trail: Trail) -> Snapshot:
        stuck = list(self.stuck(tx))  # first, as it sweeps
        queues = [queue.save(tx) for queue in self.queues]
        unmatched = {} if self.matcher is None else self.matcher.save(tx)
        lone = {} if self.matcher is None else self.matcher.lone.get(tx)
        states = [node.state for node in self.nodes]
        return Snapshot(queues, unmatched, states, stuck, trail, (), lone)

    def is_in_mid_step(self, tx: Tx) -> bool:
        """Whether a node has a value in hand. Half a step cannot be saved."""
        return any(node.has_value(tx) for node in self.nodes)

    def sweep(self, tx: Tx) -> None:
        """Between deliveries, clear away the values at barriers whose partners cannot come."""
        if self.matcher is not None:
            self.matcher.sweep(tx, self._live_lines)

    def _live_lines(self, tx: Tx) -> list[int]:
        queues = (queue for queue in self.queues if queue.gives_line)
        queued = [origin.line for queue in queues for _, origin in queue.values(tx)]
        return queued + [node.line for node in self.nodes if node.has_value(tx)]

    def lines_left(self, tx: Tx) -> set[int]:
        return {*self._live_lines(tx), *(self.matcher.lines(tx) if self.matcher else ())}

    def report_drops(self) -> None:
        if self.matcher is not None:
            self.matcher.report()
        for what, count in self._late.value.items() if self._late is not None else ():
            self.context.notices.count(what, count)

    def feed(self, tx: Tx, value: Any, origin: Origin) -> list[Ready] | None:
        """Deliver an input, whole or not at all. `None` means that a bounded queue is full."""
        if self.matcher is not None and self.matcher.is_crowded(tx):
            self.sweep(tx)
        sent = [(self.plan.input, value)]
        with tx.savepoint():
            if not self.plan.tracks_deliveries:  # so nothing is bounded
                return self.deliver(tx, sent, origin)
            woken = tx.or_else(lambda tx: self.deliver(tx, sent, origin), lambda tx: None)
        if woken is None and self.quiet.get(tx):
            raise stuck_error([*self.stuck(tx), "the input waits for room in a full buffer"])
        return woken

    def deliver(
        self, tx: Tx, values: Sequence[tuple[Hop | None, Any]], origin: Origin
    ) -> list[Ready]:
        """Take values through every fused stage to the queues beyond. Retries if one is full.

        Returns the nodes that became ready. After the commit, the caller must have them run.
        """
        woken: list[Ready] = []
        for hop, value in values:
            if rest := route(self.plan, hop)(tx, self, value, origin, woken):
                follow(rest, tx, self, woken)
        if origin.reached:
            self.sample(tx, origin, woken)
        if woken:
            self.add_busy(tx, len(woken))
        return woken

    def sample(self, tx: Tx, origin: Origin, woken: list[Ready]) -> None:
        """End a delivery. Protocols, and barriers with a `Latest` side, fire now."""
        rank = -1
        while joins := [q.sampler for q in origin.reached if q.sampler and q.sampler.rank > rank]:
            join = min(joins, key=attrgetter("rank"))  # upstream first, as it may feed the others
            rank = join.rank
            if isinstance(join, Exchange):
                self._exchange(tx, join, origin, woken)
                continue
            for line in dict.fromkeys([q.line for q in origin.reached if q.sampler is join]):
                sides = self._sides(tx, join, line)
                while entry := pair(tx, sides, origin, self.context):
                    if rest := route(self.plan, join.next)(tx, self, *entry, woken):
                        follow(rest, tx, self, woken)

    def _exchange(self, tx: Tx, exchange: Exchange, origin: Origin, woken: list[Ready]) -> None:
        for hop, value, its_origin in moves(tx, exchange, self.queues, origin):
            if rest := route(self.plan, hop)(tx, self, value, its_origin, woken):
                follow(rest, tx, self, woken)
        if dropped := drop_after_end(tx, exchange, self.queues):
            assert self._late is not None
            self._late.set(tx, self._late.get(tx) + dropped)

    def _sides(self, tx: Tx, join: Join, line: int) -> list[PortQueue]:
        if self.matcher is not None and join.by_input:
            return self.matcher.sides(tx, join, line)
        return [self.queues[index] for index in join.sides]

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
        if self.matcher is not None:
            self.sweep(tx)
            yield from self.matcher.stuck(tx)
        for queue, plan in zip(self.queues, self.plan.queues, strict=True):
            size = queue.size(tx)
            if plan.join is None or size <= plan.seeded or isinstance(plan.policy, Latest):
                continue
            if isinstance(plan.join, Exchange):
                yield from left_in(plan.join, plan.port.name, queue.peek(tx)[0], size)
            else:
                yield unpaired(plan.join, plan.port.name, size, queue.peek(tx)[0])
        for live in self.nodes:
            yield from live.stuck(tx)
