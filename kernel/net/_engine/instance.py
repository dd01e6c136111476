"""One live copy of a network: its nodes, and the deliveries between them.

A node is state, and has no task: a worker runs it when it is ready.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context as Variables
from typing import Any, TypeVar

import attrs
import trio

from ..._queue import Queue
from ...errors import RunError, Stuck, Suspended
from ...policies import Bounded
from ...stm import TVar, Tx, atomically, atomically_nowait
from .._context import RESTED, START, Context, Entry, Host, Origin, Sends, Trail
from .._plan import NodePlan, Plan, Route, nowhere
from .joins import Joins, Lone, Partnerless, Unmatched
from .queues import BUSY, IDLE, STOPPED, WAITING, Activity, Ready

T = TypeVar("T")

# Unread outputs hold every delivery back. A journal's order could not be followed with fewer.
_OUTPUTS = Bounded(256)
_PRIVATE_OUTPUTS = Bounded(sys.maxsize)  # they are read only when the instance is quiet
_REMEDY = "barrier(matched) drops a value with no partner, and barrier(arrival) pairs across inputs"


@attrs.frozen
class Snapshot:
    """All that a quiet instance holds."""

    queues: list[Iterable[Entry]]
    unmatched: Unmatched
    states: list[Any]
    stuck: list[str]
    trail: Trail  # of the outputs that led up to it
    starts: Sequence[tuple[Route, Any]] = ()  # initial values that an edit has added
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
    remedy = [_REMEDY] if partnerless(places) else []
    lines = [*(f"stuck: {place}" for place in places), *remedy]
    error = Stuck("\n".join(lines))
    error._discreet = "\n".join(line.partition(", starting with ")[0] for line in lines)
    return error


def partnerless(places: Iterable[str]) -> list[str]:
    return [place for place in places if isinstance(place, Partnerless)]


class Instance(Activity):
    def __init__(self, plan: Plan, context: Context, *, private: bool) -> None:
        super().__init__(plan, context, private)
        context.in_loop |= plan.cyclic
        self.output = Queue(_PRIVATE_OUTPUTS if private else _OUTPUTS, self.prefix + "output")
        assert self.output.writable is not None
        self.has_room = self.output.writable
        # The trail of each output, where a run has a log.
        self.trails = None if context.log is None else Queue(_PRIVATE_OUTPUTS, "trails")
        self.joins = Joins(self) if plan.has_joins else None
        self.nodes = [LiveNode(self, node) for node in plan.nodes]
        self.ready: deque[Ready] = deque()  # busy nodes that no task is running

    def start(self, tx: Tx, snapshot: Snapshot | None = None) -> list[Ready]:
        """Emit the initial values, or go on from a snapshot."""
        if snapshot is None:
            return self.deliver(tx, [*self.plan.starts.values()], Origin(START, START, (), []))
        for node, state in zip(self.nodes, snapshot.states, strict=True):
            node.state = state
        for queue, entries in zip(self.queues, snapshot.queues, strict=True):
            queue.restore(tx, entries)
        if self.joins is not None:
            self.joins.restore(tx, snapshot.unmatched, self._live_lines)
            self.joins.lone.set(tx, snapshot.lone)
        return self.deliver(tx, snapshot.starts, Origin(START, START, (), []))

    def save(self, tx: Tx, trail: Trail) -> Snapshot:
        stuck = list(self.stuck(tx))  # first, as it sweeps
        queues, states = [queue.save(tx) for queue in self.queues], [n.state for n in self.nodes]
        unmatched, lone = (self.joins.save(tx), self.joins.lone.get(tx)) if self.joins else ({}, {})
        return Snapshot(queues, unmatched, states, stuck, trail, (), lone)

    def is_in_mid_step(self, tx: Tx) -> bool:
        """Whether a node has a value in hand. Half a step cannot be saved."""
        return any(node.has_value(tx) for node in self.nodes)

    def _live_lines(self, tx: Tx) -> list[int]:
        queues = (queue for queue in self.queues if queue.plan.gives_line)
        queued = [origin.line for queue in queues for _, origin in queue.values(tx)]
        return queued + [node.line for node in self.nodes if node.has_value(tx)]

    def lines_left(self, tx: Tx) -> set[int]:
        return {*self._live_lines(tx), *(self.joins.lines(tx) if self.joins else ())}

    def report_drops(self) -> None:
        if self.joins is not None:
            atomically_nowait(self.joins.sweep, self._live_lines)
            for what, count in self.joins.dropped.value.items():
                self.context.notices.count(what, count)

    def discard(self) -> None:
        """Break its cycles once no worker is left, so that it is freed without the collector."""
        for queue in self.queues:
            queue.node = None
        self.nodes, self.queues, self.joins = [], [], None

    def feed(self, tx: Tx, value: Any, origin: Origin) -> list[Ready] | None:
        """Deliver an input, whole or not at all. `None` means that a bounded queue is full."""
        if self.joins is not None and self.joins.is_crowded(tx):
            self.joins.sweep(tx, self._live_lines)
        sent = [(self.plan.input, value)]
        with tx.savepoint():
            if not self.plan.tracks_deliveries:  # so nothing is bounded
                return self.deliver(tx, sent, origin)
            woken = tx.or_else(lambda tx: self.deliver(tx, sent, origin), lambda tx: None)
        if woken is None and self.quiet.get(tx):
            raise stuck_error([*self.stuck(tx), "the input waits for room in a full buffer"])
        return woken

    def deliver(self, tx: Tx, values: Sequence[tuple[Route, Any]], origin: Origin) -> list[Ready]:
        """Send values along routes, as one delivery. Retries if a queue is full.

        Returns the nodes that became ready. After the commit, the caller must have them run.
        """
        woken: list[Ready] = []
        for route, value in values:
            route(tx, self, value, origin, woken)
        if origin.reached and self.joins is not None:
            self.joins.sample(tx, origin, woken)
        if woken:
            self.add_busy(tx, len(woken))
        return woken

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
        if self.joins is not None:
            self.joins.sweep(tx, self._live_lines)
            yield from self.joins.stuck(tx)
        for node in self.nodes:
            yield from node.stuck(tx)


class LiveNode(Host):
    """The `Host` that a stage sees, and the transactions that move it from value to value."""

    def __init__(self, instance: Instance, plan: NodePlan) -> None:
        context = instance.context
        super().__init__(context, plan.node.name, context.prefix + plan.node.path)
        self._instance, self._plan, self._routes = instance, plan, plan.routes
        self._status: TVar[str] = instance.variable(IDLE, f"{plan.node.path}.status")
        for port, index in plan.inputs.items():
            queue = self.inbox[port] = instance.queues[index]
            queue.node, queue.status = self, self._status
            # Bounded, lossy and control queues, and journals, need the take as a separate event.
            queue.hands_over = plan.has_one_plain_queue and context.recorder is None
        self.state = plan.stage._start()
        self.origin: Origin | None = None  # of the value in hand
        self.line = START  # of the last value that it was given or took
        self.scope: trio.CancelScope | None = None  # of the worker that runs it
        self.owner: Any = None  # the worker that it keeps to itself, if any
        self.runs_users_code = plan.stage._runs_users_code
        self.variables: Variables | None = None  # its own context variables, from its first step
        self._take = plan.stage._taker(self)
        self.step = plan.stage._stepper(self)

    def __str__(self) -> str:
        return str(self._plan.node)

    @property
    def input(self) -> int:
        assert self.origin is not None
        return self.origin.line

    def is_wired(self, output: str) -> bool:
        return self._routes[output] is not nowhere

    # From value to value.

    def advance(self, tx: Tx, sends: Sends | None) -> list[Ready]:
        """Deliver a step's last outputs and take the next value. Returns the nodes to run now.

        This is `Instance.deliver` and `_take_or_rest` in one, for speed: most steps end here.
        """
        instance = self._instance
        woken: list[Ready] = []
        if sends:
            if not instance.has_room.get(tx):
                tx.retry()
            origin = self.origin
            assert origin is not None
            if (tracks := instance.plan.tracks_deliveries) or origin.trail is not self.trail:
                origin = Origin(origin.input, origin.line, self.trail, [])
            for port, value in sends:
                self._routes[port](tx, instance, value, origin, woken)
            if tracks and instance.plan.samples and instance.joins is not None:
                instance.joins.sample(tx, origin, woken)
        if (entry := self._take(tx)) is None:
            self._status.set(tx, IDLE)
        else:
            self.line = entry[1].line
            woken.append((self, entry))
        if len(woken) != 1:
            instance.add_busy(tx, len(woken) - 1)
        return woken

    async def work_in_order(self) -> None:
        """Step until there is nothing to take, with a journal. It orders each take and delivery."""
        recorder = self.context.recorder
        assert recorder is not None
        while (entry := await self.commit(self._take_or_rest)) is not RESTED:
            if self.begin(entry):
                step = self.step(self, entry[0])
                if step is not None and (sends := await step):
                    await self.emit(*sends)
                recorder.step_ended(self.path)
                self.origin = None

    def _take_or_rest(self, tx: Tx) -> Any:
        return self._take(tx) or self._rest(tx, IDLE)

    def _rest(self, tx: Tx, status: str = WAITING) -> Any:
        self._status.set(tx, status)
        self._instance.add_busy(tx, -1)
        return RESTED

    def begin(self, entry: Entry) -> bool:
        """Take a value in hand, unless its input has been abandoned."""
        origin, cutoff = entry[1], self._instance.cutoff
        if cutoff is not None and origin.input >= cutoff:
            return False
        self.origin, self.trail, self.line = origin, origin.trail, origin.line
        return True

    def has_value(self, tx: Tx) -> bool:
        """Whether it works on a value of `line`. Unlike `origin`, this is true to each commit."""
        return self._status.get(tx) is not IDLE

    # Waiting in the middle of a step.

    async def until(self, fn: Callable[[Tx], T]) -> T:
        while (result := await self.commit(self._do_or_rest, fn)) is RESTED:
            pass
        return result

    def _do_or_rest(self, tx: Tx, fn: Callable[[Tx], T]) -> T:
        tx.check(self._status.get(tx) is BUSY)
        return tx.or_else(fn, self._rest)

    async def emit_or(self, sends: Sends, fn: Callable[[Tx], T]) -> T | None:
        self.waits_for = "room in a full buffer"
        if not any(self.is_wired(port) for port, _ in sends):
            return None
        while (done := await self.commit(self._deliver_or_rest, sends, fn)) is RESTED:
            pass
        self._instance.ready += done[0]  # this worker runs them, or hands them on if it sleeps
        return done[1]

    def _deliver_or_rest(
        self, tx: Tx, sends: Sends, instead: Callable[[Tx], T]
    ) -> tuple[list[Ready], T | None]:
        instance = self._instance
        # A slow consumer is outside the network, so a node that waits for it still counts as busy.
        tx.check(instance.has_room.get(tx) and self._status.get(tx) is BUSY)
        assert self.origin is not None
        origin = Origin(self.origin.input, self.origin.line, self.trail, [])
        moves = [(self._routes[port], value) for port, value in sends]
        result: tuple[list[Ready], T | None] = tx.or_else(
            lambda tx: (instance.deliver(tx, moves, origin), None),
            lambda tx: ([], instead(tx)),
            self._rest,
        )
        if result is RESTED and self._status not in (blocked := instance.blocked.get(tx)):
            instance.blocked.set(tx, (*blocked, self._status))
        return result

    # Failure and cancellation. Each costs only the value in hand: earlier inputs may follow it.

    async def fail(self, error: RunError) -> None:
        """Report the step's failure. After a suspension this returns only by cancellation."""
        instance = self._instance
        error._trail += self.trail
        try:
            if isinstance(error, Suspended):
                raise error
            assert self.origin is not None
            # A commit, so that the order alone decides whether a cancellation comes first.
            await self.commit(instance.fail, error, self.origin.input)
        except Suspended as suspended:
            # No commit of the journal's: a resumed run goes on as if this had not happened. The
            # value stays in hand, where a failure elsewhere can still cancel it.
            await atomically(self._stop, suspended)
            await trio.sleep_forever()
        else:
            instance.abandon(error, self.origin.input)
            if self.context.recorder is not None and not instance.private:
                self.context.recorder.failed(error)

    def _stop(self, tx: Tx, error: Suspended) -> None:
        self._instance.fail(tx, error, 0)
        if self._status.get(tx) is BUSY:
            self._instance.add_busy(tx, -1)
        self._status.set(tx, STOPPED)

    def cancel_step(self) -> None:
        assert self.scope is not None
        self.scope.cancel()
        atomically_nowait(self._make_busy)  # at once, or the instance could seem quiet

    def drop_value(self) -> None:
        """Follow a step that failed or was cancelled."""
        if self.context.recorder is not None and not self._instance.private:
            self.context.recorder.step_abandoned(self.path)
        self.origin = None
        atomically_nowait(self._make_busy)
        self._instance.ready.append((self, None))

    def _make_busy(self, tx: Tx) -> None:
        if self._status.get(tx) is not BUSY:
            self._status.set(tx, BUSY)
            self._instance.add_busy(tx, 1)

    def stuck(self, tx: Tx) -> Iterator[str]:
        waiting = self.inbox["in"].size(tx) if "in" in self.inbox else 0
        if count := waiting + self.has_value(tx):
            why = f"waits for {self.waits_for}" if self.has_value(tx) else "is paused"
            yield f"{self} {why}, with {count} value{'s' * (count > 1)}"
        yield from self._plan.stage._stuck(self)
