"""A real thread that runs only while the event loop's thread waits for it.

One side can block where the simulator cannot see it, as on a lock that is older than the run. So
the side that waits also watches, in real time. That never decides a schedule, only a refusal.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import process_time
from types import FrameType
from typing import Any

import attrs

_LOOK = 0.5  # real seconds between two looks at the other side
_IDLE, _BUSY = 4, 60  # looks at one step, until it counts as stuck: with no CPU used, and with some
_start = threading.Thread.start


def patience() -> float:
    """The real seconds after which a wait counts as one for good."""
    return _IDLE * _LOOK


class Ended(BaseException):
    """Unwinds a thread whose run is over."""


class Stuck(Exception):
    """The other side does not hand over. The argument is its stack."""


@attrs.define(eq=False)
class Baton:
    _progress: Callable[[], int]  # changes at each step of the run
    _loop: int = attrs.Factory(threading.get_ident)
    _thread: threading.Thread | None = None
    _to_thread: SimpleQueue[Any] = attrs.Factory(SimpleQueue)
    _to_loop: SimpleQueue[Any] = attrs.Factory(SimpleQueue)

    def start(self, body: Callable[[], None], name: str) -> None:
        """Start the thread, which waits for its first `resume`."""

        def main() -> None:
            self._to_thread.get()
            try:
                body()
            finally:
                self._to_loop.put(None)

        self._thread = threading.Thread(target=main, name=name, daemon=True)
        _start(self._thread)

    def resume(self, answer: object = None) -> Any:
        """In the loop: let the thread run, until it ends or pauses with a request."""
        assert self._thread is not None and self._thread.ident is not None
        self._to_thread.put(answer)
        return self._receive(self._to_loop, self._thread.ident)

    def pause(self, request: object = None) -> Any:
        """In the thread: let the loop run, until it resumes this one with an answer."""
        self._to_loop.put(request)
        return self._receive(self._to_thread, self._loop)

    def stack(self) -> list[tuple[FrameType, int]]:
        """The thread's frames, innermost first."""
        return _stack(self._thread.ident if self._thread else None)

    def interrupt(self) -> None:
        """End a stuck thread, as soon as it runs Python code."""
        assert self._thread is not None and self._thread.ident is not None
        ident = ctypes.c_ulong(self._thread.ident)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Ended))

    def join(self) -> None:
        if self._thread is not None:
            self._to_thread.put(None)
            self._thread.join(patience())

    def _receive(self, inbox: SimpleQueue[Any], other: int) -> Any:
        step, used, idle, busy = self._progress(), process_time(), 0, 0
        while True:
            try:
                return inbox.get(timeout=_LOOK)
            except Empty:
                before, step, spent, used = step, self._progress(), used, process_time()
            stack = _stack(other)
            if step != before or any(f.f_globals.get("__name__") == "bdb" for f, _ in stack):
                idle = busy = 0  # the run goes on, or is in a debugger
            elif stack and stack[0][0].f_code is not Baton._receive.__code__:
                idle, busy = idle + 1 if used - spent < _LOOK / 20 else 0, busy + 1
            if idle >= _IDLE or busy >= _BUSY:
                raise Stuck(stack)


def _stack(ident: int | None) -> list[tuple[FrameType, int]]:
    frame = sys._current_frames().get(ident or 0)
    return list(traceback.walk_stack(frame)) if frame else []
