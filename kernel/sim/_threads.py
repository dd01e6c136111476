"""trio's worker threads, one at a time.

Each is a real thread with a task of its own, and runs only within that task's steps. So the
schedule orders threads as it does tasks. A step ends where the thread sleeps, takes a lock or
calls `trio.from_thread`.

One side can block where the simulator cannot see it, as on a lock that is older than the run. So
the side that waits also watches, in real time. That never decides a schedule, only a refusal.
"""

from __future__ import annotations

import ctypes
import math
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from time import process_time
from types import FrameType
from typing import Any, TypeVar

import attrs
import outcome
import trio

from ._errors import SimulationError
from ._network import Machine, World
from ._report import innermost, thread_stack
from ._stand_ins import here

T = TypeVar("T")

_TRIO: Any = vars(trio)["_threads"]
_send, _check_cancelled = _TRIO._send_message_to_trio, trio.from_thread.check_cancelled

BARE = "bare threads cannot be simulated, nor pools of them: use trio.to_thread.run_sync"
BLOCKED = "a task blocks the event loop for good, on a lock, event or queue of threading"
_STUCK = (
    "{} does not give way, at {}. Real I/O, a loop that never sleeps, a SimpleQueue and a lock "
    "that is older than the run cannot be simulated: make the lock or a Queue inside the test"
)
_MOST_UNWINDINGS = 1000
_MOST_TURNS = 100_000  # of threads, while a task blocks the loop
_LOOK = 0.5  # real seconds between two looks at the other side
_IDLE, _BUSY = 4, 60  # looks at one step, until it counts as stuck: with no CPU used, and with some
PATIENCE = _IDLE * _LOOK  # the real seconds after which a wait counts as one for good


class _Ended(BaseException):
    """Unwinds a thread whose run is over."""


@attrs.define(eq=False)
class _Thread:
    real: threading.Thread
    deliver: Callable[[Any], object]
    machine: Machine | None  # the host whose crash ends it
    result: outcome.Outcome[Any] | None = None
    # What it waits for: until it is ready, or else until a time.
    is_ready: Callable[[], bool] | None = None
    until: float = 0
    nudge: trio.Event = attrs.Factory(trio.Event)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    is_doomed: bool = False  # its run is over, or its host has crashed
    is_served: bool = False  # the task that started it runs a call for it, and must finish that
    is_loose: bool = False  # it no longer takes turns
    unwindings: int = 0
    to_thread: SimpleQueue[Any] = attrs.Factory(SimpleQueue)
    to_loop: SimpleQueue[Any] = attrs.Factory(SimpleQueue)

    def has_crashed(self) -> bool:
        return self.machine is not None and not self.machine.up

    def can_go(self, now: float) -> bool:
        is_over = self.until <= now or (self.is_doomed and not self.is_served)
        return is_over or (self.is_ready is not None and self.is_ready())


def _stack(ident: int | None) -> list[tuple[FrameType, int]]:
    """A thread's frames, innermost first."""
    frame = sys._current_frames().get(ident or 0)
    return list(traceback.walk_stack(frame)) if frame else []


@attrs.define(eq=False)
class _Reply:
    """Stands for the queue on which `trio.from_thread` awaits its result."""

    _threads: Threads
    _results: list[object] = attrs.Factory(list)

    def put_nowait(self, result: object) -> None:
        self._results.append(result)
        self._threads.wake()

    def get(self) -> object:
        self._threads.block(lambda: bool(self._results), math.inf)
        return self._results.pop()


