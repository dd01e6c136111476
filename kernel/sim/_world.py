"""One simulated run.

trio hands over each batch of runnable tasks. The world keeps them all back but one, so every
checkpoint is a choice: those of `atomically`, and those of trio's own primitives too.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack
from typing import Any

import trio
from trio.lowlevel import Task

from .._threads import local
from .._util import leaves
from ..stm import TVar
from . import _trio
from ._errors import Deadlock, SimulationError
from ._footprints import Footprints
from ._report import TIMEOUT, Narrator, describe_deadlock, source_line
from ._steps import DATA, Abandon, Outcome, Scheduler, Step, TaskId, Tracked

_PATIENCE = 1000  # steps that a runnable task waits at most, so that a spinning one cannot hang


def current() -> World:
    """The run that this thread is simulating. Raises `SimulationError` outside one."""
    if not isinstance(world := local.state.hook, World):
        raise SimulationError("this works only in a simulation: use simulate or explore")
    return world


class World(trio.abc.Clock):
    """The state of one simulated run: its virtual clock, its scheduler and its STM hook."""

    def __init__(
        self,
        scheduler: Scheduler,
        max_steps: int | None,
        narrator: Narrator | None = None,
    ) -> None:
        """With no `max_steps` the run may be of any length, and so its steps are not kept."""
        self._scheduler = scheduler
        self._footprints = Footprints() if scheduler.reduces else None
        self._max_steps = max_steps
        self._narrator = narrator
        self._now = 0.0
        self._epoch = self._began = self._count = self._digest = self._touched = self._unwound = 0
        self._overran = False
        self._stalled_at: int | None = None
        self._steps: list[Step] = []
        self._tasks: dict[Task, Tracked] = {}
        self._ready: dict[TaskId, Tracked] = {}  # longest waiting first
        self._running: tuple[Tracked, Step, list[trio.Nursery]] | None = None
        self._just_ran: Tracked | None = None  # so it spawned or woke the tasks of the next batch
        self._last: TaskId | None = None
        self._exits: dict[object, list[int]] = {}  # the last steps of each nursery's tasks
        self._trios_own: set[Task] = set()
        self._scope = trio.CancelScope()
        self._verdict: BaseException | None = None  # once set, the run only unwinds

    def run(self, fn: Callable[[], Awaitable[Any]]) -> Outcome:
        async def main() -> Any:
            with self._scope:
                _trio.probe()
                root, init = trio.lowlevel.current_task(), trio.lowlevel.current_root_task()
                assert init is not None
                self._trios_own = {init}.union(*(n.child_tasks for n in init.child_nurseries))
                self._tasks[root] = Tracked((), root)
                await trio.lowlevel.checkpoint()
                if self._running is None:
                    raise _trio.unsupported("it does not hand over its runnable tasks")
                if not inspect.isawaitable(running := fn()):
                    raise SimulationError(f"{fn!r} is not async: define it with `async def`")
                return await running

        if not callable(fn):
            raise TypeError("a simulation takes an async function: pass `fn`, not `fn()`")
        if trio.lowlevel.in_trio_run():
            raise SimulationError("a simulation is a trio run of its own: call it from plain code")
        result, error, state = None, None, local.state
        notice = None if self._footprints is None else self._notice_primitive
        with ExitStack() as stand_ins:  # for all that a run replaces, until it ends
            stand_ins.enter_context(_trio.take_over(self._arrange, self._refuse_thread, notice))
            state.hook = self
            try:
                result = trio.run(main, clock=self)
            except BaseException as raised:
                if any(isinstance(leaf, KeyboardInterrupt | SystemExit) for leaf in leaves(raised)):
                    raise
                error = raised
            finally:
                state.hook = None
        error = self._verdict or error
        digest = self._digest + self._touched
        return Outcome(result, error, self._steps, digest, self._overran, self._stalled_at)

    def choose(self, what: str, n: int) -> int:
        """The schedule's choice in `range(n)`, for a small `n`. 0 is the plain one.

        It is 0 outside a step, as in a run that only unwinds. A report shows any other.
        """
        if n < 2 or self._running is None or self._verdict is not None:
            return 0
        tracked, step, _ = self._running
        step.opaque = True
        options = tuple((DATA, value, *tracked.id) for value in range(n))
        try:
            chosen = self._scheduler.draw(options, self._steps)
        except (Abandon, SimulationError) as verdict:
            self._stop(verdict)
            return 0
        self._record(Step(chosen, options, False, self._epoch, [], opaque=True))
        if chosen[1]:
            self.tell(f"{what}: choice {chosen[1]} of 0 to {n - 1}")
        return chosen[1]

    def tell(self, text: str) -> None:
        """Add a line to the report, if one is being written."""
        if self._narrator is not None:
            self._narrator.tell(text)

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
            cause = "every task is blocked, and no timer is pending"
            self._stop(Deadlock(describe_deadlock(cause, self._tasks.values())))
        return 0

    def _hold_back_timeouts(self, deadline: float) -> None:
        """Make a step of each timeout that is due along with a deadline of a task outside it.

        trio fires all that are due before it runs any task, so a timeout would win every tie.
        """
        due: set[Tracked] = set()
        timeouts: dict[trio.CancelScope, list[Tracked]] = {}
        for tracked in sorted(self._tasks.values(), key=lambda tracked: tracked.id):
            for depth, scope in enumerate(_trio.scopes_around(tracked.task)):
                if scope.deadline == deadline and not scope.cancel_called:
                    due.add(tracked)
                    if depth or not _trio.sleeps_until(tracked.task, deadline):
                        timeouts.setdefault(scope, []).append(tracked)
        just_after = math.nextafter(deadline, math.inf)

        async def fire(scope: trio.CancelScope) -> None:
            if scope.deadline == just_after:
                scope.deadline = deadline

        for scope, inside in timeouts.items():
            if len(inside) < len(due):
                scope.deadline = just_after
                self._track(trio.lowlevel.spawn_system_task(fire, scope, name=TIMEOUT), inside[0])

    # The hook.

    def made(self, variable: TVar[Any]) -> None:
        if self._footprints is not None and self._running is not None:
            self._footprints.made(variable, self._running[0])

    def saw(
        self,
        reads: Collection[TVar[Any]],
        writes: list[TVar[Any]],
        retried: bool,
        task: Task | None,
    ) -> None:
        if self._running is None:
            return
        tracked = self._tasks.get(task) if task else self._running[0]
        if tracked is None:
            return
        waited_on, tracked.waits_on = tracked.waits_on, list(reads) if retried else []
        self._touched += len(reads) + 2 * len(writes)
        if self._narrator is not None:
            running, self._running = self._running, None  # a value's repr may look at a variable
            self._narrator.touched(tracked, list(reads), writes, retried)
            self._running = running
        if self._footprints is not None and task is not None:
            self._footprints.saw((), [*waited_on, *tracked.waits_on])  # as in `Footprints.begin`
        if self._footprints is not None:
            self._footprints.saw(reads, writes)

    def _notice_primitive(self) -> None:
        if self._running is not None:
            self._running[1].opaque = True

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
            if tracked is None and cause and task not in self._trios_own:
                tracked = self._track(task, cause)
            if tracked is None:
                batch.append(task)
                continue
            if cause is not None and cause.last_step is not None:
                tracked.after.append(cause.last_step)
            tracked.ready_since = self._count
            self._ready[tracked.id] = tracked
        if self._ready and not batch:  # trio's own tasks go first
            self._start_step(batch)

    def _track(self, task: Task, parent: Tracked) -> Tracked:
        self._tasks[task] = Tracked((*parent.id, parent.spawned), task)
        parent.spawned += 1
        return self._tasks[task]

    def _start_step(self, batch: list[Task]) -> None:
        if self._max_steps is not None and self._count >= self._max_steps:
            return self._overrun()
        ready, last = tuple(self._ready), self._last
        staying = last in self._ready
        if self._count - self._ready[ready[0]].ready_since > _PATIENCE + len(ready):
            ready, staying = ready[:1], False
        elif staying and last is not None:
            place = ready.index(last)
            ready = (last, *ready[:place], *ready[place + 1 :])
        try:
            self._last = self._scheduler.choose(ready, self._steps)
        except (Abandon, SimulationError) as verdict:
            return self._stop(verdict)
        tracked = self._ready.pop(self._last)
        step = Step(tracked.id, ready, staying, self._epoch, tracked.after)
        if self._footprints is not None:
            self._footprints.begin(tracked)
        tracked.after, tracked.waits_on = [], []
        self._running = tracked, step, tracked.task.child_nurseries
        self._began = self._count
        self._record(step)
        if self._narrator is not None:
            self._narrator.begin(step, self._now)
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
        if tracked.waits_on and not tracked.is_in_stm():
            tracked.waits_on = []  # it was `atomically_nowait` that retried
        if tracked.has_ended:
            del self._tasks[task]
            if self._max_steps is not None:
                self._exits.setdefault(task.parent_nursery, []).append(self._began)
        elif not tracked.waits_on and _trio.does_io(task):
            remedy = "use a channel, or a stream from trio.testing"
            self._stop(
                SimulationError(f"real I/O cannot be simulated: {remedy}, at {source_line(task)}")
            )
        if self._footprints is not None:
            self._footprints.finish(step, tracked, self._tasks.values())
        if self._narrator is not None:
            self._narrator.finish(tracked)
        tracked.last_step = self._began

    def _record(self, step: Step) -> None:
        self._count += 1
        if self._max_steps is not None:
            self._steps.append(step)
            for number in (*step.task, len(step.ready), self._touched):
                self._digest = (self._digest * 1_000_003 + number + 1) % 4_294_967_291

    # Ending early.

    def _overrun(self) -> None:
        """Stop at the step limit. A heartbeat keeps a deadlocked run going, so look for one."""
        self._overran = True
        stalled = [
            tracked
            for tracked in self._tasks.values()
            if tracked.id not in self._ready
            and (tracked.last_step or 0) < self._count // 2
            and all(scope.deadline == math.inf for scope in _trio.scopes_around(tracked.task))
            and not _trio.waits_for_children(tracked.task)
        ]
        if stalled:
            self._stalled_at = max(tracked.last_step or 0 for tracked in stalled)
            cause = "these tasks stay blocked, while others keep the run going"
            self._stop(Deadlock(describe_deadlock(cause, stalled)))
        else:
            remedy = "it may be a livelock, or need a larger max_steps"
            self._stop(
                SimulationError(f"the run has not ended after {self._count} steps: {remedy}")
            )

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
