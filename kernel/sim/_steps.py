"""The record of a simulated run, and the interface of whoever chooses its steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import attrs
from trio.lowlevel import Task

from .. import stm
from . import _trio

# A task is known by its descent: (2,) is the third task that the main one, (), spawned. Unlike
# a count of all tasks, that is the same under every schedule.
TaskId: TypeAlias = tuple[int, ...]

# A choice of data is recorded as a step too. Its options are (DATA, value, *the task that asks).
DATA = -1


@attrs.define(eq=False)
class Tracked:
    """A task that the simulator schedules."""

    id: TaskId
    task: Task
    after: list[int] = attrs.Factory(list)  # the steps that have made it ready
    ready_since: int = 0
    last_step: int | None = None
    spawned: int = 0  # tasks
    made: int = 0  # variables
    waits_on: list[stm.TVar[Any]] = attrs.Factory(list)
    paused_in_stm: bool = False

    @property
    def has_ended(self) -> bool:
        return self.task.coro.cr_frame is None

    def is_in_stm(self) -> bool:
        return any(_trio.waits_in(self.task, stm.__name__))


@attrs.define(eq=False)
class Step:
    """One task, from one checkpoint to its next."""

    task: TaskId
    ready: tuple[TaskId, ...]  # all that could have run, the default choice first
    staying: bool  # the default is the task of the step before, so any other choice preempts it
    epoch: int  # how often time had moved
    after: list[int]  # the earlier steps that made this one possible, by index
    reads: set[Hashable] = attrs.Factory(set)
    writes: set[Hashable] = attrs.Factory(set)
    opaque: bool = False  # it may have shared state in some other way than through variables

    @property
    def is_data(self) -> bool:
        """Whether it is a choice of data, made within the step before it."""
        return self.task[:1] == (DATA,)

    def conflicts(self, other: Step) -> bool:
        """Whether the order of the two can matter."""
        return (
            self.opaque
            or other.opaque
            or not self.writes.isdisjoint(other.writes)
            or not self.writes.isdisjoint(other.reads)
            or not self.reads.isdisjoint(other.writes)
        )


@attrs.define
class Outcome:
    result: Any
    error: BaseException | None
    steps: list[Step]
    digest: int  # of who ran, and how much each step touched
    overran: bool  # it was stopped at the most steps allowed
    stalled_at: int | None = None  # it overran, and some tasks were blocked from this step on

    @property
    def preemptions(self) -> int:
        return sum(step.staying and step.task != step.ready[0] for step in self.steps)

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


class Abandon(Exception):
    """Raised by `choose` to end a run that can show nothing new."""


class Scheduler:
    reduces = False  # it reads `Step.conflicts`, whose data costs time to gather

    def begin(self) -> bool:
        """Prepare for another run. False if there is none left to make."""
        return True

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        """Pick the task for the next step."""
        return ready[0]

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        """Make a choice of data. The first option is the plain one."""
        return self.choose(options, steps)

    def end(self, steps: Sequence[Step]) -> None:
        """Learn from a finished run."""
