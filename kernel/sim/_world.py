"""One simulated run.

trio hands over each batch of runnable tasks. The world keeps them all back but one, so every
checkpoint is a choice: those of `atomically`, and those of trio's own primitives too.
"""

from __future__ import annotations

import ctypes
import inspect
import math
import sys
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from itertools import count
from random import Random
from typing import Any, NoReturn, ParamSpec, TypeVar

import trio
from trio.lowlevel import Task

from .._threads import local
from .._util import leaves
from ..stm import TVar
from . import _trio
from ._clock import Clock, hold_back_timeouts
from ._errors import Deadlock, SimulationError
from ._exhaustive import Footprints
from ._isolation import PIPES, isolate, stand_ins
from ._network import Network, running_on
from ._report import Narrator, calling_line, describe_deadlock, source_line
from ._stand_ins import Patches, here
from ._steps import DATA, SKIP, Abandon, Outcome, Ready, Scheduler, Step, TaskId, Tracked
from ._tcp import Provider, Socket
from ._threads import Threads

P = ParamSpec("P")
T = TypeVar("T")

_PATIENCE = 1000  # steps that a runnable task waits at most, so that a spinning one cannot hang
_OVERTIME = 10  # times `max_steps`, for a loop that polls until a deadline

_one_at_a_time = threading.RLock()  # as the patches are process-wide


def simulating(entry: Callable[P, T]) -> Callable[P, T]:
    """Give a function the patches that all of its runs need, and hide its caller's error.

    A run that saw that in `sys.exc_info()` could take other steps when replayed in an `except`.
    """

    def patched(*args: P.args, **kwargs: P.kwargs) -> T:
        with _one_at_a_time, Patches() as patches:
            _trio.take_over(patches)
            isolate(patches)
            return entry(*args, **kwargs)

    @wraps(entry)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if trio.lowlevel.in_trio_run() or here.run is not None:
            raise SimulationError("a simulation is a trio run of its own: call it from plain code")
        try:
            raise LookupError
        except LookupError:  # leaving this block puts the caller's error back
            ctypes.pythonapi.PyErr_SetHandledException(ctypes.py_object(None))
            if sys.exception() is None:
                return patched(*args, **kwargs)
            with ThreadPoolExecutor(1) as pool:  # it is handled outside a generator, out of reach
                return pool.submit(copy_context().run, lambda: patched(*args, **kwargs)).result()

    return call


