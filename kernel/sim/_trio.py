"""All that the simulator needs of trio's private parts. A test holds each of them."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from random import Random
from types import CoroutineType, FrameType, GeneratorType
from typing import Any

import trio
from trio.lowlevel import Task

from ._errors import SimulationError

TIMEOUT = "<timeout>"  # the name of a task that fires one

_RUN, _THREADS = "trio._core._run", "trio._threads"
_IO = ("trio._core._io_", "trio._unix_pipes", "trio._windows_pipes")
_SLEEPS = ("trio._timeouts", "kernel._waiters")

# Tasks can share state through the plain methods of these, with no checkpoint to show it.
_PRIMITIVES = (
    trio.CancelScope,
    trio.CapacityLimiter,
    trio.Event,
    trio.Lock,
    trio.MemoryReceiveChannel,
    trio.MemorySendChannel,
    trio.Nursery,
    trio.Semaphore,
    trio.lowlevel.ParkingLot,
    trio.lowlevel.RunVar,
)

# The patches below are process-wide, so simulations take turns. Other threads' runs are unaffected.
_one_at_a_time = threading.RLock()


def unsupported(cause: object) -> SimulationError:
    return SimulationError(
        f"the simulator cannot drive trio {trio.__version__}, whose private parts have changed "
        f"({cause}): upgrade plumb-kernel, or install trio 0.35"
    )


class _Shuffler(Random):
    def __init__(self, arrange: Callable[[list[Task]], None]) -> None:
        super().__init__()
        self._arrange = arrange
        self._thread = threading.get_ident()

    def shuffle(self, x: Any) -> None:
        if threading.get_ident() == self._thread:
            self._arrange(x)
        else:
            super().shuffle(x)


@contextmanager
def take_over(
    arrange: Callable[[list[Task]], None],
    notice: Callable[[], None] | None = None,
) -> Iterator[None]:
    """In this thread, let `arrange` edit each batch of runnable tasks.

    A batch comes in the order that its tasks were spawned, and runs from its end. `notice` is
    called before each plain method and each setter of trio's primitives.
    """
    thread = threading.get_ident()

    def preceded(by: Callable[[], None], function: Any) -> Any:
        if isinstance(function, property):
            return function.setter(preceded(by, function.fset))

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                by()
            return function(*args, **kwargs)

        return wrapper

    def patch(owner: object, name: str, change: Callable[[Any], object]) -> None:
        before = getattr(owner, name)
        undo.callback(setattr, owner, name, before)
        setattr(owner, name, change(before))

    with _one_at_a_time, ExitStack() as undo:
        try:
            patch(sys.modules[_RUN], "_ALLOW_DETERMINISTIC_SCHEDULING", lambda _: True)
            patch(sys.modules[_RUN], "_r", lambda _: _Shuffler(arrange))
        except (KeyError, AttributeError) as error:
            raise unsupported(error) from error
        if notice is not None:
            for owner, name in _plain_methods():
                patch(owner, name, partial(preceded, notice))
        yield


@cache
def _plain_methods() -> list[tuple[type, str]]:
    return [
        (owner, name)
        for owner in dict.fromkeys(base for kind in _PRIMITIVES for base in kind.__mro__)
        for name, member in vars(owner).items()
        if not name.startswith("_")
        and inspect.isfunction(member.fset if isinstance(member, property) else member)
        and not inspect.iscoroutinefunction(member)
    ]


def probe() -> None:
    """In a run, try the private parts that the functions below read."""
    try:
        someone_waits_for_idle()
        for name in "start_thread_soon", "_send_message_to_trio", "PARENT_TASK_DATA":
            getattr(sys.modules[_THREADS], name)
        scopes_due(next_deadline())
        list(scopes_around(trio.lowlevel.current_task()))
    except (AttributeError, TypeError) as error:
        raise unsupported(error) from error


def _runner() -> Any:
    return sys.modules[_RUN].GLOBAL_RUN_CONTEXT.runner


def someone_waits_for_idle() -> bool:
    """Whether a task is in `trio.testing.wait_all_tasks_blocked`."""
    return bool(_runner().waiting_for_idle)


def waits_in(task: Task, modules: str | tuple[str, ...]) -> Iterator[FrameType]:
    """The task's frames from modules whose names start so."""
    for frame, _ in task.iter_await_frames():
        if frame.f_globals.get("__name__", "").startswith(modules):
            yield frame


