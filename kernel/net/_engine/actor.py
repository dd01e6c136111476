"""The task of one node, and its part in deciding that the network is quiet.

An actor counts as working from the commit that gives it something to do (`poke`), until a commit
of its own finds that it can do nothing. So the count is zero only when nothing can move.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Final, TypeVar

import trio

from ...errors import RunError, Suspended
from ...stm import TVar, Tx, atomically, atomically_nowait
from .._graph import Sends
from .._plan import TaskPlan
from .context import RESTED, Caller
from .queue import Origin

if TYPE_CHECKING:
    from .instance import Instance, Move

T = TypeVar("T")

_WORKING: Final = "working"
_RESTING: Final = "resting"
_STOPPED: Final = "stopped"


class Actor(Caller):
    __slots__ = (
        "_status",
        "_take",
        "inbox",
        "instance",
        "origin",
        "plan",
        "scope",
        "state",
        "waits_for",
    )

    def __init__(self, instance: Instance, plan: TaskPlan) -> None:
        context = instance.context
        super().__init__(context, plan.node.name, context.prefix + plan.node.path)
        self.instance = instance
        self.plan = plan
        self.inbox = {port: instance.queues[index] for port, index in plan.inputs.items()}
        for queue in self.inbox.values():
            queue.reader = self
        self._take = plan.stage._taker(self)
        self.state = plan.stage._start()
        self.origin: Origin | None = None  # of the value in hand
        self.waits_for = ""  # with that value
        self.scope = trio.CancelScope()
        self._status = TVar[str](_RESTING, f"{self.path}.status")

    def __str__(self) -> str:
        return str(self.plan.node)

    async def run(self) -> None:
        """A failure costs only the value in hand: earlier ones may follow."""
        while True:
            with trio.CancelScope() as self.scope:
                try:
                    await self._work_until_failure()
                except Suspended as error:
                    # Outside the order: a resumed run goes on as if this had not happened. So
                    # the value stays in hand, where a failure elsewhere can still cancel it.
                    await atomically(self._fail, error, 0)
                    await trio.sleep_forever()
            await atomically(self.poke)

    def drop_value(self) -> None:
        self.scope.cancel()
        if self._status.value is _STOPPED:
            atomically_nowait(self._status.set, _RESTING)
            atomically_nowait(self.poke)

    async def _work_until_failure(self) -> None:
        step, sends = self.plan.stage._stepper(self), None
        try:
            while True:
                sends = await step(self, await self.next(sends))
        except Suspended:
            raise
        except RunError as error:
            # Within the scope, so that the order alone decides if a cancellation comes first.
            assert self.origin is not None
            await self.commit(self._fail, error, self.origin.input)
            self.instance.abandon(error, self.origin.input)
            if self.context.recorder is not None and not self.instance.private:
                self.context.recorder.failed(error)

    def _fail(self, tx: Tx, error: RunError, input: int) -> None:
        self.instance.fail(tx, error, input)
        if isinstance(error, Suspended):
            if self._status.get(tx) is _WORKING:
                self.instance.add_working(tx, -1)
            self._status.set(tx, _STOPPED)

    def poke(self, tx: Tx) -> None:
        if self._status.get(tx) is _RESTING:
            self._status.set(tx, _WORKING)
            self.instance.add_working(tx, +1)

    async def until(self, fn: Callable[[Tx], T]) -> T:
        """Commit `fn`, and rest while it retries. Whatever may end the retry must `poke`."""
        while (result := await self.commit(self._do_or_rest, fn)) is RESTED:
            pass
        return result

    def _do_or_rest(self, tx: Tx, fn: Callable[[Tx], T]) -> T:
        if self._status.get(tx) is not _WORKING:
            tx.retry()
        return tx.or_else(fn, self._rest)

    def _rest(self, tx: Tx) -> Any:
        self._status.set(tx, _RESTING)
        self.instance.add_working(tx, -1)
        return RESTED

    async def next(self, sends: Sends | None) -> Any:
        """Deliver the last of one value's outputs, and wait for the next value."""
        entry = None
        if self.context.recorder is None:
            # The usual case takes one transaction, and no turn of the scheduler.
            await self.pause()
            try:  # noqa: SIM105  # `suppress` would add a tenth to the step
                entry, sends = atomically_nowait(self._advance, sends), None
            except trio.WouldBlock:
                pass
        if sends:
            await self.emit(*sends)
        self.origin = None
        while entry is None or entry is RESTED:
            if entry is RESTED and self.context.recorder is None:
                entry = await atomically(self._take_or_rest)
            else:
                entry = await self.commit(self._take_or_rest)
        value, origin = entry
        self.origin, self.trail = origin, origin.trail
        if (cutoff := self.instance.cutoff) is not None and origin.input >= cutoff:
            self.scope.cancel()
            await trio.lowlevel.checkpoint()
        return value

    def _advance(self, tx: Tx, sends: Sends | None) -> Any:
        if not sends:
            return self._take_or_rest(tx)
        instance = self.instance
        if instance.output.backlog.get(tx):
            tx.retry()
        instance.deliver(tx, self._moves(sends))
        return self._take(tx) or self._rest(tx)

    def _take_or_rest(self, tx: Tx) -> Any:
        if self._status.get(tx) is not _WORKING:
            tx.retry()
        return self._take(tx) or self._rest(tx)

    def _moves(self, sends: Sends) -> list[Move]:
        assert self.origin is not None
        routes, origin = self.plan.outputs, Origin(self.origin.input, self.trail, [])
        if len(sends) == 1:
            return [(routes[sends[0][0]], sends[0][1], origin)]
        return [(routes[port], value, origin) for port, value in reversed(sends)]

    async def emit(self, *sends: tuple[str, Any]) -> None:
        """Deliver values from these ports, in one transaction."""
        self.waits_for = "room in a full buffer"
        if any(self.plan.outputs[port] for port, _ in sends):
            while await self.commit(self._deliver_or_rest, sends) is RESTED:
                pass

    def _deliver_or_rest(self, tx: Tx, sends: Sends) -> object:
        instance = self.instance
        # A slow consumer is outside the network: to wait for it is not to rest.
        tx.check(not instance.output.backlog.get(tx))
        result = self._do_or_rest(tx, lambda tx: instance.deliver(tx, self._moves(sends)))
        if result is RESTED and self not in (blocked := instance.blocked.get(tx)):
            instance.blocked.set(tx, (*blocked, self))
        return result

    def stuck(self, tx: Tx) -> Iterator[str]:
        waiting = self.inbox["in"].outlet.size(tx) if "in" in self.inbox else 0
        count = waiting + (self.origin is not None)
        if count:
            why = "is paused" if self.origin is None else f"waits for {self.waits_for}"
            yield f"{self} {why}, with {count} value{'s' * (count > 1)}"
        yield from self.plan.stage._stuck(self)
