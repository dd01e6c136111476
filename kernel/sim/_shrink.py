"""From a failing schedule to one with the fewest preemptions that fails in the same way."""

from __future__ import annotations

import heapq
import traceback
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby

import attrs

from .._util import leaves
from ._schedule import ranked
from ._steps import DATA, SKIP, Outcome, Ready, Scheduler, Step, TaskId

_EFFORT = 60_000  # steps that each of the two searches may spend


@attrs.define
class Following(Scheduler):
    """Takes the first task in its list that can run. So any list at all is a schedule."""

    _tasks: list[TaskId]

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        return self._first(ready.rank_of)

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> int:
        return self._first({option: rank for rank, option in enumerate(options)}.get)

    def _first(self, rank_of: Callable[[TaskId], int | None]) -> int:
        for place, task in enumerate(self._tasks):
            if (rank := rank_of(task)) is not None:
                del self._tasks[place]
                return rank
        return 0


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
    # Each entry follows some steps up to a place, and there takes another rank.
    pending: list[tuple[int, int, int, list[Step], int, int]] = [(0, next(ties), 0, [], -1, 0)]

    def add(before: int, steps: list[Step], place: int, rank: int) -> None:
        if rank < steps[place].width:
            preemptions = before + steps[place].preempts(rank)
            heapq.heappush(pending, (preemptions, next(ties), before, steps, place, rank))

    while pending and effort > 0 and runs != most_runs and pending[0][0] < best.preemptions:
        preemptions, _, before, steps, place, rank = heapq.heappop(pending)
        schedule = ranked([*(step.rank for step in steps[:place] if step.width > 1), rank])
        outcome, runs = run(schedule._scheduler()), runs + 1
        effort -= len(outcome.steps) + 1
        if _kind(outcome.error) == kind:
            return min(outcome, best, key=_size)
        if steps:
            add(before, steps, place, rank + 1)
        for later in range(place + 1, len(outcome.steps)):
            add(preemptions, outcome.steps, later, 1)
    return best


def _size(outcome: Outcome) -> tuple[int, int, int, int]:
    switches = sum(step.rank > 0 for step in outcome.steps)
    data = sum(step.task[1] for step in outcome.steps if step.is_data)
    return outcome.preemptions, switches, data, len(outcome.steps)


def _simpler(outcome: Outcome) -> Iterator[list[TaskId]]:
    """Schedules that stop choosing sooner, choose plainer data, or join two stretches of a task."""
    order = [step.task for step in outcome.steps if not step.is_data]
    data = [step.task for step in outcome.steps if step.is_data]
    stretches = [list(tasks) for _, tasks in groupby(order)]

    def joined(parts: list[list[TaskId]]) -> list[TaskId]:
        return [task for part in parts for task in part] + data

    yield from (order + plainer for plainer in _plainer(data))
    for i, stretch in enumerate(stretches):
        if stretch[0] == SKIP:
            yield joined([*stretches[:i], stretch[1:], *stretches[i + 1 :]])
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


def _plainer(data: list[TaskId]) -> Iterator[list[TaskId]]:
    """The choices with ever shorter stretches of them made 0, and then with one made less."""
    chosen = [place for place, option in enumerate(data) if option[1]]

    def with_values(values: dict[int, int]) -> list[TaskId]:
        return [(DATA, values.get(i, option[1]), *option[2:]) for i, option in enumerate(data)]

    width = len(chosen)
    while width:
        for start in range(0, len(chosen), width):
            yield with_values(dict.fromkeys(chosen[start : start + width], 0))
        width //= 2
    yield from (with_values({i: data[i][1] - 1}) for i in chosen if data[i][1] > 1)


def _kind(error: BaseException | None) -> object:
    """Failures are the same if their errors have one type, and come from one line."""
    kinds = set()
    for leaf in leaves(error):
        lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(leaf.__traceback__)]
        kinds.add((type(leaf), *lines[-1:]))
    return kinds
