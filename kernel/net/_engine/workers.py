"""The tasks that run an instance's ready nodes.

A worker goes from node to node with no task switch, for as long as their steps finish at once. Only
when a step is really about to sleep does another worker take over the nodes that are still ready.
So instant steps are cheap, and slow ones run side by side.

The user's code may keep a lock, a cancel scope or a nursery from one step to the next, and trio
ties those to a task. So once such code has slept, its node keeps that worker to itself. Where there
is no such code, a task that only waits for a run's outputs can be its first worker.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Iterable
from contextvars import copy_context
from operator import call
from typing import Any

import attrs
import trio
from trio.lowlevel import (
    Abort,
    Task,
    checkpoint,
    checkpoint_if_cancelled,
    current_root_task,
    current_task,
    enable_ki_protection,
    reschedule,
    wait_task_rescheduled,
)

from ...errors import RunError
from ...stm import atomically_nowait, in_simulation
from .._context import STREAK
from .instance import Instance, LiveNode
from .queues import Ready

_UNSTARTED = object()


class Workers:
    """An instance's workers. They start as they are needed, and park when no node is ready.

    A step sees the context variables that were current when this was made, and the changes that
    its own node has made to them.
    """

    def __init__(self, instance: Instance, nursery: trio.Nursery) -> None:
        self.nursery, self._plan, self._output = nursery, instance.plan, instance.output.contents
        self._read: Callable[[], Awaitable[None]] | None = None  # what the first worker has put off
        self.all: list[_Worker] = []
        self.ready, self.quiet = instance.ready, instance.quiet
        self.expects_input = not instance.private
        self.variables = copy_context()
        self.parked: list[_Worker] = []  # those that may run any node
        self.on_their_way = 0  # how many such workers are runnable, and will look at `ready`
        self.is_recorded = instance.context.recorder is not None
        self._is_observed = self.is_recorded or bool(instance.context.events.instruments)
        self.is_simulated = in_simulation()
        self.is_stopped = False

    @enable_ki_protection
    def dispatch(self, woken: Iterable[Ready] = ()) -> None:
        """See that the ready nodes are run, without the caller's help.

        One worker is enough. A simulation takes one for each node, so that each is a choice.
        """
        ready = self.ready
        ready += woken
        while ready and (self.is_simulated or not self.on_their_way) and not self.is_stopped:
            first = ready.popleft()
            if (worker := first[0].owner) is None:
                self.on_their_way += 1
                worker = self.parked.pop() if self.parked else self._start()
            worker.give(first)
        # Until one of these holds, only the first worker can give its task anything to read.
        if self._read and (len(self.all) > 1 or self.quiet.value or self._output.value[1]):
            self.nursery.start_soon(self._read, name="reader")
            self._read = None

    async def work_then(self, woken: list[Ready], read: Callable[[], Awaitable[None]]) -> None:
        """Run the nodes in this task, and then `read`, which stops the workers.

        If `read` cannot wait that long, it gets a task of its own.
        """
        if not (woken and self._may_work_here()):
            self.dispatch(woken)
            return await read()

        async def read_apart() -> None:
            await read()
            has_read.set()

        self.ready += woken
        self.all.append(worker := _Worker(self))
        self.on_their_way += 1
        self._read, has_read = read_apart, trio.Event()
        name = current_task().name
        try:
            await worker.work()
        finally:
            current_task().name = name
            is_apart, self._read = self._read is None, None
        return await (has_read.wait() if is_apart else read())

    def _may_work_here(self) -> bool:
        if self.is_simulated or self._plan.runs_users_code:
            return False
        # Ctrl-C is raised in the main task, through any shield. A step that is cancelled instead
        # finishes its writes, and a journal or a trace learns how it ended.
        nursery = current_task().parent_nursery
        return not (self._is_observed and nursery and nursery.parent_task is current_root_task())

    def _start(self) -> _Worker:
        self.all.append(worker := _Worker(self))
        self.variables.run(self.nursery.start_soon, worker.work)
        return worker

    def stop(self) -> None:
        """Cancel every step, and end the workers."""
        self.is_stopped = True
        for worker in self.all:
            worker.scope.cancel()


class _Worker:
    _node: LiveNode
    _task: Task
    enter: Any  # calls a function, under the context variables that the node is to see

    def __init__(self, pool: Workers) -> None:
        self._pool = pool
        self._given: Ready | None = None
        self._is_owned = self._is_parked = False
        self.scope = trio.CancelScope()  # cancels only the step that it is in

    def give(self, ready: Ready) -> None:
        self._given = ready
        if self._is_parked:
            self._is_parked = False
            reschedule(self._task)

    def about_to_sleep(self) -> None:
        node = self._node
        if node.runs_users_code and not self._is_owned:
            node.owner, self._is_owned = self, True
            assert node.variables is not None
            self._task.context, self.enter = node.variables, call
        self._pool.dispatch()

    @enable_ki_protection  # a step lifts the protection where it enters the user's code
    async def work(self) -> None:
        self._task = current_task()
        self._pool.on_their_way -= 1
        while True:
            with self.scope:
                if await self._serve():
                    self._pool.all.remove(self)
                    return
            if self._pool.is_stopped:
                return
            self._node.drop_value()
            self.scope = trio.CancelScope()

    async def _serve(self) -> bool:
        """Run ready nodes, until a step fails or is cancelled, or with `True`, all work is done."""
        pool, ready = self._pool, self._pool.ready
        streak, longest = 0, 1 if pool.is_simulated else STREAK
        await checkpoint_if_cancelled()
        while True:
            if self._given is None and not self._is_owned and ready:
                node, entry = ready.popleft()
                if node.owner is not None:
                    node.owner.give((node, entry))
                    continue
            elif not (pool.expects_input or self._given or self._is_owned) and pool.quiet.value:
                return True  # which costs less than to park and be cancelled
            else:
                if await self._wait_until_given():
                    streak = -1
                assert self._given is not None
                (node, entry), self._given = self._given, None
            if (streak := streak + 1) >= longest:
                streak = 0
                await self._let_others_run()
            self._node, node.scope, self._task.name = node, self.scope, node.path
            if not self._is_owned:
                if (variables := node.variables) is None:
                    variables = node.variables = pool.variables.copy()
                self.enter = variables.run
            try:
                if pool.is_recorded:
                    await _Watched(node.work_in_order(), self)
                    continue
                sends = None
                if entry and node.begin(entry) and (step := node.step(node, entry[0])):
                    try:  # by hand, as most steps end here and need no `_Watched`
                        request = self.enter(step.send, None)
                    except StopIteration as stop:
                        sends = stop.value
                    else:
                        sends = await _Watched(step, self, request)
                    await checkpoint_if_cancelled()
                try:
                    ready += self.enter(atomically_nowait, node.advance, sends)
                    sends = None
                except trio.WouldBlock:
                    pass
                if sends:  # a queue is full
                    await _Watched(node.emit(*sends), self)
                    await checkpoint_if_cancelled()  # or the next node's step would be cancelled
                    ready.append((node, None))
                node.origin = None
            except RunError as error:
                await _Watched(node.fail(error), self)
                return False

    async def _wait_until_given(self) -> bool:
        """Returns whether other tasks have run since this worker's last step."""
        pool = self._pool
        if self._is_owned:
            pool.dispatch()
        if self._given is not None:
            return not self._is_owned
        self._is_parked, self._task.name = True, "idle worker"
        if not self._is_owned:
            pool.parked.append(self)
        await wait_task_rescheduled(self._abort)
        pool.on_their_way -= not self._is_owned
        await checkpoint_if_cancelled()
        return True

    def _abort(self, _: object) -> Abort:
        self._is_parked = False
        if not self._is_owned:
            self._pool.parked.remove(self)
        return Abort.SUCCEEDED

    async def _let_others_run(self) -> None:
        pool = self._pool
        pool.on_their_way += not self._is_owned
        pool.dispatch()
        await checkpoint()
        pool.on_their_way -= not self._is_owned


@attrs.define(eq=False, repr=False)
class _Watched:
    """Awaits a coroutine, and tells the worker each time that it suspends.

    It shows the coroutine's frames as its own, for trio's and the simulator's reports.
    """

    _coroutine: Any
    _worker: _Worker
    _request: object = _UNSTARTED  # what it has asked of trio, if it has been started

    def __await__(self) -> Generator[Any, Any, Any]:
        return self  # type: ignore[return-value]  # it has a generator's methods

    def __next__(self) -> object:
        if self._request is _UNSTARTED:
            return self.send(None)
        request, self._request = self._request, _UNSTARTED
        self._worker.about_to_sleep()
        return request

    def send(self, value: object) -> object:
        request = self._worker.enter(self._coroutine.send, value)
        self._worker.about_to_sleep()
        return request

    def throw(self, *error: object) -> object:
        request = self._worker.enter(self._coroutine.throw, *error)
        self._worker.about_to_sleep()
        return request

    def close(self) -> None:
        self._coroutine.close()

    @property
    def cr_frame(self) -> object:
        return self._coroutine.cr_frame

    @property
    def cr_await(self) -> object:
        return self._coroutine.cr_await
