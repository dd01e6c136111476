"""Making a finding as small as it can be while it still shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import attrs

from kernel._types import Json, Misfit, Type, checker

from .trial import Line, Result, Sandbox, Trial

T = TypeVar("T")

_EFFORT = 30_000  # in steps, and not in seconds, so that the result is the same on any machine
_SEEDS = range(8)


def shrink(
    sandbox: Sandbox, found: Result, input_type: Type, shows: Callable[[Result], bool]
) -> Result:
    """Take the first smaller trial that shows the fault, and go on from there."""
    spent = 0

    def attempt(trial: Trial, seeds: Sequence[int]) -> Result | None:
        nonlocal spent
        for seed in seeds:
            result = sandbox.play(attrs.evolve(trial, seed=seed))
            spent += result.steps
            if shows(result):
                return result
        return None

    # A smaller trial has other schedules: a fault that needs a particular one needs a new seed.
    robust = found.steps > _EFFORT // 100 or all(attempt(found.trial, [n]) for n in _SEEDS[:4])
    best = attempt(found.trial, _SEEDS[:1] if robust else _SEEDS) or found
    for change in (_fewer, _plainer) * 3:
        skip = 0  # those before the last success have failed once, and get their turn next round
        while spent < _EFFORT:
            seeds = [best.trial.seed] if robust else [*dict.fromkeys([best.trial.seed, *_SEEDS])]
            for place, trial in enumerate(change(best.trial, input_type)):
                if place >= skip and spent < _EFFORT and (smaller := attempt(trial, seeds)):
                    best, skip = smaller, place
                    break
            else:
                break
    return best


def _fewer(trial: Trial, _: Type) -> Iterator[Trial]:
    paths = list(trial.lines)
    if any(len(lines) > 3 for lines in trial.lines.values()):
        last = {path: (attrs.evolve(trial.lines[path][-1], repeats=True),) for path in paths}
        yield attrs.evolve(trial, lines=last)
    for place in range(len(trial.inputs) if len(trial.inputs) > 1 else 0):
        inputs = _without(trial.inputs, place)
        yield attrs.evolve(trial, inputs=inputs)
        if paths:
            yield _drop_round(attrs.evolve(trial, inputs=inputs), place)
    for place in range(max(map(len, trial.lines.values()), default=0) - 1):
        yield _drop_round(trial, place)
    for path, lines in trial.lines.items():
        for place in range(len(lines) - 1):
            yield _with(trial, path, _without(lines, place))


def _drop_round(trial: Trial, place: int) -> Trial:
    """One pass of a loop takes a reply from each agent on it."""
    lines = {path: _without(lines, place) or lines for path, lines in trial.lines.items()}
    return attrs.evolve(trial, lines=lines)


def _plainer(trial: Trial, input_type: Type) -> Iterator[Trial]:
    for place, input in enumerate(trial.inputs):
        for value in _fitting(input, input_type):
            yield attrs.evolve(trial, inputs=_replaced(trial.inputs, place, value))
    for path, lines in trial.lines.items():
        for place, line in enumerate(lines):
            others = [attrs.evolve(line, delay=0)] if line.delay else []
            if line.form != "failure":
                others += [attrs.evolve(line, content=v) for v in _fitting(line.content, line.type)]
            for other in others:
                yield _with(trial, path, _replaced(lines, place, other))


def _fitting(value: Json, type: Type) -> Iterator[Json]:
    check = checker(type)
    for simpler in _simpler(value):
        with suppress(Misfit):
            yield check(simpler)


def _simpler(value: Json) -> Iterator[Json]:
    match value:
        case True:
            yield False
        case int() | float() if value:
            half = value // 2 if value > 0 else -(-value // 2)
            nearer = [0, 1, int(value), int(half), int(value) - (1 if value > 0 else -1)]
            yield from (n for n in dict.fromkeys(nearer) if abs(n) < abs(value))
        case str() | list() if value:
            half = len(value) // 2
            yield value[:0]
            if half:
                yield from (value[:half], value[half:], value[:-1], value[1:])
            if isinstance(value, list):
                for place, item in enumerate(value):
                    yield from (list(_replaced(value, place, other)) for other in _simpler(item))
        case dict():
            for key, item in value.items():
                yield {other: kept for other, kept in value.items() if other != key}
                yield from (value | {key: other} for other in _simpler(item))


def _with(trial: Trial, path: str, lines: tuple[Line, ...]) -> Trial:
    return attrs.evolve(trial, lines={**trial.lines, path: lines})


def _without(items: Sequence[T], place: int) -> tuple[T, ...]:
    return (*items[:place], *items[place + 1 :])


def _replaced(items: Sequence[T], place: int, item: T) -> tuple[T, ...]:
    return (*items[:place], item, *items[place + 1 :])