@attrs.define(eq=False)
class Threads:
    """The threads of one run. A method is called in the loop or in one of them."""

    _world: World
    _loop: int = attrs.Factory(threading.get_ident)
    _live: list[_Thread] = attrs.Factory(list)
    _calls: deque[Callable[[], object]] = attrs.Factory(deque)  # from threads, for the loop
    _is_doomed: bool = False
    _token: trio.lowlevel.TrioToken | None = None

    def start(
        self, fn: Callable[[], Any], deliver: Callable[[Any], object], name: str | None = None
    ) -> None:
        if here.thread is not None:
            self._world.refuse(BARE)
        self._token = trio.lowlevel.current_trio_token()

        def body() -> None:
            here.run, here.thread = self._world, thread
            thread.to_thread.get()
            with suppress(_Ended):  # it was stuck
                result = outcome.Error(_Ended()) if thread.has_crashed() else outcome.capture(fn)
                thread.result = thread.result or result
            thread.to_loop.put(None)

        name = f"thread {(name or 'of trio').partition(' from ')[0]}"
        machine, context = self._world.network.here(), Context()
        cleans_up = not machine.up and trio.current_effective_deadline() > -math.inf  # shielded
        here.run = None  # the thread is a real one, and starts with a real event
        try:
            real = threading.Thread(target=body, name=name, daemon=True)
            thread = _Thread(real, deliver, None if cleans_up else machine)
            thread.is_doomed = self._is_doomed
            context.run(thread_stack.set, lambda: _stack(real.ident))
            trio.lowlevel.spawn_system_task(self._drive, thread, name=name, context=context)
            real.start()
        finally:
            here.run = self._world
        self._live.append(thread)

    def soon(self, token: object, call: Callable[..., object], *args: Any, **_: Any) -> bool | None:
        """Take a thread's `run_sync_soon` from trio. Its task makes the call, as a step."""
        if here.thread is None or here.thread.is_loose or token is not self._token:
            return None
        self._calls.append(partial(call, *args))
        return True

    def send(self, token: trio.lowlevel.TrioToken | None, message: Any) -> Any:
        if (thread := here.thread) is None or token not in (None, self._token):
            return _send(token, message)
        self._unwind_if_doomed(thread)
        object.__setattr__(message, "queue", _Reply(self))
        thread.is_served = token is None and not getattr(
            _TRIO.PARENT_TASK_DATA, "abandon_on_cancel", True
        )
        try:
            return _send(token, message)
        finally:
            thread.is_served = False

    def check_cancelled(self) -> None:
        self.give_way()
        _check_cancelled()

    def give_way(self) -> None:
        """End the step, if this is a thread that is not being unwound."""
        if here.thread is not None and not here.thread.is_doomed:
            self.block(None, 0)

    def block(self, is_ready: Callable[[], bool] | None, until: float) -> None:
        """Wait until `is_ready()`, or else until that time. A task returns if neither can come."""
        if (thread := here.thread) is None:
            self._block_loop(is_ready, until)
            return
        thread.is_ready, thread.until = is_ready, until
        self._pause(thread, None)
        if not thread.is_served:
            self._unwind_if_doomed(thread)

    def wake(self) -> None:
        """Tell the threads' tasks that something has changed. A thread does so at its pause."""
        if here.thread is None:
            for thread in self._live:
                if thread.result is not None or thread.can_go(self._world.current_time()):
                    thread.nudge.set()

    def in_loop(self, call: Callable[[], T]) -> T:
        """Have the loop's thread make a call, within this step."""
        result: T = call() if here.thread is None else self._pause(here.thread, call)
        return result

    def doom(self, *, is_over: bool) -> None:
        """Unwind the threads of crashed hosts, or all if the run has its verdict."""
        self._is_doomed |= is_over
        for thread in self._live:
            if is_over or (thread.has_crashed() and not thread.is_doomed):
                thread.is_doomed = True
                thread.scope.cancel()

    def join(self) -> None:
        """End those that outlive the run."""
        for thread in self._live:
            thread.is_loose = thread.is_doomed = True
            thread.is_served = False
            thread.to_thread.put(None)
            thread.real.join(PATIENCE)

    def _receive(self, inbox: SimpleQueue[Any], who: str, other: int | None) -> Any:
        """What the other side hands over. Gives a `SimulationError` if it is stuck."""
        step, used, idle, busy = self._world.progress, process_time(), 0, 0
        while idle < _IDLE and busy < _BUSY:
            with suppress(Empty):
                return inbox.get(timeout=_LOOK)
            before, step, spent, used = step, self._world.progress, used, process_time()
            stack = _stack(other)
            if step != before or any(f.f_globals.get("__name__") == "bdb" for f, _ in stack):
                idle = busy = 0  # the run goes on, or is in a debugger
            elif stack and stack[0][0].f_code is not Threads._receive.__code__:
                idle, busy = idle + 1 if used - spent < _LOOK / 20 else 0, busy + 1
        return SimulationError(_STUCK.format(who, innermost(stack)))

    # In a thread.

    def _unwind_if_doomed(self, thread: _Thread) -> None:
        if not thread.is_doomed:
            return
        thread.unwindings += 1
        if thread.unwindings == _MOST_UNWINDINGS:
            self._world.refuse("a thread cannot be ended: it catches BaseException, and goes on")
        raise _Ended

    def _pause(self, thread: _Thread, request: object) -> Any:
        if thread.is_loose:
            raise _Ended
        thread.to_loop.put(request)
        answer = self._receive(thread.to_thread, "a task", self._loop)
        if isinstance(answer, SimulationError):  # the loop may wait for a lock that this one holds
            assert self._token is not None
            thread.is_loose = thread.is_doomed = True
            self._token.run_sync_soon(self._world.stop, answer)
            raise _Ended
        return answer

    # In the loop.

    async def _drive(self, thread: _Thread) -> None:
        while True:
            self._make_calls()
            if thread.result is not None:
                break
            if thread.can_go(self._world.current_time()):
                self._resume(thread)
            try:
                with trio.CancelScope(shield=thread.is_doomed) as thread.scope:
                    await self._wait(thread)
            except trio.Cancelled:  # the main task has ended, and had abandoned this thread
                thread.is_doomed = True
        if isinstance(getattr(thread.result, "error", None), _Ended):
            thread.result = outcome.Error(SimulationError("the run has ended"))
        thread.deliver(thread.result)
        self._make_calls()
        if not thread.is_loose:
            self._live.remove(thread)
            thread.real.join(PATIENCE)

    async def _wait(self, thread: _Thread) -> None:
        if self._calls or thread.result or thread.can_go(self._world.current_time()):
            await trio.lowlevel.checkpoint()
        elif thread.is_ready is None:
            await trio.sleep_until(thread.until)
        else:
            thread.nudge = trio.Event()
            with trio.move_on_at(thread.until):
                await thread.nudge.wait()

    def _resume(self, thread: _Thread) -> None:
        """Let it run until it pauses or ends, and make the calls that it asks for."""
        thread.to_thread.put(None)
        while callable(request := self._receive(thread.to_loop, "a thread", thread.real.ident)):
            thread.to_thread.put(request())
        if request is not None:  # it is stuck, so end it as soon as it runs Python code
            self._world.stop(request)
            thread.is_loose, thread.result = True, outcome.Error(_Ended())
            ident = ctypes.c_ulong(thread.real.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_Ended))
        self.wake()

    def _make_calls(self) -> None:
        while self._calls:
            self._calls.popleft()()

    def _block_loop(self, is_ready: Callable[[], bool] | None, until: float) -> None:
        """A task blocks, and so no other can run. Threads can, until none has more to do."""
        for _ in range(_MOST_TURNS):
            now, live = self._world.current_time(), [t for t in self._live if t.result is None]
            if is_ready is not None and is_ready():
                return
            if ready := [thread for thread in live if thread.can_go(now)]:
                thread = ready[self._world.choose("the thread that runs", len(ready))]
                self._live.sort(key=lambda other: other is thread)  # so that all get turns
                self._resume(thread)
                thread.nudge.set()
            if until <= now:
                return
            if ready:
                continue
            if (first := min([until, *(thread.until for thread in live)])) == math.inf:
                return
            self._world.pass_time(first)
        self._world.refuse(BLOCKED)


TRIOS_OWN: dict[Callable[..., Any], Callable[..., Any]] = {
    trio.lowlevel.start_thread_soon: Threads.start,
    _send: Threads.send,
    _check_cancelled: Threads.check_cancelled,
}
