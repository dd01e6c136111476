"""The record of a simulated run, and the interface of whoever chooses its steps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Sequence, Set
from operator import attrgetter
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
# So is a skip of the clock to the next deadline, while tasks can run.
SKIP: TaskId = (-2,)

_TICKET = attrgetter("ticket")


@attrs.define(eq=False)
class Tracked:
    """A task that the simulator schedules."""

    id: TaskId
    task: Task
    after: list[int] = attrs.Factory(list)  # the steps that have made it ready
    ready_since: int = 0
    ticket: int = 0  # its number in the queue of runnable tasks
    steps: int = 0
    last_step: int | None = None
    spawned: int = 0  # tasks
    made: int = 0  # variables
    waits_on: list[stm.TVar[Any]] = attrs.Factory(list)
    paused_in_stm: bool = False

    def child(self, task: Task) -> Tracked:
        self.spawned += 1
        return Tracked((*self.id, self.spawned - 1), task)

    def is_in_stm(self) -> bool:
        return any(_trio.waits_in(self.task, stm.__name__))


@attrs.define
class Ready:
    """What can happen next, by rank. No call looks at every task, so a step's cost stays level.

    First is the task of the step before, if it can go on; then the others, longest waiting first;
    then `SKIP`, if it is on offer.
    """

    tasks: dict[TaskId, Tracked] = attrs.Factory(dict)
    queue: list[Tracked] = attrs.Factory(list)  # the same, by ticket
    arrivals: list[TaskId] = attrs.Factory(list)  # since the last choice
    first: int = 0  # the place in the queue of rank 0
    size: int = 0  # the tasks on offer
    may_skip: bool = False

    def place_of(self, tracked: Tracked) -> int:
        return bisect_left(self.queue, tracked.ticket, key=_TICKET)

    def options(self) -> tuple[TaskId, ...]:
        tasks = [tracked.id for tracked in self.queue[: self.size]]
        return (tasks.pop(self.first), *tasks, *[SKIP] * self.may_skip)

    def rank_of(self, task: TaskId) -> int | None:
        if (tracked := self.tasks.get(task)) is None:
            return self.size if task == SKIP and self.may_skip else None
        place = self.place_of(tracked)
        rank = 0 if place == self.first else place + (place < self.first)
        return rank if rank < self.size else None

    def take(self, rank: int) -> Tracked:
        place = rank - (rank <= self.first) if rank else self.first
        return self.tasks.pop(self.queue.pop(place).id)


@attrs.define(eq=False)
class Step:
    """One task, from one checkpoint to its next."""

    task: TaskId
    rank: int  # among the options. 0 is the default
    width: int  # how many options there were
    staying: bool  # the default is the task of the step before, so any other choice preempts it
    epoch: int  # how often time had moved with no task to run
    after: list[int]  # the earlier steps that made this one possible, by index
    may_skip: bool = False  # the last option was `SKIP`
    cancels_after: int | None = None  # if it cancels another task: its own task's earlier steps
    touched: int = 0  # a measure of the reads and writes before it
    reads: Set[Hashable] = frozenset()
    writes: Set[Hashable] = frozenset()
    is_sample: bool = False  # a choice of data, of which one value is enough
    opaque: bool = False  # it may have shared state in some other way than through variables

    @property
    def is_data(self) -> bool:
        """Whether it is a choice of data, made within the step before it."""
        return self.task[:1] == (DATA,)

    def preempts(self, rank: int) -> bool:
        """Whether that option would stop a task that can go on."""
        return rank > 0 and (self.staying or (self.may_skip and rank == self.width - 1))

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
    result: Any = None
    error: BaseException | None = None
    steps: list[Step] = attrs.Factory(list)
    touched: int = 0
    overran: bool = False  # it was stopped at the most steps allowed
    horizon: int | None = None  # if some tasks had stalled, the steps that are enough to show it

    @property
    def preemptions(self) -> int:
        return sum(step.preempts(step.rank) for step in self.steps)

    @property
    def digest(self) -> int:
        """Of who ran, and how much each step touched."""
        digest = 0
        for number in (n for step in self.steps for n in (*step.task, step.width, step.touched)):
            digest = (digest * 1_000_003 + number + 1) % 4_294_967_291
        return digest + self.touched

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


class Abandon(Exception):
    """Raised by `choose` to end a run that can show nothing new."""


class Scheduler:
    reduces = False  # it reads `Step.conflicts`, whose data costs time to gather

    def assumption(self) -> str | None:
        """What the claim to have tried every schedule rests on."""
        return None

    def begin(self) -> Scheduler | None:
        """Prepare for another run, and give its scheduler. None if there is none left to make."""
        return self

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        """Pick the rank of the next step."""
        raise NotImplementedError

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> int:
        """Make a choice of data. The first option is the plain one."""
        raise NotImplementedError

    def end(self, steps: Sequence[Step]) -> None:
        """Learn from a finished run."""
