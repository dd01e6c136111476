"""Runs and deadlocks, in words."""

from __future__ import annotations

import linecache
import os
import reprlib
from collections.abc import Sequence
from typing import Any

import attrs
from trio.lowlevel import Task

from ..stm import TVar
from ._steps import Step, TaskId

TIMEOUT = "<timeout>"  # the name of a task that fires one

_MOST_LINES = 200
_PLUMBING = ("trio.", "contextlib.", "kernel.stm.", "kernel._waiters.", "kernel.sim.")


def source_line(task: Task) -> str:
    """Where the task waits: the innermost line of the user's own code, or else of the kernel."""
    frames = [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_filename, line)
        for frame, line in task.iter_await_frames()
    ]
    for skipped in (*_PLUMBING, "kernel."), _PLUMBING:
        for module, file, line in reversed(frames):
            if not f"{module}.".startswith(skipped):
                return f"{os.path.basename(file)}:{line} {linecache.getline(file, line).strip()}"
    return "(no source line)"


def task_label(id: TaskId, task: Task) -> str:
    name = task.name.rpartition("<locals>.")[2].removeprefix("__main__.")
    return f"{name}[{'.'.join(map(str, id))}]" if id else "main"


@attrs.define
class _Labels:
    _unnamed: dict[TVar[Any], str] = attrs.Factory(dict)

    def __call__(self, variable: TVar[Any]) -> str:
        return variable.name or self._unnamed.setdefault(variable, f"var{len(self._unnamed) + 1}")


def describe_deadlock(waits: Sequence[tuple[TaskId, Task, list[TVar[Any]]]]) -> str:
    label, lines = _Labels(), ["every task is blocked, and no timer is pending"]
    for id, task, variables in waits:
        lines.append(f"  {task_label(id, task)} at {source_line(task)}")
        if variables:
            lines.append(f"      waits on {', '.join(map(label, variables))}")
    return "\n".join(lines)


@attrs.define
class Narrator:
    """Writes down a run: each step that touches a variable, or that is out of the usual order."""

    _label: _Labels = attrs.Factory(_Labels)
    _lines: list[str] = attrs.Factory(list)
    _heading: str = ""
    _time: float = 0

    def begin(self, step: Step, task: Task, time: float) -> None:
        if time != self._time:
            self._time = time
            self._lines.append(f"(time is now {time:g})")
        chosen = step.task != step.ready[0]
        self._heading = f"{task_label(step.task, task)} {source_line(task)}"
        if task.name == TIMEOUT:
            self._heading = "(a timeout fires)"
        if chosen and step.staying:
            self._lines.append("(preemption)")
        if (chosen and not step.first) or task.name == TIMEOUT:
            self._show_heading()

    def touched(self, reads: list[TVar[Any]], writes: list[TVar[Any]], retried: bool) -> None:
        written = dict.fromkeys(writes)
        only_read = ", ".join(self._show(variable) for variable in reads if variable not in written)
        parts = [f"{'waits on' if retried else 'reads'} {only_read}"] if only_read else []
        if written:
            parts.append(f"writes {', '.join(map(self._show, written))}")
        if parts:
            self._show_heading()
            self._lines.append(f"    {'; '.join(parts)}")

    def _show_heading(self) -> None:
        if self._heading:
            self._lines.append(self._heading)
            self._heading = ""

    def _show(self, variable: TVar[Any]) -> str:
        return f"{self._label(variable)}={reprlib.repr(variable._value)}"

    def text(self) -> str:
        left_out = len(self._lines) - _MOST_LINES
        start = [f"({left_out} earlier lines are left out)"] if left_out > 0 else []
        return "\n".join([*start, *self._lines[-_MOST_LINES:]])
