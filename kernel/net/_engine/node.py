"""A node of a live instance. It is state, and has no task: a worker runs it when it is ready."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import Context as Variables
from typing import Any, TypeVar

import trio

from ...errors import RunError, Suspended
from ...stm import TVar, Tx, atomically, atomically_nowait
from .._context import RESTED, Context
from .._host import START, Entry, Host, Origin, Sends
from .._plan import NodePlan, Plan
from .instance import Instance
from .queues import BUSY, IDLE, STOPPED, WAITING, Ready
from .routes import follow, routes_of

T = TypeVar("T")


def new_instance(plan: Plan, context: Context, *, private: bool) -> Instance:
    context.in_loop |= plan.cyclic
    instance = Instance(plan, context, private=private)
    instance.nodes += [LiveNode(instance, node) for node in plan.nodes]
    return instance


class LiveNode(Host):
    """The `Host` that a stage sees, and the transactions that move it from value to value."""

    __slots__ = (
        "_instance",
        "_plan",
        "_routes",
        "_status",
        "_take",
        "line",
        "origin",
        "owner",
        "runs_users_code",
        "scope",
        "step",
        "variables",
    )

    def __init__(self, instance: Instance, plan: NodePlan) -> None:
        context = instance.context
        super().__init__(context, plan.node.name, context.prefix + plan.node.path)
        self._instance = instance
        self._plan = plan
        self._routes = routes_of(instance.plan, plan)
        self._status: TVar[str] = instance.variable(IDLE, plan.status)
        for port, index in plan.inputs.items():
            queue = self.inbox[port] = instance.queues[index]
            # Bounded, lossy and control queues, and journals, need the take as a separate event.
            hands_over = plan.has_one_plain_queue and context.recorder is None
            queue.attach(self, self._status, hands_over)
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
        return self._plan.outputs[output] is not None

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
                if rest := self._routes[port](tx, instance, value, origin, woken):
                    follow(rest, tx, instance, woken)
            if tracks and instance.plan.samples:
                instance.sample(tx, origin, woken)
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
        moves = [(self._plan.outputs[port], value) for port, value in sends]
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
