"""A network that is running, as its user sees it: an inlet and an outlet."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import attrs
import trio

from ..._allowance import Allowances
from ..._events import RunWork
from ..._util import open_plain_nursery
from ...errors import RunError, Suspended
from ...poles import In, Out, Poles
from ...stm import Tx, atomically, atomically_nowait
from .._context import START, Caller, Context, Origin, in_own_task
from .._graph import Filter, Map
from .._plan import Plan
from .instance import Carry, Instance, partnerless, stuck_error
from .queues import Ready
from .workers import Workers

# How many values a commit has taken, the error of the next, and the nodes that have become ready.
_Admitted: TypeAlias = tuple[int, RunError | None, list[Ready]]


class Controls:
    """A run, behind its two ends. A journal and a command may ask more of it than its user can."""

    def __init__(
        self, instance: Instance, workers: Workers, overlap: bool, carry: Carry | None
    ) -> None:
        self._instance, self._workers, self._carry = instance, workers, carry
        self._context = context = instance.context
        self.nursery = workers.nursery  # it is left when the run is
        self._one_at_a_time = instance.plan.cyclic and not overlap
        self._caller = Caller(context, "input", f"{context.prefix}<input>")
        # How many inputs it has taken, and the line of the last.
        self._taken = instance.variable((0, carry.line - 1 if carry else 0), "inputs")
        self.has_ended = False  # its reader has been given the end, or `failure`
        self.failure: RunError | None = None

    @property
    def _count(self) -> int:
        return self._taken.value[0]

    @cached_property
    def _offering(self) -> trio.Lock:
        return trio.Lock()

    # Input.

    async def send(
        self, values: Sequence[Any], lines: Sequence[int] = (), yields: bool = True
    ) -> None:
        """Unless it `yields`, it need not let other tasks run."""
        recorder, sent = self._context.recorder, 0
        if not values:
            await trio.lowlevel.checkpoint()
        while sent < len(values):
            if recorder is None:
                commit = in_own_task if yields else self._caller.commit
                count, error, _ = await commit(self._admit_freely, values, lines, sent)
            else:
                async with self._offering:  # one to a commit: a replay cannot know of batches
                    atomically_nowait(self._require_open)
                    await recorder.offer(self._count, values[sent])
                    one = (values[sent],), lines[sent : sent + 1]
                    admitted = await self._caller.commit(self._admit, *one, 0)
                    count, error, _ = self._start_work(admitted)
            if error is not None:
                self._instance.abandon(error, self._count)
                raise error
            sent += count

    def _admit_freely(self, tx: Tx, *which: Any) -> _Admitted:
        # Nothing can undo the commit after `_admit`, so the work starts with no turn lost.
        return self._start_work(self._admit(tx, *which))

    def _start_work(self, admitted: _Admitted) -> _Admitted:
        self._context.door.admit(admitted[0])
        self._workers.dispatch(admitted[2])
        return admitted

    def _require_open(self, tx: Tx) -> None:
        if (ending := self._instance.ending.get(tx)) == "inlet":
            raise trio.ClosedResourceError("this run's inlet is closed")
        if ending == "outlet":
            raise trio.BrokenResourceError("this run has been stopped")
        if ending and (failure := self._instance.failure.get(tx)) is not None:
            raise failure

    def _admit(self, tx: Tx, values: Sequence[Any], lines: Sequence[int], start: int) -> _Admitted:
        """Deliver as many as fit."""
        instance, context = self._instance, self._context
        self._require_open(tx)
        tx.check(self._has_room(tx))
        (first, last_line), error = self._taken.get(tx), None
        woken: list[Ready] = []
        count = self._pass_straight(tx, values) if start == 0 and len(values) > 1 else 0
        last_line += count
        while start + count < len(values) and (not count or self._has_room(tx)):
            value, number = values[start + count], first + count
            line = max(lines[start + count], last_line + 1) if lines else last_line + 1
            trail = () if context.log is None else context.post("input", (), (number, value))
            try:
                if (more := instance.feed(tx, value, Origin(number, line, trail, []))) is None:
                    break
            except RunError as raised:
                instance.fail(tx, error := raised, number)
                break
            woken += more
            count, last_line = count + 1, line
        tx.check(count or error)
        self._taken.set(tx, (first + count, last_line))
        return count, error, woken

    def _pass_straight(self, tx: Tx, values: Sequence[Any]) -> int:
        """Where only maps and filters lie before the output, take a whole batch through at once."""
        if (stages := self._instance.plan.straight) is None or self._instance.trails:
            return 0
        passing = values
        try:
            for stage in stages:
                # Not `map` or `filter`, which take a function's `StopIteration` for their own end.
                match stage:
                    case Map(function):
                        passing = [function(value) for value in passing]
                    case Filter(test):
                        passing = [value for value in passing if test(value)]
        except Exception:
            return 0  # one by one, then, to find the value that fails
        self._instance.output.extend(tx, passing)
        return len(values)

    def _has_room(self, tx: Tx) -> bool:
        instance = self._instance
        if not (self._one_at_a_time or instance.crowds.get(tx)) or instance.quiet.get(tx):
            return bool(instance.has_room.get(tx))
        return False

    def _close(self, tx: Tx, end: str) -> None:
        if self._instance.ending.get(tx) != "outlet":
            self._instance.ending.set(tx, end)

    async def send_recorded(self) -> None:
        """Send the inputs that a journal has recorded, and that have not been sent."""
        if (recorder := self._context.recorder) is not None:
            with suppress(RunError, trio.ClosedResourceError, trio.BrokenResourceError):
                atomically_nowait(self._require_open)  # or it is the run that left inputs unsent
                for value in recorder.inputs_from(self._count):
                    await self.send((value,))

    async def end_input(self) -> None:
        try:
            await self.send_recorded()
        finally:
            self._context.has_one_input = self._count == 1
            self._workers.expects_input = False
            atomically_nowait(self._close, "inlet")

    # Output.

    def unread(self, tx: Tx, everything: bool = True) -> list[Any]:
        instance = self._instance
        values = instance.output.drain(tx) if everything else [instance.output.take(tx)]
        if instance.trails:
            for value in values:
                instance.context.post("output", instance.trails.take(tx), (None, value))
        return values

    async def hand_over(self, values: list[Any]) -> list[Any]:
        if self._context.recorder is not None and values:
            await self._context.recorder.before_output()
        self._context.door.emitted(values)
        return values

    def read(self, tx: Tx, everything: bool) -> list[Any]:
        instance = self._instance
        if (ending := instance.ending.get(tx)) == "outlet":
            raise trio.ClosedResourceError("this run has been stopped")
        if instance.output.size(tx):
            return self.unread(tx, everything)
        tx.check(ending and instance.quiet.get(tx))
        self._conclude(tx)
        raise self.failure or trio.EndOfChannel

    def _conclude(self, tx: Tx) -> None:
        instance = self._instance
        failure = instance.failure.get(tx)
        if failure is None and self._carry is not None and not instance.is_in_mid_step(tx):
            after = instance.save(tx, ())
            if places := partnerless(after.stuck):
                failure = stuck_error(places)
            else:
                self._carry.after = after
        elif failure is None and (places := list(instance.stuck(tx))):
            failure = stuck_error(places)
        self.failure, self.has_ended = failure, True

    def stop(self) -> None:
        if not self._workers.is_stopped:
            atomically_nowait(self._close, "outlet")
            self._workers.stop()

    async def run_alone(self, values: Sequence[Any], outputs: list[Any]) -> bool:
        """Send a run's only input, and add to `outputs` until the run has ended.

        It returns false, with nothing done, if the send might need another task to read meanwhile.
        """
        instance, recorder = self._instance, self._context.recorder
        is_fresh = instance.quiet.value and instance.has_room.value and not instance.ending.value
        if not is_fresh or self._count or max(len(values), recorder.inputs if recorder else 0) != 1:
            return False
        woken: list[Ready] = []
        with suppress(Suspended):  # a replay has ended
            if recorder is not None:
                values = values or [*recorder.inputs_from(0)]
                await recorder.offer(0, values[0])
            count, _, woken = await self._caller.commit(self._admit_last, values)
            self._context.door.admit(count)
        self._context.has_one_input, self._workers.expects_input = True, False

        async def read() -> None:
            while not self.has_ended:
                take, is_over = self._read_to_the_end, instance.quiet.value
                taken = atomically_nowait(take) if is_over else await atomically(take)
                outputs.extend(await self.hand_over(taken))
            self._workers.stop()

        await self._workers.work_then(woken, read)
        if self.failure is not None:
            raise self.failure
        return True

    def _admit_last(self, tx: Tx, values: Sequence[Any]) -> _Admitted:
        admitted = self._admit(tx, values, (), 0)
        self._close(tx, "inlet")
        return admitted

    def _read_to_the_end(self, tx: Tx) -> list[Any]:
        values, is_over = self.unread(tx), self._instance.quiet.get(tx)
        tx.check(values or is_over)
        if is_over:
            self._conclude(tx)
            self._close(tx, "outlet")
        return values

    # What its user cannot ask.

    def progress(self) -> tuple[int, set[int]]:
        """How many inputs were taken, and the lines of those with a value still in the network."""
        return self._count, atomically_nowait(self._instance.lines_left)

    def name_lines(self, place: Callable[[int], object]) -> None:
        """Have messages say `place(line)` for an input's line."""
        self._context.notices.place = place

    def waits_for_user(self, next_commit: str | None) -> bool:
        """Whether the run must be read or sent to, before the path `next_commit` can commit."""
        if (ending := self._instance.ending.value) == "outlet" or not self._instance.has_room.value:
            return True
        is_sent = self._offering.locked() or ending == "inlet"
        return next_commit == self._caller.path and not is_sent

    def wait_for_news(self) -> Awaitable[bool]:
        """Wait until there is something to receive, or else until the run is quiet."""
        return atomically(self._has_news)

    def _has_news(self, tx: Tx) -> bool:
        news = bool(self._instance.output.size(tx) or self._instance.failure.get(tx))
        tx.check(news or self._instance.quiet.get(tx))
        return news


