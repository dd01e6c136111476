"""All that the simulator needs of trio's private parts. A test holds each of them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import cache
from random import Random
from types import FrameType
from typing import Any

import trio
from trio.lowlevel import Task

from ._errors import SimulationError
from ._stand_ins import Patches, here

TIMEOUT = "<timeout>"  # the name of a task that fires one

_RUN, _THREADS = "trio._core._run", "trio._threads"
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


def unsupported(cause: object) -> SimulationError:
    return SimulationError(
        f"the simulator cannot drive trio {trio.__version__}, whose private parts have changed "
        f"({cause}): upgrade plumb-kernel, or install trio 0.35"
    )


class _Shuffler(Random):
    def shuffle(self, x: Any) -> None:
        if here.run is not None and here.thread is None:
            here.run.arrange(x)
        else:
            super().shuffle(x)


def take_over(patches: Patches) -> None:
    """Have the run `arrange` each batch of tasks, and hear as a scope is `timed` or `cancelled`.

    A batch comes in the order that its tasks were spawned, and runs from its end. `cancelled` gets
    trio's word for the source: "explicit", "deadline", "nursery" and so on.
    """

    def adding(run: Any, _: object, deadline: float, scope: trio.CancelScope) -> None:
        if here.thread is None:
            run.timed(deadline, scope)

    def cancelling(run: Any, scope: trio.CancelScope, reason: Any) -> None:
        if here.thread is None and reason and not scope._cancel_called:
            run.cancelled(scope, reason.source)

    probe.cache_clear()
    try:
        patches.put(sys.modules[_RUN], "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patches.put(sys.modules[_RUN], "_r", _Shuffler())
        patches.intercept(sys.modules[_RUN].Deadlines, "add", adding)
        patches.intercept(trio.CancelScope, "_cancel", cancelling)
    except (KeyError, AttributeError) as error:
        raise unsupported(error) from error


@cache
def plain_methods() -> list[tuple[type, str]]:
    """The methods and setters of trio's primitives that are no checkpoints."""
    return [
        (owner, name)
        for owner in dict.fromkeys(base for kind in _PRIMITIVES for base in kind.__mro__)
        for name, member in vars(owner).items()
        if not name.startswith("_")
        and inspect.isfunction(member.fset if isinstance(member, property) else member)
        and not inspect.iscoroutinefunction(member)
    ]


@cache
def probe() -> None:
    """In the first run after `take_over`, try the private parts that the functions below read."""
    try:
        someone_waits_for_idle()
        for name in "start_thread_soon", "_send_message_to_trio", "PARENT_TASK_DATA":
            getattr(sys.modules[_THREADS], name)
        scopes_due(next_deadline())
        list(scopes_around(task := trio.lowlevel.current_task()))
        does_io(task)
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


def has_ended(task: Task) -> bool:
    return task._cancel_status is None


def does_io(task: Task) -> bool:
    return getattr(task._abort_func, "__module__", "").startswith("trio._core._io_")


def waits_for_children(task: Task) -> bool:
    """Whether the task is at the end of a nursery's block."""
    return any(frame.f_code.co_name == "__aexit__" for frame in waits_in(task, _RUN))


def is_a_sleep(scope: trio.CancelScope) -> bool:
    """Whether the scope is that of a sleep or a `Timer`, and so no timeout."""
    status: Any = scope._cancel_status
    tasks = status._tasks if status and not status._children else ()
    frames = (frame for task in tasks for frame in waits_in(task, _SLEEPS))
    return any(frame.f_locals.get("deadline") == scope.deadline for frame in frames)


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


def scopes_around(task: Task) -> Iterator[trio.CancelScope]:
    status: Any = task._cancel_status
    while status is not None:
        yield status._scope
        status = status._parent
