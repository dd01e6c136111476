"""Every schedule that differs: a depth-first search with dynamic partial-order reduction.

The reduction is the source-set algorithm of Abdulla, Aronis, Jonsson and Sagonas. After a run, each
pair of conflicting steps that nothing else orders is a race, and earns a run that reverses it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, final

import attrs

from ..stm import TVar
from . import _trio
from ._errors import SimulationError
from ._steps import Abandon, Ready, Scheduler, Step, TaskId, Tracked

_REDUCED = "reduce=True assumes that plain code between transactions shares no Python object"
_SEEDED = "the numbers from random come from one seed"


@final
@attrs.frozen
class Exhaustive:
    """Tries every schedule, and by default assumes nothing about the code.

    With `reduce`, schedules that only reorder transactions on separate variables count as one.
    That assumes that the plain code between two transactions shares no Python object with
    another task's.
    """

    reduce: bool = False

    def _scheduler(self, seed: int) -> Scheduler:
        return _Search(self.reduce)


@attrs.define
class _Choice:
    ready: tuple[TaskId, ...]
    chosen: TaskId
    # Tasks whose next step has been tried from here, or from an earlier point that is as good.
    asleep: dict[TaskId, Step]
    wanted: list[TaskId] = attrs.Factory(list)


@attrs.define
class _Search(Scheduler):
    reduces: bool
    _path: list[_Choice] = attrs.Factory(list)
    _replayed: int = 0  # steps that are as in the run before
    _exhausted: bool = False
    _has_sampled: bool = False

    def assumption(self) -> str | None:
        return "; ".join([_REDUCED] * self.reduces + [_SEEDED] * self._has_sampled) or None

    def begin(self) -> Scheduler | None:
        return None if self._exhausted else self

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        return self.draw(ready.options(), steps)

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> int:
        if len(steps) < len(self._path):
            if options != self._path[len(steps)].ready:
                raise SimulationError(
                    "the same schedule gave two different runs: make all state inside the "
                    "function, and seed its randomness"
                )
            return options.index(self._path[len(steps)].chosen)
        asleep = {}
        if steps and self.reduces:
            earlier = self._path[-1].asleep
            asleep = {task: step for task, step in earlier.items() if not step.conflicts(steps[-1])}
        awake = [task for task in options if task not in asleep]
        if not awake:
            raise Abandon
        self._path.append(_Choice(options, awake[0], asleep))
        return options.index(awake[0])

    def end(self, steps: Sequence[Step]) -> None:
        del self._path[len(steps) :]
        if self.reduces:
            self._want_reversals(steps)
        for choice, step in zip(self._path, steps, strict=True):
            if step.is_sample:
                self._has_sampled = True
            elif step.is_data or step.may_skip or not self.reduces:
                choice.wanted = list(choice.ready)
        while self._path:
            choice = self._path[-1]
            choice.asleep[choice.chosen] = steps[len(self._path) - 1]
            if untried := [task for task in choice.wanted if task not in choice.asleep]:
                choice.chosen, self._replayed = untried[0], len(self._path) - 1
                return
            self._path.pop()
        self._exhausted = True

    def _want_reversals(self, steps: Sequence[Step]) -> None:
        before: list[int] = []  # for each step, a bit set of itself and those that must precede it
        latest: dict[TaskId, int] = {}
        epoch_start = 0
        for index, step in enumerate(steps):
            if step.epoch != steps[epoch_start].epoch:
                epoch_start = index  # nothing could run, so no race crosses this point
            mask = 1 << index
            if step.is_data:  # it is part of the step before, and races with nothing itself
                before.append(mask | before[-1])
                continue
            for cause in (*step.after, latest.get(step.task, index)):
                mask |= before[cause] if cause < index else 0
            races = []
            for other in range(index - 1, epoch_start - 1, -1):
                if mask >> other & 1 or steps[other].is_data:
                    continue
                if step.conflicts(steps[other]):
                    races.append(other)
                    mask |= before[other]
            before.append(mask)
            latest[step.task] = index
            if index >= self._replayed:
                for other in races:
                    self._reverse(other, index, steps, before)

    def _reverse(self, first: int, second: int, steps: Sequence[Step], before: list[int]) -> None:
        """See that some run takes, in place of step `first`, a step that leads to `second`."""
        free = [i for i in range(first + 1, second) if not before[i] >> first & 1] + [second]
        among = sum(1 << i for i in free)
        choice = self._path[first]
        starters = [steps[i].task for i in free if before[i] & among == 1 << i]
        if not any(task in choice.wanted or task in choice.asleep for task in starters):
            possible = [task for task in starters if task in choice.ready]
            choice.wanted += possible[:1] or choice.ready


@attrs.define
class Footprints:
    """Fills in `reads`, `writes` and `opaque` for the steps of one run."""

    _names: dict[TVar[Any], Hashable] = attrs.Factory(dict)
    _read: set[TVar[Any]] = attrs.Factory(set)
    _changed: set[TVar[Any]] = attrs.Factory(set)

    def made(self, variable: TVar[Any], maker: Tracked) -> None:
        """Name a variable in a way that is the same under every schedule."""
        maker.made += 1
        self._names[variable] = (maker.id, maker.made)

    def begin(self, tracked: Tracked) -> None:
        # To leave or to join a variable's waiters decides who goes next, so it counts as a write.
        self._read, self._changed = set(), set(tracked.waits_on)

    def saw(self, reads: Collection[TVar[Any]], writes: list[TVar[Any]]) -> None:
        self._read.update(reads)
        self._changed.update(writes)

    def finish(self, step: Step, tracked: Tracked, others: Iterable[Tracked]) -> None:
        self._changed.update(tracked.waits_on)
        step.reads = set(map(self._name, self._read))
        step.writes = writes = set(map(self._name, self._changed))
        # Of two steps that could wake a task, it matters which one does.
        writes.update(t.id for t in others if not self._changed.isdisjoint(t.waits_on))
        if tracked.waits_on:  # and of two that block, the first is served first, on any variable
            writes.add("the order of waiters")
        began_in_stm, first = tracked.paused_in_stm, tracked.last_step is None
        if _trio.has_ended(tracked.task):
            nursery = tracked.task.parent_nursery
            cancelled = nursery is not None and nursery.cancel_scope.cancel_called  # by its error?
            step.opaque |= cancelled or not began_in_stm
        else:
            tracked.paused_in_stm = tracked.is_in_stm()
            step.opaque |= not (tracked.paused_in_stm and (began_in_stm or first))

    def _name(self, variable: TVar[Any]) -> Hashable:
        return self._names.get(variable, variable)  # one made before the run is its own name
