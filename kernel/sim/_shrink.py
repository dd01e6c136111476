"""From a failing schedule to one with the fewest preemptions that fails in the same way."""

from __future__ import annotations

import heapq
import traceback
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby

import attrs

from .._util import leaves
from ._steps import Outcome, Scheduler, Step, TaskId

_EFFORT = 60_000  # steps that each of the two searches may spend


@attrs.define
class Following(Scheduler):
    """Takes the first task in its list that can run. So any list at all is a schedule."""

    _tasks: list[TaskId]

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        for place, task in enumerate(self._tasks):
            if task in ready:
                return self._tasks.pop(place)
        return ready[0]


def shrink(failed: Outcome, run: Callable[[Scheduler], Outcome], most_runs: int | None) -> Outcome:
    """Simplify greedily, then search all that have fewer preemptions, as far as effort allows."""
    kind, runs = _kind(failed.error), 0
    best, effort = failed, _EFFORT
    candidates = _simpler(best)
    while effort > 0 and runs != most_runs and (tasks := next(candidates, None)) is not None:
        outcome, runs = run(Following(tasks)), runs + 1
        effort -= len(outcome.steps) + 1
        if _kind(outcome.error) == kind and _size(outcome) < _size(best):
            best, candidates = outcome, _simpler(outcome)

    ties, effort = count(), _EFFORT
    pending: list[tuple[int, int, list[Step], int, list[TaskId]]] = [(0, next(ties), [], 0, [])]
    while pending and effort > 0 and runs != most_runs and pending[0][0] < best.preemptions:
        preemptions, _, steps, length, then = heapq.heappop(pending)
        outcome, runs = run(Following([step.task for step in steps[:length]] + then)), runs + 1
        effort -= len(outcome.steps) + 1
        if _kind(outcome.error) == kind:
            return min(outcome, best, key=_size)
        for place, step in enumerate(outcome.steps):
            if place >= length + len(then) and preemptions + step.staying < best.preemptions:
                for task in step.ready[1:]:
                    entry = preemptions + step.staying, next(ties), outcome.steps, place, [task]
                    heapq.heappush(pending, entry)
    return best


def _size(outcome: Outcome) -> tuple[int, int, int]:
    switches = sum(step.task != step.ready[0] for step in outcome.steps)
    return outcome.preemptions, switches, len(outcome.steps)


def _simpler(outcome: Outcome) -> Iterator[list[TaskId]]:
    """Schedules that stop choosing sooner, or that join two stretches of one task."""
    stretches = [list(tasks) for _, tasks in groupby(step.task for step in outcome.steps)]

    def joined(parts: list[list[TaskId]]) -> list[TaskId]:
        return [task for part in parts for task in part]

    for eighths in range(8):
        yield joined(stretches[: len(stretches) * eighths // 8])
    for task in dict.fromkeys(stretch[0] for stretch in stretches):
        yield sorted(joined(stretches), key=lambda other: other != task)
        yield sorted(joined(stretches), key=lambda other: other == task)
    for i, stretch in enumerate(stretches):
        j = next((j for j in range(i + 1, len(stretches)) if stretches[j][0] == stretch[0]), None)
        if j is not None:
            start, between, end = stretches[:i], stretches[i + 1 : j], stretches[j + 1 :]
            yield joined([*start, stretch, stretches[j], *between, *end])
            yield joined([*start, *between, stretch, stretches[j], *end])


def _kind(error: BaseException | None) -> object:
    """Failures are the same if their errors have one type, and come from one line."""
    kinds = set()
    for leaf in leaves(error):
        lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(leaf.__traceback__)]
        kinds.add((type(leaf), *lines[-1:]))
    return kinds
