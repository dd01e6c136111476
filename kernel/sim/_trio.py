"""All that the simulator needs of trio's private parts. A test holds each of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from random import Random
from types import CoroutineType, FrameType, GeneratorType
from typing import Any

import trio
from trio import _threads
from trio._core import _run
from trio.lowlevel import Task

_IO = ("trio._core._io_", "trio._socket", "trio._unix_pipes", "trio._windows_pipes")
_SLEEPS = ("trio._timeouts", "kernel._waiters")

# The patches below are process-wide, so simulations take turns. Other threads' runs are unaffected.
_one_at_a_time = threading.RLock()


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
def take_over(arrange: Callable[[list[Task]], None], refuse: Callable[[], None]) -> Iterator[None]:
    """In this thread, let `arrange` edit each batch of runnable tasks, and `refuse` each thread.

    A batch comes in the order that its tasks were spawned, and runs from its end.
    """
    thread = threading.get_ident()

    def guarded(start: Callable[..., None]) -> Callable[..., None]:
        def start_elsewhere(*args: Any, **kwargs: Any) -> None:
            if threading.get_ident() == thread:
                refuse()
            start(*args, **kwargs)

        return start_elsewhere

    def patch(owner: object, name: str, change: Callable[[Any], object]) -> None:
        before = getattr(owner, name)
        undo.callback(setattr, owner, name, before)
        setattr(owner, name, change(before))

    with _one_at_a_time, ExitStack() as undo:
        patch(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", lambda _: True)
        patch(_run, "_r", lambda _: _Shuffler(arrange))
        patch(threading.Thread, "start", guarded)
        patch(_threads, "start_thread_soon", guarded)  # it may reuse an idle thread
        yield


def someone_waits_for_idle() -> bool:
    """Whether a task is in `trio.testing.wait_all_tasks_blocked`."""
    return bool(_run.GLOBAL_RUN_CONTEXT.runner.waiting_for_idle)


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


def sleeps_until(task: Task, deadline: float) -> bool:
    """Whether the task's innermost scope is that of a sleep or a `Timer`, which ends then."""
    return any(frame.f_locals.get("deadline") == deadline for frame in waits_in(task, _SLEEPS))


def is_shared(deadline: float) -> bool:
    """Whether the earliest deadline may be that of two scopes."""
    return any(
        entry[0] == deadline for entry in _run.GLOBAL_RUN_CONTEXT.runner.deadlines._heap[1:3]
    )


def scopes_around(task: Task) -> Iterator[trio.CancelScope]:
    status: Any = task._cancel_status
    while status is not None:
        yield status._scope
        status = status._parent
