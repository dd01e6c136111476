"""trio's worker threads, one at a time.

Each is a real thread with a task of its own, and runs only within that task's steps. So the
schedule orders threads as it does tasks. A step ends where the thread sleeps, takes a lock or
calls `trio.from_thread`.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from functools import partial
from typing import Any, NoReturn, Protocol, TypeVar

import attrs
import outcome
import trio

from ._baton import Baton, Ended, Stuck
from ._errors import SimulationError
from ._network import Machine, Network
from ._report import innermost, thread_stack
from ._stand_ins import here

T = TypeVar("T")

_TRIO: Any = vars(trio)["_threads"]
_send, _check_cancelled = _TRIO._send_message_to_trio, trio.from_thread.check_cancelled
_soon = trio.lowlevel.TrioToken.run_sync_soon

_BARE = "bare threads cannot be simulated, nor pools of them: use trio.to_thread.run_sync"
BLOCKED = "a task blocks the event loop for good, on a lock, event or queue of threading"
_STUCK = (
    "{} does not give way, at {}. Real I/O, a loop that never sleeps, a SimpleQueue and a lock "
    "that is older than the run cannot be simulated: make the lock or a Queue inside the test"
)
_MOST_UNWINDINGS = 1000
_MOST_TURNS = 100_000  # of threads, while a task blocks the loop


class World(Protocol):
    """What threads need of their run."""

    network: Network

    @property
    def progress(self) -> int: ...
    def current_time(self) -> float: ...
    def pass_time(self, until: float) -> None: ...
    def choose(self, what: str, n: int, *, is_sample: bool = False) -> int: ...
    def stop(self, verdict: BaseException) -> None: ...
    def refuse(self, message: str) -> NoReturn: ...


@attrs.define(eq=False)
class _Thread:
    baton: Baton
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

    def has_crashed(self) -> bool:
        return self.machine is not None and not self.machine.up

    def doom(self) -> None:
        self.is_doomed = True
        self.scope.cancel()

    def can_go(self, now: float) -> bool:
        is_over = self.until <= now or (self.is_doomed and not self.is_served)
        return is_over or (self.is_ready is not None and self.is_ready())


class _Current(threading.local):
    thread: _Thread | None = None


_current = _Current()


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
    _undo: ExitStack = attrs.Factory(ExitStack)
    _live: list[_Thread] = attrs.Factory(list)
    _calls: deque[Callable[[], object]] = attrs.Factory(deque)  # from threads, for the loop
    _is_doomed: bool = False
    _token: trio.lowlevel.TrioToken | None = None

    def __enter__(self) -> None:
        self._patch(threading.Thread, "start", lambda _: self._world.refuse(_BARE))

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def start(
        self, fn: Callable[[], Any], deliver: Callable[[Any], object], name: str | None = None
    ) -> None:
        if _current.thread is not None:
            self._world.refuse(_BARE)
        if self._token is None:
            self._prepare()
        machine, run = self._world.network.here(), here.run
        cleans_up = not machine.up and trio.current_effective_deadline() > -math.inf  # shielded
        thread = _Thread(
            Baton(lambda: self._world.progress),
            deliver,
            None if cleans_up else machine,
            is_doomed=self._is_doomed,
        )

        def body() -> None:
            here.run, _current.thread = run, thread
            with suppress(Ended):  # from `Baton.interrupt`
                result = outcome.Error(Ended()) if thread.has_crashed() else outcome.capture(fn)
                thread.result = thread.result or result

        name = f"thread {(name or 'of trio').partition(' from ')[0]}"
        context = Context()
        context.run(thread_stack.set, thread.baton.stack)
        trio.lowlevel.spawn_system_task(self._drive, thread, name=name, context=context)
        self._live.append(thread)
        here.run = None  # `Thread.start` waits on a real event
        try:
            thread.baton.start(body, name)
        finally:
            here.run = run

    def send(self, token: trio.lowlevel.TrioToken | None, message: Any) -> Any:
        if (thread := _current.thread) is None or token not in (None, self._token):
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
        if _current.thread is not None and not _current.thread.is_doomed:
            self.block(None, 0)

    def block(self, is_ready: Callable[[], bool] | None, until: float) -> None:
        """Wait until `is_ready()`, or else until that time. A task returns if neither can come."""
        if (thread := _current.thread) is None:
            self._block_loop(is_ready, until)
            return
        thread.is_ready, thread.until = is_ready, until
        self._pause(thread, None)
        if not thread.is_served:
            self._unwind_if_doomed(thread)

    def wake(self) -> None:
        """Tell the threads' tasks that something has changed. A thread does so at its pause."""
        if _current.thread is None:
            for thread in self._live:
                if thread.result is not None or thread.can_go(self._world.current_time()):
                    thread.nudge.set()

    def in_loop(self, call: Callable[[], T]) -> T:
        """Have the loop's thread make a call, within this step."""
        result: T = call() if _current.thread is None else self._pause(_current.thread, call)
        return result

    def doom(self) -> None:
        """The run has its verdict: unwind each thread."""
        self._is_doomed = True
        for thread in self._live:
            thread.doom()

    def doom_crashed(self) -> None:
        for thread in self._live:
            if thread.has_crashed() and not thread.is_doomed:
                thread.doom()

    # In a thread.

    def _unwind_if_doomed(self, thread: _Thread) -> None:
        if not thread.is_doomed:
            return
        thread.unwindings += 1
        if thread.unwindings == _MOST_UNWINDINGS:
            self._world.refuse("a thread cannot be ended: it catches BaseException, and goes on")
        raise Ended

    def _pause(self, thread: _Thread, request: object) -> Any:
        if thread.is_loose:
            raise Ended
        try:
            return thread.baton.pause(request)
        except Stuck as stuck:  # the loop may be waiting for a lock that this thread holds
            assert self._token is not None
            _soon(self._token, self._world.stop, _stuck("a task", stuck))
            thread.is_loose = thread.is_doomed = True
            raise Ended from None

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
        if isinstance(getattr(thread.result, "error", None), Ended):
            thread.result = outcome.Error(SimulationError("the run has ended"))
        thread.deliver(thread.result)
        self._make_calls()
        if not thread.is_loose:
            self._live.remove(thread)
            thread.baton.join()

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
        try:
            request = thread.baton.resume()
            while request is not None:
                request = thread.baton.resume(request())
        except Stuck as stuck:
            self._world.stop(_stuck("a thread", stuck))
            thread.is_loose, thread.result = True, outcome.Error(Ended())
            thread.baton.interrupt()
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

    def _prepare(self) -> None:
        def soon(token: Any, call: Callable[..., object], *args: Any, **options: Any) -> None:
            if _current.thread is None or token is not self._token:
                _soon(token, call, *args, **options)
            else:
                self._calls.append(partial(call, *args))  # the thread's task makes it, as a step

        self._token = trio.lowlevel.current_trio_token()
        self._patch(trio.lowlevel.TrioToken, "run_sync_soon", soon)
        self._undo.callback(self._join)

    def _join(self) -> None:
        for thread in self._live:
            thread.is_loose = thread.is_doomed = True
            thread.is_served = False
            thread.baton.join()

    def _patch(self, owner: type, name: str, instead: Callable[..., Any]) -> None:
        self._undo.callback(setattr, owner, name, real := getattr(owner, name))
        setattr(owner, name, lambda *args, **kw: (instead if here.run else real)(*args, **kw))


def _stuck(who: str, stuck: Stuck) -> SimulationError:
    return SimulationError(_STUCK.format(who, innermost(stuck.args[0])))


TRIOS_OWN: dict[Callable[..., Any], Callable[..., Any]] = {
    trio.lowlevel.start_thread_soon: Threads.start,
    _send: Threads.send,
    _check_cancelled: Threads.check_cancelled,
}
