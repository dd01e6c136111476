"""The record of a simulated run, and the interface of whoever chooses its steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import attrs

# A task is known by its descent: (2,) is the third task that the main one, (), spawned. Unlike
# a count of all tasks, that is the same under every schedule.
TaskId: TypeAlias = tuple[int, ...]


@attrs.define(eq=False)
class Step:
    """One task, from one checkpoint to its next."""

    task: TaskId
    ready: tuple[TaskId, ...]  # all that could have run, the default choice first
    staying: bool  # the default is the task of the step before, so any other choice preempts it
    first: bool  # of its task
    epoch: int  # how often time had moved
    after: list[int]  # the earlier steps that made this one possible, by index
    reads: set[Hashable] = attrs.Factory(set)
    writes: set[Hashable] = attrs.Factory(set)
    cancels: bool = False  # it cancelled a scope around another task
    idle: bool = False  # it only took a new task to its first `atomically`

    def conflicts(self, other: Step) -> bool:
        """Whether the order of the two can matter."""
        return (
            self.cancels
            or other.cancels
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
    is_exhaustive = False  # `Step.cancels` and `Step.idle` cost time, and no other needs them

    def begin(self) -> bool:
        """Prepare for another run. False if there is none left to make."""
        return True

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        """Pick the task for the next step."""
        return ready[0]

    def end(self, steps: Sequence[Step]) -> None:
        """Learn from a finished run."""
