"""A network that is running, as its user sees it: an inlet and an outlet."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import trio

from .._nursery import open_plain_nursery
from ..errors import RunError
from ..poles import In, Out, Poles
from ..stm import TVar, Tx, atomically, atomically_nowait
from ._context import Caller, Context
from ._instance import START, Instance, stuck_error
from ._plan import Plan
from ._queue import Entry, Origin


class RunIn(In[Any]):
    """`send` waits until the network has room. Once the run has failed, it raises the failure."""

    def __init__(self, instance: Instance, one_at_a_time: bool, scope: trio.CancelScope) -> None:
        self._instance = instance
        self._one_at_a_time = one_at_a_time
        self._scope = scope
        self._caller = Caller(instance.context, "input", f"{instance.context.prefix}<input>")
        self._count = TVar(0, "inputs")
        self._closed = TVar(False, "input closed")
        self._offering = trio.Lock()
        self._abandoned = TVar(False, "output closed")

    async def send(self, value: Any) -> None:
        await self.send_batch((value,))

    async def send_batch(self, values: Sequence[Any], lines: Sequence[int] = ()) -> None:
        """Send each in turn, in as few transactions as there is room for."""
        await trio.lowlevel.checkpoint()
        if (recorder := self._instance.context.recorder) is None:
            return await self._send(values)
        for value in values:  # one to a commit, as a replay cannot know how they were batched
            async with self._offering:
                atomically_nowait(self._require_open)
                await recorder.offer(self._count.value, value)
                await self._send((value,))
        return None

    async def _send(self, values: Sequence[Any]) -> None:
        instance, sent = self._instance, 0
        while sent < len(values):
            count, error = await self._caller.commit(self._admit, values, sent)
            sent += count
            instance.context.door.admit(count)
            if error is not None:
                instance.abandon(error, self._count.value)
                raise error

    def _require_open(self, tx: Tx) -> None:
        if self._closed.get(tx):
            raise trio.ClosedResourceError("this run's inlet is closed")
        if self._abandoned.get(tx):
            raise trio.BrokenResourceError("this run has been stopped")
        if (failure := self._instance.failure.get(tx)) is not None:
            raise failure

    def _admit(self, tx: Tx, values: Sequence[Any], start: int) -> tuple[int, RunError | None]:
        self._require_open(tx)
        instance, first = self._instance, self._count.get(tx)
        count, error = 0, None
        while start + count < len(values) and self._has_room(tx):
            value, number = values[start + count], first + count
            trail = instance.context.post("input", (), (number, value))
            try:
                if not instance.feed(tx, value, Origin(number, trail)):
                    break
            except RunError as raised:
                instance.fail(tx, error := raised, number)
                break
            count += 1
        tx.check(count or error)
        self._count.set(tx, first + count)
        return count, error

    def _has_room(self, tx: Tx) -> bool:
        instance = self._instance
        if instance.backlog.get(tx):
            return False
        return not (self._one_at_a_time or instance.crowds.get(tx)) or instance.quiet.get(tx)

    async def aclose(self) -> None:
        """End the input. A journal adds the inputs that it has recorded and that were not sent."""
        try:
            if (recorder := self._instance.context.recorder) is not None:
                with suppress(RunError, trio.ClosedResourceError, trio.BrokenResourceError):
                    for value in recorder.inputs_from(self._count.value):
                        await self.send(value)
        finally:
            atomically_nowait(self._closed.set, True)
        await trio.lowlevel.checkpoint()


class RunOut(Out[Any]):
    """Gives every output, and only then ends, or raises the run's failure."""

    def __init__(self, instance: Instance, inlet: RunIn) -> None:
        self._instance = instance
        self._inlet = inlet
        self._reported = False

    async def receive(self) -> Any:
        return (await self._hand_over(await atomically(self._read, False)))[0]

    async def receive_batch(self) -> list[Any]:
        """Wait for an output, and take all that there are."""
        return await self._hand_over(await atomically(self._read, True))

    async def drain(self) -> list[Any]:
        """Take the outputs that have not been read, even after the run was interrupted."""
        return await self._hand_over(atomically_nowait(self._instance.output.drain))

    async def _hand_over(self, entries: list[Entry]) -> list[Any]:
        context, values = self._instance.context, [value for value, _ in entries]
        if context.recorder is not None and entries:
            with trio.CancelScope(shield=True):  # they have been taken, and must not be lost
                await context.recorder.sync()
        if context.log is not None:
            for value, origin in entries:
                context.post("output", origin.trail, (None, value))
        context.door.emitted(values)
        return values

    def _read(self, tx: Tx, everything: bool) -> list[Entry]:
        instance, output = self._instance, self._instance.output
        if self._inlet._abandoned.get(tx):
            raise trio.ClosedResourceError("this run has been stopped")
        if output.size.get(tx):
            return output.drain(tx) if everything else [output.take(tx)]
        failure = instance.failure.get(tx)
        tx.check((failure or self._inlet._closed.get(tx)) and instance.quiet.get(tx))
        self._reported = True
        if failure is not None:
            raise failure
        if places := list(instance.stuck(tx)):
            raise stuck_error(places)
        raise trio.EndOfChannel

    async def wait_for_news(self) -> bool:
        """Wait until there is something to receive, or else until the run is quiet."""
        instance = self._instance

        def has_news(tx: Tx) -> bool:
            news = bool(instance.output.size.get(tx) or instance.failure.get(tx))
            tx.check(news or instance.quiet.get(tx))
            return news

        return await atomically(has_news)

    def _stop(self) -> None:
        atomically_nowait(self._inlet._abandoned.set, True)
        self._inlet._scope.cancel()

    async def aclose(self) -> None:
        """Stop the run, and cancel whatever it is doing."""
        self._stop()
        await trio.lowlevel.checkpoint()


@attrs.frozen(eq=False)
class Run(Poles[Any, Any]):
    inlet: RunIn
    outlet: RunOut


@asynccontextmanager
async def open_run(plan: Plan, context: Context, *, overlap: bool) -> AsyncIterator[Run]:
    instance = Instance(plan, context, private=False)
    try:
        atomically_nowait(instance.start)
    except RunError as error:
        atomically_nowait(instance.fail, error, START)
    inlet = RunIn(instance, plan.cyclic and not overlap, trio.CancelScope())
    outlet = RunOut(instance, inlet)

    async def work() -> None:
        with inlet._scope:
            async with open_plain_nursery() as nursery:
                instance.launch(nursery)

    async with open_plain_nursery() as nursery:
        nursery.start_soon(work)
        try:
            yield Run(inlet, outlet)
        finally:
            outlet._stop()
    if (failure := instance.failure.value) is not None and not outlet._reported:
        raise failure