@attrs.define(eq=False, repr=False)
class RunIn(In[Any]):
    """`send` waits until the network has room. Once the run has failed, it raises the failure."""

    _controls: Controls

    def send(self, value: Any) -> Coroutine[Any, Any, None]:
        return self._controls.send((value,))

    async def send_batch(self, values: Sequence[Any], lines: Sequence[int] = ()) -> None:
        """Send each in turn, as many at once as fit. `lines` says where each was read."""
        await self._controls.send(values, lines)

    async def aclose(self) -> None:
        """End the input. A journal adds the inputs that it has recorded and that were not sent."""
        await self._controls.end_input()
        await trio.lowlevel.checkpoint()


class _Source(Protocol):
    """A run or a batch, as its outlet sees it. `read` waits for a value, and `unread` does not."""

    def read(self, tx: Tx, everything: bool, /) -> list[Any]: ...
    def unread(self, tx: Tx, /) -> list[Any]: ...
    async def hand_over(self, values: list[Any], /) -> list[Any]: ...
    def stop(self) -> None: ...


@attrs.define(eq=False, repr=False)
class RunOut(Out[Any]):
    """Gives every output, and only then ends, or raises the run's failure."""

    _source: _Source

    async def receive(self) -> Any:
        return (await self._source.hand_over(await atomically(self._source.read, False)))[0]

    async def receive_batch(self) -> list[Any]:
        """Wait for an output, and take all that there are."""
        return await self._source.hand_over(await atomically(self._source.read, True))

    async def drain(self) -> list[Any]:
        """Take the outputs that have not been read, even after the run was interrupted."""
        return await self._source.hand_over(atomically_nowait(self._source.unread))

    async def aclose(self) -> None:
        """Stop the run, and cancel whatever it is doing."""
        self._source.stop()
        await trio.lowlevel.checkpoint()


