"""One simulated run.

trio hands over each batch of runnable tasks. The world keeps them all back but one, so every
checkpoint is a choice: those of `atomically`, and those of trio's own primitives too.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import Any

import attrs
import trio
from trio.lowlevel import Task

from .. import stm
from .._nursery import leaves
from ..stm import TVar
from . import _trio
from ._errors import Deadlock, SimulationError
from ._report import TIMEOUT, Narrator, describe_deadlock, source_line
from ._steps import Abandon, Outcome, Scheduler, Step, TaskId

_PATIENCE = 1000  # steps that a runnable task waits at most, so that a spinning one cannot hang


@attrs.define(eq=False)
class _Tracked:
    id: TaskId
    task: Task
    after: list[int] = attrs.Factory(list)
    ready_since: int = 0
    steps: int = 0
    spawned: int = 0
    made: int = 0
    waits_on: list[TVar[Any]] = attrs.Factory(list)


class World(trio.abc.Clock):
    """The clock, the scheduler's hands and the STM's hook, for one run."""

    def __init__(
        self, scheduler: Scheduler, max_steps: int | None, narrator: Narrator | None = None
    ) -> None:
        """With no `max_steps` the run may be of any length, and so its steps are not kept."""
        self._scheduler = scheduler
        self._exhaustive = scheduler.is_exhaustive
        self._max_steps = max_steps
        self._narrator = narrator
        self._now = 0.0
        self._epoch = self._count = self._digest = self._touched = self._unwound = 0
        self._overran = False
        self._steps: list[Step] = []
        self._tasks: dict[Task, _Tracked] = {}
        self._ready: dict[TaskId, _Tracked] = {}  # longest waiting first
        self._running: tuple[_Tracked, Step, list[trio.Nursery]] | None = None
        self._just_ran: _Tracked | None = None  # so it spawned or woke the tasks of the next batch
        self._last: TaskId | None = None
        self._exits: dict[object, list[int]] = {}  # the last steps of each nursery's tasks
        self._names: dict[TVar[Any], Hashable] = {}
        self._scopes: dict[trio.CancelScope, set[TaskId]] = {}
        self._scope = trio.CancelScope()
        self._verdict: BaseException | None = None  # once set, the run only unwinds

    def run(self, fn: Callable[[], Awaitable[Any]]) -> Outcome:
        async def main() -> Any:
            with self._scope:
                root = _Tracked((), trio.lowlevel.current_task())
                self._tasks[root.task] = root
                await trio.lowlevel.checkpoint()
                if not inspect.isawaitable(running := fn()):
                    raise SimulationError(f"{fn!r} is not async: define it with `async def`")
                return await running

        if not callable(fn):
            raise TypeError("a simulation takes an async function: pass `fn`, not `fn()`")
        if trio.lowlevel.in_trio_run():
            raise SimulationError("a simulation is a trio run of its own: call it from plain code")
        result, error, state = None, None, stm._local.state
        with _trio.take_over(self._arrange, self._refuse_thread):
            state.hook = self
            try:
                result = trio.run(main, clock=self)
            except BaseException as raised:
                if any(isinstance(leaf, KeyboardInterrupt | SystemExit) for leaf in leaves(raised)):
                    raise
                error = raised
            finally:
                state.hook = None
        return Outcome(result, self._verdict or error, self._steps, self._digest, self._overran)

    # The clock. trio asks how long to sleep exactly when it has no task to run.

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self._now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        self._finish_step()
        if self._ready or deadline <= self._now:
            return 0
        statistics = trio.lowlevel.current_statistics()
        if statistics.run_sync_soon_queue_size:
            return 0
        if _trio.someone_waits_for_idle():
            return math.inf
        if self._verdict is not None:
            self._force_unwinding()
        elif deadline < math.inf:
            if _trio.is_shared(deadline):
                self._hold_back_timeouts(deadline)
            self._now, self._epoch = deadline, self._epoch + 1
            self._last = None  # it blocked, so to run another first preempts nothing
        elif self._tasks:
            waits = [(t.id, t.task, t.waits_on) for t in self._tasks.values()]
            self._stop(Deadlock(describe_deadlock(waits)))
        return 0

    def _hold_back_timeouts(self, deadline: float) -> None:
        """Make a step of each timeout that is due along with a deadline of a task outside it.

        trio fires all that are due before it runs any task, so a timeout would win every tie.
        """
        due: set[_Tracked] = set()
        timeouts: dict[trio.CancelScope, list[_Tracked]] = {}
        for tracked in sorted(self._tasks.values(), key=lambda tracked: tracked.id):
            for depth, scope in enumerate(_trio.scopes_around(tracked.task)):
                if scope.deadline == deadline and not scope.cancel_called:
                    due.add(tracked)
                    if depth or not _trio.sleeps_until(tracked.task, deadline):
                        timeouts.setdefault(scope, []).append(tracked)
        just_after = math.nextafter(deadline, math.inf)

        async def fire(scope: trio.CancelScope) -> None:
            if scope.deadline == just_after and self._running is not None:
                scope.deadline = deadline
                self._running[1].cancels = True

        for scope, inside in timeouts.items():
            if len(inside) < len(due):
                scope.deadline = just_after
                self._track(trio.lowlevel.spawn_system_task(fire, scope, name=TIMEOUT), inside[0])

    # The hook.

    def made(self, variable: TVar[Any]) -> None:
        if self._exhaustive and self._running is not None:
            maker = self._running[0]
            maker.made += 1
            self._names[variable] = (maker.id, maker.made)

    def saw(self, reads: Collection[TVar[Any]], writes: list[TVar[Any]], retried: bool) -> None:
        if self._running is None:
            return
        tracked, step, _ = self._running
        tracked.waits_on = list(reads) if retried else []
        self._touched += len(reads) + 2 * len(writes)
        if self._narrator is not None:
            running, self._running = self._running, None  # a value's repr may look at a variable
            self._narrator.touched(list(reads), writes, retried)
            self._running = running
        if not self._exhaustive:  # only the reduction needs to know which variables
            return
        step.reads.update(map(self._name, reads))
        # To join a variable's waiters decides who wakes first, so it counts as a write.
        step.writes.update(map(self._name, tracked.waits_on + writes))
        if writes:  # And of two writes that could wake a task, it matters which one does.
            written = set(writes)
            step.writes.update(
                other.id for other in self._tasks.values() if not written.isdisjoint(other.waits_on)
            )

    def _name(self, variable: TVar[Any]) -> Hashable:
        return self._names.get(variable, variable)  # one made before the run is its own name

    # The schedule.

    def _arrange(self, batch: list[Task]) -> None:
        if self._running is not None:
            self._finish_step()
        cause, self._just_ran = self._just_ran, None
        if self._verdict is not None:
            batch += [tracked.task for tracked in self._ready.values()]
            self._ready.clear()
            self._unwound += 1
            if self._unwound > _PATIENCE:
                self._force_unwinding()
            return
        runnable, batch[:] = batch[:], []
        for task in runnable:
            tracked = self._tasks.get(task)
            nursery = task.parent_nursery
            if tracked is None and cause and nursery and nursery.parent_task in self._tasks:
                tracked = self._track(task, cause)
            if tracked is None:
                batch.append(task)
                continue
            if cause is not None:
                tracked.after.append(self._count - 1)
            tracked.ready_since = self._count
            self._ready[tracked.id] = tracked
        if self._ready and not batch:  # trio's own tasks go first
            self._start_step(batch)

    def _track(self, task: Task, parent: _Tracked) -> _Tracked:
        self._tasks[task] = _Tracked((*parent.id, parent.spawned), task)
        parent.spawned += 1
        return self._tasks[task]

    def _start_step(self, batch: list[Task]) -> None:
        ready, last = tuple(self._ready), self._last
        staying = last in self._ready
        if self._count - self._ready[ready[0]].ready_since > _PATIENCE + len(ready):
            ready, staying = ready[:1], False
        elif staying and last is not None:
            place = ready.index(last)
            ready = (last, *ready[:place], *ready[place + 1 :])
        try:
            if self._count == self._max_steps:
                self._overran = True
                raise SimulationError(
                    f"the run has not ended after {self._count} steps: "
                    "it may be a livelock, or need a larger max_steps"
                )
            self._last = self._scheduler.choose(ready, self._steps)
        except (Abandon, SimulationError) as verdict:
            return self._stop(verdict)
        tracked = self._ready.pop(self._last)
        step = Step(tracked.id, ready, staying, not tracked.steps, self._epoch, tracked.after)
        if self._exhaustive:
            step.writes.update(map(self._name, tracked.waits_on))  # it leaves their waiters
        tracked.after, tracked.waits_on, tracked.steps = [], [], tracked.steps + 1
        self._running = tracked, step, tracked.task.child_nurseries
        if self._narrator is not None:
            self._narrator.begin(step, tracked.task, self._now)
        return batch.append(tracked.task)

    def _finish_step(self) -> None:
        if self._running is None:
            return
        tracked, step, nurseries = self._running
        self._running, self._just_ran = None, tracked
        task = tracked.task
        for nursery in nurseries:
            if nursery not in task.child_nurseries:
                step.after += self._exits.pop(nursery, ())
        if task.coro.cr_frame is None:
            del self._tasks[task]
            if self._max_steps is not None:
                self._exits.setdefault(task.parent_nursery, []).append(self._count)
        elif not tracked.waits_on and _trio.does_io(task):
            remedy = "use a channel, or a stream from trio.testing"
            self._stop(
                SimulationError(f"real I/O cannot be simulated: {remedy}, at {source_line(task)}")
            )
        if self._exhaustive:
            self._watch_scopes(tracked, step)
            if step.first and not (step.reads or step.writes or step.cancels):
                step.idle = any(_trio.waits_in(task, stm.__name__))
        self._count += 1
        if self._max_steps is not None:
            self._steps.append(step)
            for number in (*step.task, len(step.ready), self._touched):
                self._digest = (self._digest * 1_000_003 + number + 1) % 4_294_967_291

    def _watch_scopes(self, tracked: _Tracked, step: Step) -> None:
        if tracked.task in self._tasks:
            for scope in _trio.scopes_around(tracked.task):
                if not scope.cancel_called:
                    self._scopes.setdefault(scope, set()).add(tracked.id)
            for nursery in tracked.task.child_nurseries:
                if nursery.child_tasks and not nursery.cancel_scope.cancel_called:
                    self._scopes[nursery.cancel_scope].add((-1,))  # tasks that have yet to start
        for scope in [scope for scope in self._scopes if scope.cancel_called]:
            inside = self._scopes.pop(scope)
            if scope.deadline > self._now and inside != {tracked.id}:
                step.cancels = True

    # Ending early.

    def _refuse_thread(self) -> None:
        error = SimulationError(
            "threads cannot be simulated, nor trio's files and processes, which use them: "
            "call the function directly"
        )
        self._stop(error)  # in case the code under test catches it
        raise error

    def _stop(self, verdict: BaseException) -> None:
        if self._verdict is None:
            self._verdict = verdict
            self._scope.cancel()

    def _force_unwinding(self) -> None:
        """Take down the shields of tasks that block or spin behind them."""
        if self._unwound > 2 * _PATIENCE:
            raise SimulationError("a task cannot be cancelled")  # trio then abandons the run
        for task in self._tasks:
            for scope in list(_trio.scopes_around(task)):
                scope.shield = False
