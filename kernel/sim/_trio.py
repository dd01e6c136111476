"""All that the simulator needs of trio's private parts. A test holds each of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

import trio
from trio import _threads
from trio._core import _run
from trio.lowlevel import Task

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
    run: Any = _run
    threads: Any = _threads
    thread = threading.get_ident()
    with _one_at_a_time:
        before = run._ALLOW_DETERMINISTIC_SCHEDULING, run._r, threads.start_thread_soon

        def start_thread_soon(*args: Any, **kwargs: Any) -> None:
            if threading.get_ident() == thread:
                refuse()
            before[2](*args, **kwargs)

        run._ALLOW_DETERMINISTIC_SCHEDULING = True
        run._r, threads.start_thread_soon = _Shuffler(arrange), start_thread_soon
        try:
            yield
        finally:
            run._ALLOW_DETERMINISTIC_SCHEDULING, run._r, threads.start_thread_soon = before


def someone_waits_for_idle() -> bool:
    """Whether a task is in `trio.testing.wait_all_tasks_blocked`."""
    return bool(_run.GLOBAL_RUN_CONTEXT.runner.waiting_for_idle)


def scopes_around(task: Task) -> Iterator[trio.CancelScope]:
    status: Any = task._cancel_status
    while status is not None:
        yield status._scope
        status = status._parent
