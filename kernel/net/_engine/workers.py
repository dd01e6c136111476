"""The tasks that run an instance's ready nodes.

A worker goes from node to node with no task switch, for as long as their steps finish at once. Only
when a step is really about to sleep does another worker take over the nodes that are still ready.
So instant steps are cheap, and slow ones run side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any

import attrs
import trio
from trio.lowlevel import (
    Abort,
    Task,
    checkpoint,
    checkpoint_if_cancelled,
    current_task,
    reschedule,
    wait_task_rescheduled,
)

from ...errors import RunError
from ...stm import _committer, _simulated
from .._context import STREAK
from .instance import Instance
from .node import LiveNode
from .queues import Turn

_UNSTARTED = object()


@attrs.define(eq=False, repr=False)
class _Worker:
    turn: Turn | None  # given to it while it was parked, or before it started
    task: Task = attrs.field(init=False)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)  # cancels only the step that it is in
    node: LiveNode | None = None


class Workers:
    """An instance's workers. They start as they are needed, and park when no node is ready.

    A step sees the context variables that were current when this was made, and the changes that
    its own node has made to them.
    """

    __slots__ = (
        "_all",
        "_coming",
        "_is_recorded",
        "_is_simulated",
        "_is_stopped",
        "_nursery",
        "_parked",
        "_ready",
        "_variables",
    )

    def __init__(self, instance: Instance, nursery: trio.Nursery) -> None:
        self._ready = instance.ready
        self._nursery = nursery
        self._variables = copy_context()
        self._all: list[_Worker] = []
        self._parked: list[_Worker] = []
        self._coming = 0  # workers that are runnable, and will look at the ready nodes
        self._is_recorded = instance.context.recorder is not None
        self._is_simulated = _simulated()
        self._is_stopped = False

    def dispatch(self, woken: Iterable[Turn] = ()) -> None:
        """See that the ready nodes are run, without the caller's help.

        One worker is enough. A simulation takes one for each node, so that each is a choice.
        """
        ready = self._ready
        ready += woken
        while ready and (self._is_simulated or not self._coming) and not self._is_stopped:
            self._coming += 1
            if self._parked:
                worker = self._parked.pop()
                worker.turn = ready.popleft()
                reschedule(worker.task)
            else:
                self._all.append(worker := _Worker(ready.popleft()))
                self._variables.run(self._nursery.start_soon, self._work, worker)

    def stop(self) -> None:
        """Cancel every step, and end the workers."""
        self._is_stopped = True
        for worker in self._all:
            worker.scope.cancel()

    async def _work(self, worker: _Worker) -> None:
        worker.task = current_task()
        self._coming -= 1
        while True:
            with worker.scope:
                await self._serve(worker)
            if self._is_stopped:
                return
            assert worker.node is not None
            worker.node.drop_value()
            worker.scope = trio.CancelScope()

    async def _serve(self, worker: _Worker) -> None:
        """Run ready nodes, until the step of one fails or is cancelled."""
        ready, task, commit = self._ready, worker.task, _committer()
        streak, longest = 0, 1 if self._is_simulated else STREAK
        await checkpoint_if_cancelled()
        while True:
            if worker.turn is not None:
                (node, entry), worker.turn, streak = worker.turn, None, 0
            elif not ready:
                await self._park(worker)
                continue
            else:
                node, entry = ready.popleft()
                if (streak := streak + 1) >= longest:
                    streak, task.name = 0, node.path
                    await self._let_others_run()
            worker.node, node.scope, task.name = node, worker.scope, node.path
            if (variables := node.variables) is None:
                variables = node.variables = self._variables.copy()
            try:
                if self._is_recorded:
                    await _Watched(node.work_in_order(), variables, self.dispatch)
                    continue
                sends = None
                if entry and node.begin(entry) and (step := node.step(node, entry[0])):
                    try:
                        request = variables.run(step.send, None)
                    except StopIteration as stop:
                        sends = stop.value
                    else:
                        sends = await _Watched(step, variables, self.dispatch, request)
                    await checkpoint_if_cancelled()
                if (woken := commit(node.advance, sends)) is not None:
                    ready += woken
                elif sends:  # a queue is full
                    await _Watched(node.emit(*sends), variables, self.dispatch)
                    ready.append((node, None))
                node.origin = None
            except RunError as error:
                await _Watched(node.fail(error), variables, self.dispatch)
                return

    async def _let_others_run(self) -> None:
        self._coming += 1
        self.dispatch()
        await checkpoint()
        self._coming -= 1

    async def _park(self, worker: _Worker) -> None:
        def abort(_: object) -> Abort:
            self._parked.remove(worker)
            return Abort.SUCCEEDED

        self._parked.append(worker)
        await wait_task_rescheduled(abort)
        self._coming -= 1
        await checkpoint_if_cancelled()


@attrs.define(eq=False, repr=False)
class _Watched:
    """Awaits a coroutine under its own context variables, and says each time that it suspends.

    It shows the coroutine's frames as its own, for trio's and the simulator's reports.
    """

    _coroutine: Any
    _variables: Variables
    _about_to_sleep: Callable[[], None]
    _request: object = _UNSTARTED  # what it has asked of trio, if it has been started

    def __await__(self) -> Generator[Any, Any, Any]:
        return self  # type: ignore[return-value]  # it has a generator's methods

    def __next__(self) -> object:
        if self._request is _UNSTARTED:
            return self.send(None)
        request, self._request = self._request, _UNSTARTED
        self._about_to_sleep()
        return request

    def send(self, value: object) -> object:
        request = self._variables.run(self._coroutine.send, value)
        self._about_to_sleep()
        return request

    def throw(self, *error: object) -> object:
        request = self._variables.run(self._coroutine.throw, *error)
        self._about_to_sleep()
        return request

    def close(self) -> None:
        self._coroutine.close()

    @property
    def cr_frame(self) -> object:
        return self._coroutine.cr_frame

    @property
    def cr_await(self) -> object:
        return self._coroutine.cr_await