def does_io(task: Task) -> bool:
    # Asked after every step, and far faster than `waits_in` for a chain of coroutines.
    awaited: Any = task.coro
    while type(awaited) is CoroutineType:
        if (frame := awaited.cr_frame) and frame.f_globals.get("__name__", "").startswith(_IO):
            return True
        awaited = awaited.cr_await
    return type(awaited) is not GeneratorType and any(waits_in(task, _IO))


def real_socket_calls() -> tuple[type, str]:
    """The method through which trio's own sockets send, receive and accept."""
    return sys.modules["trio._socket"]._SocketType, "_nonblocking_helper"


def waits_for_children(task: Task) -> bool:
    """Whether the task is at the end of a nursery's block."""
    return any(frame.f_code.co_name == "__aexit__" for frame in waits_in(task, _RUN))


def is_a_sleep(scope: trio.CancelScope) -> bool:
    """Whether the scope is that of a sleep or a `Timer`, and so no timeout."""
    status: Any = scope._cancel_status
    tasks = status._tasks if status and not status._children else ()
    return any(sleeps_until(task, scope.deadline) for task in tasks)


def sleeps_until(task: Task, deadline: float) -> bool:
    """Whether the task's innermost scope is that of a sleep or a `Timer`, which ends then."""
    return any(frame.f_locals.get("deadline") == deadline for frame in waits_in(task, _SLEEPS))


def is_shared(deadline: float) -> bool:
    """Whether the earliest deadline may be that of two scopes."""
    return any(entry[0] == deadline for entry in _runner().deadlines._heap[1:3])


def next_deadline() -> float:
    return float(_runner().deadlines.next_deadline())


def is_pending(deadline: float, scope: trio.CancelScope) -> bool:
    return scope._registered_deadline == deadline


def scopes_due(deadline: float) -> set[trio.CancelScope]:
    """The scopes that have this deadline, which is the earliest."""
    heap, places, scopes = _runner().deadlines._heap, [0], set()
    for place in places:
        if place < len(heap) and heap[place][0] <= deadline:
            places += 2 * place + 1, 2 * place + 2
            scopes.add(heap[place][2])
    return {scope for scope in scopes if is_pending(deadline, scope)}


def tasks_in(scope: trio.CancelScope) -> Iterator[Task]:
    statuses = [scope._cancel_status] if scope._cancel_status else []
    for status in statuses:
        yield from status._tasks
        statuses += status._children


def wakes_cancelled(task: Task) -> bool:
    """Whether the task's next step starts with `Cancelled`."""
    return isinstance(getattr(task._next_send, "error", None), trio.Cancelled)


@contextmanager
def watch_scopes(
    timed: Callable[[float, trio.CancelScope], None],
    cancelled: Callable[[trio.CancelScope, str], None],
) -> Iterator[None]:
    """Within `take_over`, call these before a scope gets a deadline, and before it is cancelled.

    `cancelled` gets trio's word for the source: "explicit", "deadline", "nursery" and so on.
    """
    thread = threading.get_ident()
    scopes: Any = trio.CancelScope
    try:
        deadlines = sys.modules[_RUN].Deadlines
        add, cancel = deadlines.add, scopes._cancel
    except AttributeError as error:
        raise unsupported(error) from error

    def adding(self: object, deadline: float, scope: trio.CancelScope) -> None:
        if threading.get_ident() == thread:
            timed(deadline, scope)
        add(self, deadline, scope)

    def cancelling(scope: trio.CancelScope, reason: Any) -> None:
        if threading.get_ident() == thread and reason and not scope._cancel_called:
            cancelled(scope, reason.source)
        cancel(scope, reason)

    deadlines.add, scopes._cancel = adding, cancelling
    try:
        yield
    finally:
        deadlines.add, scopes._cancel = add, cancel


def scopes_around(task: Task) -> Iterator[trio.CancelScope]:
    status: Any = task._cancel_status
    while status is not None:
        yield status._scope
        status = status._parent
