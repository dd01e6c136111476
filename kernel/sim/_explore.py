"""Running a function under one schedule, or many."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import cycle
from typing import Any, Literal, NoReturn, TypeVar, overload

import attrs

from .._util import leaves
from ._errors import ScheduleFailure, SimulationError, StalledFailure
from ._exhaustive import Exhaustive
from ._pct import PCT
from ._random import Random
from ._report import Narrator
from ._schedule import Schedule, decode, encode
from ._shrink import Following, shrink
from ._steps import Abandon, Outcome, Scheduler, Step, TaskId
from ._world import World

T = TypeVar("T")

_MAX_STEPS = 100_000


@attrs.frozen
class Exploration:
    """What `explore` did when it found no failure: how many `runs` it made.

    `complete` is true if every schedule that differs was tried, which only `Exhaustive` can know.
    """

    runs: int
    complete: bool


def simulate(
    fn: Callable[[], Awaitable[T]], seed: int = 0, *, schedule: Schedule | None = None
) -> T:
    """Run `fn` once, in virtual time. The same seed, or schedule, gives the same run anywhere.

    It blocks the thread, and returns or raises what `fn` does. Raises `Deadlock` if every task is
    blocked for good, and `SimulationError` inside a trio run or for code that cannot be simulated.
    """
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
    shrink: int | None = None,
) -> Exploration:
    """Run `fn` under many schedules, and raise `ScheduleFailure` if it fails under one.

    By default, runs take turns between `Random` and `PCT` of depths 1 to 3. `shrink` is the most
    runs to spend on making a failing schedule simpler; without it, some 120,000 steps are.

    It blocks the thread. Raises `SimulationError` as `simulate` does, or if a run takes more than
    `max_steps`; `ValueError` for `runs` below 1 or a negative `shrink`; and `TypeError` for an
    unknown strategy.
    """
    if shrink is not None and shrink < 0:
        raise ValueError(f"shrink is a number of runs, zero or more, not {shrink}")
    if runs < 1:
        raise ValueError(f"explore needs at least 1 run, not {runs}")
    if strategy is None:
        mix: list[Random | PCT] = [Random(), PCT(2), PCT(1), Random(), PCT(3)]
        scheduler: Scheduler = _Mix([s._scheduler(seed * len(mix) + n) for n, s in enumerate(mix)])
    elif isinstance(strategy, Random | PCT | Exhaustive):
        scheduler = strategy._scheduler(seed)
    else:
        raise TypeError(f"a strategy is Random(), PCT(depth) or Exhaustive(), not {strategy!r}")
    made = 0
    for made, outcome in enumerate(_runs(fn, scheduler, runs, max_steps), 1):
        if _has_failed(outcome):
            _report(fn, outcome, made, max_steps, shrink)
    return Exploration(made, not scheduler.begin())


@overload
def outcomes(
    fn: Callable[[], Awaitable[T]],
    *,
    reduce: bool = ...,
    runs: int = ...,
    max_steps: int = ...,
    errors: Literal[False] = ...,
) -> set[T]: ...


@overload
def outcomes(
    fn: Callable[[], Awaitable[T]],
    *,
    reduce: bool = ...,
    runs: int = ...,
    max_steps: int = ...,
    errors: bool,
) -> set[T | type[BaseException]]: ...


def outcomes(
    fn: Callable[[], Awaitable[Any]],
    *,
    reduce: bool = True,
    runs: int = 100_000,
    max_steps: int = _MAX_STEPS,
    errors: bool = False,
) -> set[Any]:
    """The results of `fn` under all schedules. `Exhaustive` says what `reduce` assumes.

    Raises `SimulationError` if that takes more than `runs`, and `ScheduleFailure` if one fails.
    With `errors`, a run that fails adds the class of each error instead, such as `Deadlock`. It
    blocks the thread, and raises `TypeError` for a result that cannot be hashed.
    """
    scheduler, results = Exhaustive(reduce)._scheduler(0), set[Any]()
    for number, outcome in enumerate(_runs(fn, scheduler, runs, max_steps), 1):
        if _has_failed(outcome):
            if not errors:
                _report(fn, outcome, number, max_steps, None)
            results.update(map(type, leaves(outcome.error)))
        elif outcome.error is None:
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
    """Make the token's run again. It blocks the thread, and returns or raises what `fn` does.

    Raises `SimulationError` if the token is damaged, or the code now takes other steps.
    """
    made = decode(token)
    world = World(made.schedule._scheduler(), made.length)
    outcome = world.run(fn)
    if isinstance(outcome.error, SimulationError) and not outcome.steps:
        raise outcome.error  # it could not even start
    found = len(outcome.steps), outcome.digest, outcome.overran
    if found != (made.length, made.digest, made.stalls):
        raise SimulationError(
            "the run has diverged from its token: the code has changed, or depends on something "
            "other than the schedule"
        ) from outcome.error
    result: T = outcome.unwrap()
    return result


def _runs(
    fn: Callable[[], Awaitable[Any]], scheduler: Scheduler, most: int, max_steps: int
) -> Iterator[Outcome]:
    for _ in range(most):
        if not scheduler.begin():
            return
        outcome = World(scheduler, max_steps).run(fn)
        if isinstance(outcome.error, SimulationError):
            raise outcome.error
        yield outcome
        scheduler.end(outcome.steps[: _horizon(outcome)])


def _has_failed(outcome: Outcome) -> bool:
    return outcome.error is not None and not isinstance(outcome.error, Abandon)


def _horizon(outcome: Outcome) -> int | None:
    """How many steps are enough to show a stall. The rest of such a run is only its heartbeat."""
    return None if outcome.stalled_at is None else 2 * outcome.stalled_at + 20


def _simplest(
    fn: Callable[[], Awaitable[Any]], failed: Outcome, max_steps: int, most_runs: int | None
) -> Outcome:
    length = min(_horizon(failed) or max_steps, max_steps)

    def run(scheduler: Scheduler, steps: int = length) -> Outcome:
        return World(scheduler, steps).run(fn)

    if failed.stalled_at is None:
        return shrink(failed, run, most_runs)
    start = run(Following([step.task for step in failed.steps[:length]]))
    if start.stalled_at is None:
        return failed
    best = shrink(start, run, most_runs)
    # A task may seem stalled in a short run, and yet go on in a long one.
    whole = run(Following([step.task for step in best.steps]), max_steps)
    return best if whole.stalled_at is not None else start


def _report(
    fn: Callable[[], Awaitable[Any]], failed: Outcome, runs: int, max_steps: int, effort: int | None
) -> NoReturn:
    outcome, narrator = _simplest(fn, failed, max_steps, effort), Narrator()
    token = encode(outcome)
    again = World(decode(token).schedule._scheduler(), len(outcome.steps), narrator).run(fn)
    error = next(leaves(outcome.error))
    preemptions = f"{outcome.preemptions} preemption{'s' * (outcome.preemptions != 1)}"
    lines = [
        f"{type(error).__name__}: {error}".removesuffix(": "),
        f"Found in run {runs}, {'with' if effort == 0 else 'and shrunk to'} {preemptions}:",
        narrator.text(),
        f"To run it again: replay({getattr(fn, '__name__', 'fn')}, {token!r})",
    ]
    if again.digest != outcome.digest or again.error is None:
        lines.append("It did not repeat: the code depends on something other than the schedule.")
    if failed.overran:
        lines.append(
            f"They count as blocked because the run has not ended after {max_steps} steps. "
            "If it is only long, pass a larger max_steps."
        )
    kind = StalledFailure if failed.overran else ScheduleFailure
    raise kind("\n\n".join(lines), token, narrator.text(), runs) from outcome.error


class _Mix(Scheduler):
    def __init__(self, schedulers: list[Scheduler]) -> None:
        self._turns = cycle(schedulers)
        self._current = schedulers[0]

    def begin(self) -> bool:
        self._current = next(self._turns)
        return self._current.begin()

    def choose(self, ready: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        return self._current.choose(ready, steps)

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> TaskId:
        return self._current.draw(options, steps)
