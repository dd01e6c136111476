"""Runs and deadlocks, in words."""

from __future__ import annotations

import linecache
import os
import reprlib
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import Any

import attrs
import trio
from trio.lowlevel import Task, current_task

from ..stm import TVar
from . import _trio
from ._steps import Step, Tracked

_MOST_LINES = 200
_PLUMBING = (
    *("trio.", "outcome.", "contextlib.", "threading."),
    *("kernel.stm.", "kernel._waiters.", "kernel.sim."),
)
_STDLIB = os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen "
_INSTALLED = {"site-packages", "dist-packages"}

thread_stack = ContextVar[Callable[[], list[tuple[FrameType, int]]]]("thread_stack")


def source_line(task: Task) -> str:
    """Where the task waits, or the thread that it stands for."""
    if stack := task.context.get(thread_stack):
        return innermost(stack())
    return innermost(reversed(list(task.iter_await_frames())))


def calling_line() -> str:
    """Where the current task, or this thread, is now."""
    frames = traceback.walk_stack(sys._getframe())
    return innermost(takewhile(lambda pair: pair[0].f_code is not trio.run.__code__, frames))


def innermost(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first line of the user's own code, and beside it that of a library which it is in."""
    library = kernel = None
    for frame, line in frames:
        module, file = f"{frame.f_globals.get('__name__', '')}.", frame.f_code.co_filename
        if module.startswith(_PLUMBING):
            continue
        place = f"{os.path.basename(file)}:{line} {linecache.getline(file, line).strip()}"
        if module.startswith("kernel."):
            kernel = kernel or place
        elif file.startswith(_STDLIB) or not _INSTALLED.isdisjoint(file.split(os.sep)):
            library = library or f"(in {module.partition('.')[0]}: {place})"
        else:
            return f"{place}  {library}" if library else place
    return library or kernel or "(no source line)"


def _task_label(tracked: Tracked) -> str:
    name = tracked.task.name.rpartition("<locals>.")[2].removeprefix("__main__.")
    return f"{name}[{'.'.join(map(str, tracked.id))}]" if tracked.id else "main"


def _label(unnamed: dict[TVar[Any], str], variable: TVar[Any]) -> str:
    return variable.name or unnamed.setdefault(variable, f"var{len(unnamed) + 1}")


def describe_deadlock(cause: str, blocked: Iterable[Tracked]) -> str:
    label, lines = partial(_label, {}), [cause]
    for tracked in blocked:
        lines.append(f"  {_task_label(tracked)} at {source_line(tracked.task)}")
        if tracked.waits_on:
            lines.append(f"      waits on {', '.join(map(label, tracked.waits_on))}")
    return "\n".join(lines)


@attrs.define
class Narrator:
    """Writes down a run: each transaction and its line, and the line that other steps reach."""

    _unnamed: dict[TVar[Any], str] = attrs.Factory(dict)
    _lines: list[str] = attrs.Factory(list)
    _heading: str = ""  # the last one, which is not repeated
    _step_is_shown: bool = False
    _time: float = 0
    _set_at: dict[trio.CancelScope, str] = attrs.Factory(dict)  # where each got its deadline
    _cancelled_by: dict[trio.CancelScope, str] = attrs.Factory(dict)

    def begin(self, step: Step, tracked: Tracked, time: float) -> None:
        self._step_is_shown = False
        self.at(time)
        if step.preempts(step.rank):
            self._lines.append("(preemption)")
        if _trio.wakes_cancelled(tracked.task):
            for scope in _trio.scopes_around(tracked.task):
                if cause := self._cancelled_by.get(scope):
                    self._head(f"{_task_label(tracked)} {source_line(tracked.task)}")
                    self._lines.append(f"    is cancelled here, by {cause}")
                if cause or scope.shield:
                    break

    def at(self, time: float, how: str = "") -> None:
        if f"{time:g}" != f"{self._time:g}" or how:
            self._time = time
            self.tell(f"time is now {time:g}{how}")

    def timed(self, scope: trio.CancelScope, by: Tracked) -> None:
        if by.task.name != _trio.TIMEOUT:
            self._set_at[scope] = f"{_task_label(by)} {calling_line()}"

    def timed_out(self, scope: trio.CancelScope, time: float) -> None:
        self._cancelled_by[scope] = "a timeout"
        self.at(time)
        self.tell("a timeout fires")
        if scope in self._set_at:
            self._lines.append(f"    set by {self._set_at[scope]}")

    def cancelled(self, scope: trio.CancelScope, by: Tracked, explicitly: bool) -> None:
        name = _task_label(by)
        self._cancelled_by[scope] = name if explicitly else f"an error in {name}"
        self._head(f"{name} ends" if _trio.has_ended(by.task) else f"{name} {calling_line()}")
        what = "cancels a scope" if explicitly else "raises, which cancels a nursery"
        self._lines.append(f"    {what}")

    def touched(
        self, tracked: Tracked, reads: list[TVar[Any]], writes: list[TVar[Any]], retried: bool
    ) -> None:
        written = dict.fromkeys(writes)
        only_read = ", ".join(self._show(variable) for variable in reads if variable not in written)
        parts = [f"{'waits on' if retried else 'reads'} {only_read}"] if only_read else []
        if written:
            parts.append(f"writes {', '.join(map(self._show, written))}")
        if parts:
            is_running = tracked.task is current_task()  # or else a commit is serving it
            line = calling_line() if is_running else source_line(tracked.task)
            self._head(f"{_task_label(tracked)} {line}")
            self._lines.append(f"    {'; '.join(parts)}")

    def tell(self, text: str) -> None:
        self._lines.append(f"({text})")
        self._heading = ""

    def finish(self, tracked: Tracked) -> None:
        if tracked.task.name == _trio.TIMEOUT:
            return
        if not _trio.has_ended(tracked.task):
            self._head(f"{_task_label(tracked)} {source_line(tracked.task)}")
        elif not self._step_is_shown:
            self._head(f"{_task_label(tracked)} ends")

    def _head(self, heading: str) -> None:
        self._step_is_shown = True
        if heading != self._heading:
            self._lines.append(heading)
            self._heading = heading

    def _show(self, variable: TVar[Any]) -> str:
        return f"{_label(self._unnamed, variable)}={reprlib.repr(variable._value)}"

    def text(self) -> str:
        left_out = len(self._lines) - _MOST_LINES
        start = [f"({left_out} earlier lines are left out)"] if left_out > 0 else []
        return "\n".join([*start, *self._lines[-_MOST_LINES:]])