@attrs.frozen(eq=False)
class Run(Poles[Any, Any]):
    """A running network: send values to its `inlet`, and receive from its `outlet`.

    Both are trio channel ends, and closing the inlet ends the input. A send blocks while the
    network is full, and raises the run's `RunError` once it has failed. A receive blocks until
    there is an output. After the last it raises `trio.EndOfChannel`, or the run's `RunError`.

    `inlet.send_batch(values)` sends many, and `outlet.receive_batch()` waits for one output and
    takes all that there are. `outlet.drain()` takes the unread outputs and waits for none, even
    after the run was interrupted. Await all three.
    """

    inlet: RunIn
    outlet: RunOut

    async def exchange(self, value: Any) -> Any:
        """Send `value`, then receive one output. Blocks and raises as the two ends do."""
        await self.inlet._controls.send((value,), yields=False)  # the receive does
        return await self.outlet.receive()


def controls_of(run: Run) -> Controls:
    return run.inlet._controls


@asynccontextmanager
async def open_run(
    plan: Plan, context: Context, *, overlap: bool, carry: Carry | None = None
) -> AsyncIterator[Run]:
    context.allowances = Allowances(plan.stated_calls)
    context.turn = carry.line if carry else None
    instance = Instance(plan, context, private=False)
    try:
        if carry or plan.starts:
            instance.ready += atomically_nowait(instance.start, carry.before if carry else None)
    except RunError as error:
        atomically_nowait(instance.fail, error, START)
    with RunWork(plan.name, context.prefix).begin(context.events.instruments) as work:
        async with open_plain_nursery() as nursery:
            with work.current():
                workers = Workers(instance, nursery)
            controls = Controls(instance, workers, overlap, carry)
            try:
                workers.dispatch()
                yield Run(RunIn(controls), RunOut(controls))
            finally:
                controls.stop()
                instance.report_drops()
        instance.discard()
        if not controls.has_ended and (failure := instance.failure.value) is not None:
            raise failure
        work.end(error=controls.failure)
