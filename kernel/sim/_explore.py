"""Running a function under one schedule, or many."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal, NoReturn, TypeVar, overload

import attrs

from .._util import leaves
from ._clock import SLACK
from ._errors import ScheduleFailure, SimulationError, StalledFailure
from ._exhaustive import Exhaustive
from ._report import Narrator
from ._schedule import Schedule, Token, decode, encode
from ._shrink import Following, shrink
from ._steps import Abandon, Outcome, Scheduler
from ._strategies import PCT, Mix, Random
from ._world import World, simulating

T = TypeVar("T")

_MAX_STEPS = 100_000


@attrs.frozen
class Exploration:
    """What `explore` did when it found no failure: how many `runs` it made.

    `complete` is true if every schedule that differs was tried, which only `Exhaustive` can know.
    `assumption` is what that rests on, if `reduce` was asked for or the code drew from `random`.
    """

    runs: int
    complete: bool
    assumption: str | None = attrs.field(default=None, eq=False)


class _Qualified(set[Any]):
    """Outcomes that rest on an assumption."""

    assumption: str

    def __repr__(self) -> str:
        return f"{set(self)} ({self.assumption})"


@attrs.frozen
class _Test:
    """A function, and the terms on which it runs."""

    fn: Callable[[], Awaitable[Any]]
    max_steps: int
    slack: float

    def run(self, scheduler: Scheduler) -> Outcome:
        return World(scheduler, self.max_steps, self.slack).run(self.fn)


@simulating
def simulate(
    fn: Callable[[], Awaitable[T]],
    seed: int = 0,
    *,
    schedule: Schedule | None = None,
    slack: float = SLACK,
) -> T:
    """Run `fn` once, in virtual time. The same seed, or schedule, gives the same run anywhere.

    Real steps take time, so a deadline within `slack` seconds may pass while tasks can run. With
    0, time moves only when none can.

    It blocks the thread, and returns or raises what `fn` does. Raises `Deadlock` if every task is
    blocked for good, and `SimulationError` inside a trio run or for code that cannot be simulated.
    """
    scheduler = Random()._scheduler(seed) if schedule is None else schedule._scheduler()
    result: T = World(scheduler, None, slack).run(fn).unwrap()
    return result


@simulating
def explore(
    fn: Callable[[], Awaitable[object]],
    runs: int = 1000,
    seed: int = 0,
    strategy: Random | PCT | Exhaustive | None = None,
    *,
    max_steps: int = _MAX_STEPS,
    shrink: int | None = None,
    slack: float = SLACK,
) -> Exploration:
    """Run `fn` under many schedules, and raise `ScheduleFailure` if it fails under one.

    By default, runs take turns between `Random` and `PCT` of depths 1 to 3, and every other run
    moves a cancel or a timeout to a new place. `shrink` is the most runs to spend on making a
    failing schedule simpler; without it, some 120,000 steps are. `slack` is as in `simulate`.

    It blocks the thread. Raises `SimulationError` as `simulate` does, or if a run takes more than
    `max_steps`; `ValueError` for `runs` below 1 or a negative `shrink` or `slack`; and `TypeError`
    for an unknown strategy.
    """
    if shrink is not None and shrink < 0:
        raise ValueError(f"shrink is a number of runs, zero or more, not {shrink}")
    if runs < 1:
        raise ValueError(f"explore needs at least 1 run, not {runs}")
    if strategy is None:
        scheduler: Scheduler = Mix(seed)
    elif isinstance(strategy, Random | PCT | Exhaustive):
        scheduler = strategy._scheduler(seed)
    else:
        raise TypeError(f"a strategy is Random(), PCT(depth) or Exhaustive(), not {strategy!r}")
    made, test = 0, _Test(fn, max_steps, slack)
    for made, outcome in _runs(test, scheduler, runs):
        if not isinstance(outcome.error, Abandon | None):
            _report(test, outcome, made, shrink)
    return Exploration(made, not scheduler.begin(), scheduler.assumption())


@overload
def outcomes(
    fn: Callable[[], Awaitable[T]],
    *,
    reduce: bool = ...,
    runs: int = ...,
    max_steps: int = ...,
    slack: float = ...,
    errors: Literal[False] = ...,
) -> set[T]: ...


@overload
def outcomes(
    fn: Callable[[], Awaitable[T]],
    *,
    reduce: bool = ...,
    runs: int = ...,
    max_steps: int = ...,
    slack: float = ...,
    errors: bool,
) -> set[T | type[BaseException]]: ...


@simulating
def outcomes(
    fn: Callable[[], Awaitable[Any]],
    *,
    reduce: bool = False,
    runs: int = 100_000,
    max_steps: int = _MAX_STEPS,
    slack: float = SLACK,
    errors: bool = False,
) -> set[Any]:
    """The results of `fn` under all schedules. `slack` is as in `simulate`.

    `Exhaustive` says what `reduce` assumes. The set then names it, in `assumption` and its repr,
    as it does if the code drew from `random`, of which one seed is tried.

    Raises `SimulationError` if that takes more than `runs`, and `ScheduleFailure` if one fails.
    With `errors`, a run that fails adds the class of each error instead, such as `Deadlock`. It
    blocks the thread, and raises `TypeError` for a result that cannot be hashed.
    """
    scheduler, results = Exhaustive(reduce)._scheduler(0), set[Any]()
    test = _Test(fn, max_steps, slack)
    for number, outcome in _runs(test, scheduler, runs):
        if not isinstance(outcome.error, Abandon | None):
            if not errors:
                _report(test, outcome, number, None)
            results.update(map(type, leaves(outcome.error)))
        elif outcome.error is None:
            try:
                results.add(outcome.result)
            except TypeError:
                raise TypeError(
                    f"outcomes needs a hashable result, with tuples for lists: {outcome.result!r}"
                ) from None
    if scheduler.begin():
        hint = ", or, if its tasks share only variables and trio's primitives, pass reduce=True"
        remedy = f"make the test smaller, {'or use explore' if reduce else 'use explore' + hint}"
        raise SimulationError(f"there are more than {runs} schedules: {remedy}")
    if assumed := scheduler.assumption():
        results = _Qualified(results)
        results.assumption = assumed
    return results


@simulating
def replay(fn: Callable[[], Awaitable[T]], token: str) -> T:
    """Make the token's run again. It blocks the thread, and returns or raises what `fn` does.

    Raises `SimulationError` if the token is damaged, or the code now takes other steps.
    """
    made = decode(token)
    outcome = _again(fn, made, None)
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


def _again(fn: Callable[[], Awaitable[Any]], made: Token, narrator: Narrator | None) -> Outcome:
    scheduler = made.schedule._scheduler()
    return World(scheduler, made.length, made.slack, narrator, is_replay=True).run(fn)


def _runs(test: _Test, scheduler: Scheduler, most: int) -> Iterator[tuple[int, Outcome]]:
    for number in range(1, most + 1):
        if (current := scheduler.begin()) is None:
            return
        outcome = test.run(current)
        if isinstance(outcome.error, SimulationError):
            raise outcome.error
        yield number, outcome
        scheduler.end(outcome.steps[: outcome.horizon])


def _simplest(test: _Test, failed: Outcome, most_runs: int | None) -> Outcome:
    length = min(failed.horizon or test.max_steps, test.max_steps)
    run = attrs.evolve(test, max_steps=length).run
    if failed.horizon is None:
        return shrink(failed, run, most_runs)
    start = run(Following([step.task for step in failed.steps[:length]]))
    if start.horizon is None:
        return failed
    best = shrink(start, run, most_runs)
    # A task may seem stalled in a short run, and yet go on in a long one.
    whole = test.run(Following([step.task for step in best.steps]))
    return best if whole.horizon is not None else start


def _report(test: _Test, failed: Outcome, runs: int, effort: int | None) -> NoReturn:
    outcome, narrator = _simplest(test, failed, effort), Narrator()
    token = encode(outcome, test.slack)
    again = _again(test.fn, decode(token), narrator)
    error = next(leaves(outcome.error))
    preemptions = f"{outcome.preemptions} preemption{'s' * (outcome.preemptions != 1)}"
    lines = [
        f"{type(error).__name__}: {error}".removesuffix(": "),
        f"Found in run {runs}, {'with' if effort == 0 else 'and shrunk to'} {preemptions}:",
        narrator.text(),
        f"To run it again: replay({getattr(test.fn, '__name__', 'fn')}, {token!r})",
    ]
    if again.digest != outcome.digest or again.error is None:
        lines.append("It did not repeat: the code depends on something other than the schedule.")
    if failed.overran:
        lines.append(
            f"They count as blocked because the run has not ended after {test.max_steps} steps. "
            "If it is only long, pass a larger max_steps."
        )
    kind = StalledFailure if failed.overran else ScheduleFailure
    raise kind("\n\n".join(lines), token, narrator.text(), runs) from outcome.error
