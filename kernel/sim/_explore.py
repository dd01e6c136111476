"""Running a function under one schedule, or many."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import cycle
from typing import Any, TypeVar

import attrs

from .._nursery import leaves
from ._errors import ScheduleFailure, SimulationError
from ._exhaustive import Exhaustive
from ._pct import PCT
from ._random import Random
from ._report import Narrator
from ._schedule import Schedule, decode, encode
from ._shrink import shrink
from ._steps import Abandon, Outcome, Scheduler, Step, TaskId
from ._world import World

T = TypeVar("T")

_MAX_STEPS = 100_000


@attrs.frozen
class Exploration:
    runs: int
    complete: bool  # every schedule that differs was tried, which only `Exhaustive` can know


def simulate(
    fn: Callable[[], Awaitable[T]], seed: int = 0, *, schedule: Schedule | None = None
) -> T:
    """Run `fn` once, in virtual time. The same seed, or schedule, gives the same run anywhere."""
    scheduler = Random()._scheduler(seed) if schedule is None else schedule._scheduler()
    result: T = World(scheduler, None).run(fn).unwrap()
    return result


def explore(
    fn: Callable[[], Awaitable[object]],
    runs: int = 1000,
    seed: int = 0,
    strategy: Random | PCT | Exhaustive | None = None,
    *,
    max_steps: int = _MAX_STEPS,
) -> Exploration:
    """Run `fn` under many schedules, and raise `ScheduleFailure` if it fails under one.

    By default, runs take turns between `Random` and `PCT` of depths 1 to 3.
    """
    if runs < 1:
        raise ValueError(f"explore needs at least 1 run, not {runs}")
    if strategy is None:
        mix: list[Random | PCT] = [Random(), PCT(2), PCT(1), Random(), PCT(3)]
        scheduler: Scheduler = _Mix([s._scheduler(seed * len(mix) + n) for n, s in enumerate(mix)])
    elif isinstance(strategy, Random | PCT | Exhaustive):
        scheduler = strategy._scheduler(seed)
    else:
        raise TypeError(f"a strategy is Random(), PCT(depth) or Exhaustive(), not {strategy!r}")
    made = sum(1 for _ in _runs(fn, scheduler, runs, max_steps))
    return Exploration(made, not scheduler.begin())


def outcomes(
    fn: Callable[[], Awaitable[T]],
    *,
    reduce: bool = True,
    runs: int = 100_000,
    max_steps: int = _MAX_STEPS,
) -> set[T]:
    """The results of `fn` under all schedules, if its tasks share state only through `TVar`s.

    Raises `SimulationError` if that takes more than `runs`, and `ScheduleFailure` if one fails.
    """
    scheduler, results = Exhaustive(reduce)._scheduler(0), set[T]()
    for outcome in _runs(fn, scheduler, runs, max_steps):
        if outcome.error is not None:  # abandoned
            continue
        try:
            results.add(outcome.result)
        except TypeError:
            raise TypeError(
                f"outcomes needs a hashable result, with tuples for lists: {outcome.result!r}"
            ) from None
    if scheduler.begin():
        raise SimulationError(
            f"there are more than {runs} schedules: make the test smaller, or use explore"
        )
    return results


def replay(fn: Callable[[], Awaitable[T]], token: str) -> T:
    """Make the token's run again. Raises `SimulationError` if the code now takes other steps."""
    schedule, length, digest = decode(token)
    outcome = World(schedule._scheduler(), length).run(fn)
    if (len(outcome.steps), outcome.digest) != (length, digest) or outcome.overran:
        raise SimulationError(
            "the run has diverged from its token: the code has changed, or depends on something "
            "other than the schedule"
        ) from outcome.error
    result: T = outcome.unwrap()
    return result


def _runs(
    fn: Callable[[], Awaitable[Any]], scheduler: Scheduler, most: int, max_steps: int
) -> Iterator[Outcome]:
    for number in range(1, most + 1):
        if not scheduler.begin():
            return
        outcome = World(scheduler, max_steps).run(fn)
        if isinstance(outcome.error, SimulationError):
            raise outcome.error
        if outcome.error is not None and not isinstance(outcome.error, Abandon):
            outcome = shrink(outcome, lambda other: World(other, max_steps).run(fn))
            raise _failure(fn, outcome, number) from outcome.error
        scheduler.end(outcome.steps)
        yield outcome


def _failure(fn: Callable[[], Awaitable[Any]], outcome: Outcome, runs: int) -> ScheduleFailure:
    token, narrator = encode(outcome), Narrator()
    again = World(decode(token)[0]._scheduler(), len(outcome.steps), narrator).run(fn)
    error = next(leaves(outcome.error))
    preemptions = f"{outcome.preemptions} preemption{'s' * (outcome.preemptions != 1)}"
    lines = [
        f"{type(error).__name__}: {error}".removesuffix(": "),
        f"Found in run {runs}, and shrunk to {preemptions}:",
        narrator.text(),
        f"To run it again: replay({getattr(fn, '__name__', 'fn')}, {token!r})",
    ]
    if again.digest != outcome.digest or again.error is None:
        lines.append("It did not repeat: the code depends on something other than the schedule.")
    return ScheduleFailure("\n\n".join(lines), token, narrator.text(), runs)


class _Mix(Scheduler):
    def __init__(self, schedulers: list[Scheduler]) -> None:
        self._turns = cycle(schedulers)
        self._current = schedulers[0]

    def begin(self) -> bool:
        self._current = next(self._turns)
        return self._current.begin()

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        return self._current.choose(ready, steps)
