"""Runs and deadlocks, in words."""

from __future__ import annotations

import linecache
import os
import reprlib
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

import attrs
from trio.lowlevel import Task, current_task

from ..stm import TVar
from ._steps import Step, Tracked

TIMEOUT = "<timeout>"  # the name of a task that fires one

_MOST_LINES = 200
_PLUMBING = ("trio.", "contextlib.", "kernel.stm.", "kernel._waiters.", "kernel.sim.")


def source_line(task: Task) -> str:
    """Where the task waits."""
    return _innermost(reversed(list(task.iter_await_frames())))


def _running_line(task: Task) -> str:
    """Where the task, which is the current one, is now."""
    frames = list(traceback.walk_stack(sys._getframe()))
    root = next((i for i, (frame, _) in enumerate(frames) if frame is task.coro.cr_frame), -1)
    return _innermost(frames[: root + 1])


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first line of the user's own code, or else of the kernel."""
    places = [(f.f_globals.get("__name__", ""), f.f_code.co_filename, line) for f, line in frames]
    for skipped in (*_PLUMBING, "kernel."), _PLUMBING:
        for module, file, line in places:
            if not f"{module}.".startswith(skipped):
                return f"{os.path.basename(file)}:{line} {linecache.getline(file, line).strip()}"
    return "(no source line)"


def _task_label(tracked: Tracked) -> str:
    name = tracked.task.name.rpartition("<locals>.")[2].removeprefix("__main__.")
    return f"{name}[{'.'.join(map(str, tracked.id))}]" if tracked.id else "main"


@attrs.define
class _Labels:
    _unnamed: dict[TVar[Any], str] = attrs.Factory(dict)

    def __call__(self, variable: TVar[Any]) -> str:
        return variable.name or self._unnamed.setdefault(variable, f"var{len(self._unnamed) + 1}")


def describe_deadlock(cause: str, blocked: Iterable[Tracked]) -> str:
    label, lines = _Labels(), [cause]
    for tracked in blocked:
        lines.append(f"  {_task_label(tracked)} at {source_line(tracked.task)}")
        if tracked.waits_on:
            lines.append(f"      waits on {', '.join(map(label, tracked.waits_on))}")
    return "\n".join(lines)


@attrs.define
class Narrator:
    """Writes down a run: each transaction and its line, and the line that other steps reach."""

    _label: _Labels = attrs.Factory(_Labels)
    _lines: list[str] = attrs.Factory(list)
    _heading: str = ""  # the last one, which is not repeated
    _step_is_shown: bool = False
    _time: float = 0

    def begin(self, step: Step, time: float) -> None:
        self._step_is_shown = False
        if time != self._time:
            self._time, self._heading = time, ""
            self._lines.append(f"(time is now {time:g})")
        if step.staying and step.task != step.ready[0]:
            self._lines.append("(preemption)")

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
            line = (_running_line if is_running else source_line)(tracked.task)
            self._head(f"{_task_label(tracked)} {line}")
            self._lines.append(f"    {'; '.join(parts)}")

    def tell(self, text: str) -> None:
        self._lines.append(f"({text})")
        self._heading = ""

    def finish(self, tracked: Tracked) -> None:
        if tracked.task.name == TIMEOUT:
            self._head("(a timeout fires)")
        elif not tracked.has_ended:
            self._head(f"{_task_label(tracked)} {source_line(tracked.task)}")
        elif not self._step_is_shown:
            self._head(f"{_task_label(tracked)} ends")

    def _head(self, heading: str) -> None:
        self._step_is_shown = True
        if heading != self._heading:
            self._lines.append(heading)
            self._heading = heading

    def _show(self, variable: TVar[Any]) -> str:
        return f"{self._label(variable)}={reprlib.repr(variable._value)}"

    def text(self) -> str:
        left_out = len(self._lines) - _MOST_LINES
        start = [f"({left_out} earlier lines are left out)"] if left_out > 0 else []
        return "\n".join([*start, *self._lines[-_MOST_LINES:]])