class World(trio.abc.Clock):
    """The state of one simulated run: its virtual clock, its scheduler and its STM hook."""

    def __init__(
        self,
        scheduler: Scheduler,
        max_steps: int | None,
        slack: float,
        narrator: Narrator | None = None,
        *,
        is_replay: bool = False,
    ) -> None:
        """With no `max_steps` the run may be of any length, and so its steps are not kept."""
        self._scheduler = scheduler
        self._footprints = Footprints() if scheduler.reduces else None
        self._max_steps = max_steps
        self._narrator = narrator
        self._clock = Clock(slack)
        self._may_go_on = not is_replay  # past `max_steps`, once
        self._skipped_at = -1
        self._epoch = self._began = self._count = self._touched = self._unwound = 0
        self.progress = self.looks = 0  # steps; and looks at the clock in this one
        self.random: Random | None = None
        self._tickets = count()
        self._has_deadlines = False
        self._outcome = Outcome()
        self._steps = self._outcome.steps
        self._tasks: dict[Task, Tracked] = {}
        self._ready = Ready()
        self._running: tuple[Tracked, Step, list[trio.Nursery]] | None = None
        self._just_ran: Tracked | None = None  # so it spawned or woke the tasks of the next batch
        self._last: Tracked | None = None
        self._exits: dict[object, list[int]] = {}  # the last steps of each nursery's tasks
        self._trios_own: set[Task] = set()
        self.network = Network(self)
        self.threads = Threads(self)
        self._scope = trio.CancelScope()
        self._verdict: BaseException | None = None  # once set, the run only unwinds

    def run(self, fn: Callable[[], Awaitable[Any]]) -> Outcome:
        async def main() -> Any:
            with self._scope:
                _trio.probe()
                trio.socket.set_custom_socket_factory(provider := Provider(self.network))
                trio.socket.set_custom_hostname_resolver(provider)
                running_on.set(self.network.home)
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
        outcome, state = self._outcome, local.state
        stand_ins.put()
        with Patches() as patches:
            for owner, name in _trio.plain_methods() if self._footprints else ():
                patches.intercept(owner, name, World._notice_primitive)
            state.hook = self
            try:
                outcome.result = trio.run(main, clock=self)
            except BaseException as raised:
                if any(isinstance(leaf, KeyboardInterrupt | SystemExit) for leaf in leaves(raised)):
                    raise
                outcome.error = raised
            finally:
                state.hook = here.run = None
                self.threads.join()
                for sock in self.network.sockets:
                    sock.close_pipe()
        outcome.error, outcome.touched = self._verdict or outcome.error, self._touched
        del self._outcome, self._steps, self._exits  # trio's cycles keep this object for a while
        return outcome

    def choose(self, what: str, n: int, *, is_sample: bool = False) -> int:
        """The schedule's choice in `range(n)`, for a small `n`. 0 is the plain one.

        It is 0 outside a step, as in a run that only unwinds. A report shows any other, as `what`.
        """
        if n < 2 or self._running is None or self._verdict is not None:
            return 0
        tracked, step, _ = self._running
        step.opaque = True
        value = self._draw(tracked.id, n, is_sample)
        if value and what:
            self.tell(f"{what}: choice {value} of 0 to {n - 1}")
        return value

    def _draw(self, asker: TaskId, n: int, is_sample: bool = False) -> int:
        options = tuple((DATA, value, *asker) for value in range(n))
        try:
            value = self._scheduler.draw(options, self._steps)
        except (Abandon, SimulationError) as verdict:
            self.stop(verdict)
            return 0
        step = Step(options[value], value, n, False, self._epoch, [], is_sample=is_sample)
        step.opaque = True
        self._record(step)
        return value

    def stall(self, senders: dict[Socket, float]) -> list[Socket]:
        """Of senders whose packets have been late since those times, the ones that go on now.

        If none does, the clock skips, so delay takes no more from a long timeout than skips may.
        """
        deadline = _trio.next_deadline()
        if self._verdict or self._ready.tasks or not self._clock.may_skip_to(deadline):
            return list(senders)
        oldest = deadline - self._clock.slack
        going = [s for s, since in senders.items() if since < oldest or not self._draw(SKIP, 2)]
        if not going:
            self._skip(f", with packets from {', '.join(map(str, senders))} on their way")
        return going

    def tell(self, text: str) -> None:
        """Add a line to the report, if one is being written."""
        if self._narrator is not None:
            self._narrator.at(self._clock.now)
            self._narrator.tell(text)

    def refuse(self, message: str) -> NoReturn:
        """End the run with a `SimulationError`, even if the code under test catches it."""
        error = SimulationError(f"{message}, at {calling_line()}")
        self.threads.in_loop(lambda: self.stop(error))
        raise error

    def start_unscheduled(self, fn: Callable[[], Awaitable[None]]) -> bool:
        """Start a task whose steps go first, and are no choices. False if the run is ending."""
        try:
            self._trios_own.add(trio.lowlevel.spawn_system_task(fn))
        except RuntimeError:
            return False
        return True

    # The clock. trio asks how long to sleep exactly when it has no task to run.

    def start_clock(self) -> None:
        here.run = self  # not sooner, as trio first makes real sockets to wake itself

    def current_time(self) -> float:
        return self._clock.now

    def pass_time(self, until: float) -> None:
        """A step blocks the loop until then."""
        self._notice_primitive()
        self._clock.now = until

    def deadline_to_sleep_time(self, deadline: float) -> float:
        self._finish_step()
        if self._ready.tasks or deadline <= self._clock.now:
            return 0
        statistics = trio.lowlevel.current_statistics()
        if statistics.run_sync_soon_queue_size:
            return 0
        if _trio.someone_waits_for_idle():
            return math.inf
        if self._verdict is not None:
            self._force_unwinding()
        elif deadline < math.inf:
            hold_back_timeouts(deadline, self._tasks)
            self._clock.jump_to(deadline)
            self._epoch += 1
            self._last = None  # it blocked, so to run another first preempts nothing
        elif self._tasks:
            cause = "every task is blocked, and no timer is pending"
            self.stop(Deadlock(describe_deadlock(cause, self._tasks.values())))
        return 0

    # Cancel scopes.

    def timed(self, deadline: float, scope: trio.CancelScope) -> None:
        self._has_deadlines = True
        self._clock.protect(deadline, scope)
        if self._narrator is not None and self._running is not None:
            self._narrator.timed(scope, self._running[0])

    def cancelled(self, scope: trio.CancelScope, source: str) -> None:
        if self._verdict is not None:
            return
        if source == "deadline":
            # trio raises `Cancelled` at a checkpoint through a scope that is due for ever.
            if self._narrator and scope.deadline > -math.inf and not _trio.is_a_sleep(scope):
                self._narrator.timed_out(scope, self._clock.now)
        elif self._running is not None and source in ("explicit", "nursery"):
            self.threads.doom(is_over=False)  # a host that crashes cancels its scope
            tracked, step, _ = self._running
            if any(task is not tracked.task for task in _trio.tasks_in(scope)):
                step.cancels_after = tracked.steps
            if self._narrator and (source == "explicit" or step.cancels_after is not None):
                self._narrator.cancelled(scope, tracked, source == "explicit")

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
        if self._footprints is not None:
            waits = [*waited_on, *tracked.waits_on] if task else []  # as in `Footprints.begin`
            self._footprints.saw(reads, writes + waits)

    def _notice_primitive(self, *_: object, **__: object) -> None:
        if self._running is not None:
            self._running[1].opaque = True

    # The schedule.

    def arrange(self, batch: list[Task]) -> None:
        if self._running is not None:
            self._finish_step()
        ready, cause, self._just_ran = self._ready, self._just_ran, None
        self.progress, self.looks = self.progress + 1, 0
        if self._verdict is not None:
            batch += [tracked.task for tracked in ready.queue]
            self._ready = Ready()
            self._unwound += 1
            if self._unwound > _PATIENCE:
                self._force_unwinding()
            return
        runnable, batch[:] = batch[:], []
        for task in runnable:
            tracked = self._tasks.get(task)
            if tracked is None and cause and task not in self._trios_own:
                tracked = self._tasks[task] = cause.child(task)
            if tracked is None:
                batch.append(task)
                continue
            if cause is not None and cause.last_step is not None:
                tracked.after.append(cause.last_step)
            tracked.ready_since, tracked.ticket = self._count, next(self._tickets)
            ready.tasks[tracked.id] = tracked
            ready.queue.append(tracked)
            ready.arrivals.append(tracked.id)
        if ready.tasks and not batch:  # trio's own tasks go first
            self._start_step(batch)

    def _start_step(self, batch: list[Task]) -> None:
        if self._max_steps is not None and self._count >= self._max_steps:
            limit = _OVERTIME * self._max_steps
            if not (self._may_go_on and self._clock.is_creeping_to(_trio.next_deadline(), limit)):
                return self._overrun()
            self._max_steps, self._may_go_on = self._max_steps + limit, False
        ready, last, runnable = self._ready, self._last, len(self._ready.queue)
        since = ready.queue[0].ready_since
        if self._count - since > _PATIENCE + runnable:
            staying, ready.size, ready.may_skip = False, 1, False
        else:
            staying, ready.size = last is not None and last.id in ready.tasks, runnable
            # Between two looks at its clock, trio runs every task that is runnable.
            ready.may_skip = (
                self._has_deadlines
                and (since > self._skipped_at or self._count == self._skipped_at)
                and self._clock.may_skip_to(_trio.next_deadline())
            )
        ready.first = ready.place_of(last) if last and staying else 0
        try:
            rank = self._scheduler.choose(ready, self._steps)
        except (Abandon, SimulationError) as verdict:
            return self.stop(verdict)
        ready.arrivals.clear()
        width = ready.size + ready.may_skip
        if rank == ready.size:
            self._record(Step(SKIP, rank, width, staying, self._epoch, [], True, opaque=True))
            return self._skip(", before the next step")
        self._last = tracked = ready.take(rank)
        step = Step(tracked.id, rank, width, staying, self._epoch, tracked.after, ready.may_skip)
        step.opaque = self._clock.creep(runnable) or ready.may_skip
        if self._footprints is not None:
            self._footprints.begin(tracked)
        tracked.after, tracked.waits_on = [], []
        self._running = tracked, step, tracked.task.child_nurseries
        self._began = self._count
        self._record(step)
        if self._narrator is not None:
            self._narrator.begin(step, tracked, self._clock.now)
        return batch.append(tracked.task)

    def _skip(self, how: str) -> None:
        self._skipped_at = self._count
        hold_back_timeouts(deadline := _trio.next_deadline(), self._tasks)
        self._clock.skip_to(deadline)
        if self._narrator is not None:
            self._narrator.at(deadline, how)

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
        if _trio.has_ended(task):
            del self._tasks[task]
            if self._max_steps is not None:
                self._exits.setdefault(task.parent_nursery, []).append(self._began)
        elif _trio.does_io(task):
            self.stop(SimulationError(f"{PIPES}, at {source_line(task)}"))
        if self._footprints is not None:
            step.opaque |= self._clock.is_near(_trio.next_deadline())  # a skip may follow
            self._footprints.finish(step, tracked, self._tasks.values())
        if self._narrator is not None:
            self._narrator.finish(tracked)
        tracked.last_step, tracked.steps = self._began, tracked.steps + 1

    def _record(self, step: Step) -> None:
        self._count += 1
        if self._max_steps is not None:
            self._steps.append(step)
            step.touched = self._touched

    # Ending early.

    def _overrun(self) -> None:
        """Stop at the step limit. A heartbeat keeps a deadlocked run going, so look for one."""
        self._outcome.overran = True
        stalled = [
            tracked
            for tracked in self._tasks.values()
            if tracked.id not in self._ready.tasks
            and (tracked.last_step or 0) < self._count // 2
            and all(scope.deadline == math.inf for scope in _trio.scopes_around(tracked.task))
            and not _trio.waits_for_children(tracked.task)
        ]
        if stalled:
            self._outcome.horizon = 2 * max(tracked.last_step or 0 for tracked in stalled) + 20
            cause = "these tasks stay blocked, while others keep the run going"
            self.stop(Deadlock(describe_deadlock(cause, stalled)))
        else:
            remedy = "it may be a livelock, or need a larger max_steps"
            self.stop(SimulationError(f"the run has not ended after {self._count} steps: {remedy}"))

    def stop(self, verdict: BaseException) -> None:
        if self._verdict is None:
            self._verdict = verdict
            self._scope.cancel()
            self.threads.doom(is_over=True)

    def _force_unwinding(self) -> None:
        """Take down the shields of tasks that block or spin behind them."""
        if self._unwound > 2 * _PATIENCE:
            raise SimulationError("a task cannot be cancelled")  # trio then abandons the run
        for task in self._tasks:
            for scope in list(_trio.scopes_around(task)):
                scope.shield = False
