"""Runs each variant on the cases, and scores what comes of them."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from statistics import fmean
from typing import Any

import attrs
import msgspec
import trio

from kernel import _types as types
from kernel._doors import Watch
from kernel._types import BOOL, JSON, Field, Json, Type, fits, overlaps, show
from kernel.door import Door
from kernel.errors import InputError, SettingsError

from ... import _runtime as runtime
from ..._compiler import equal
from ..._runtime import Compiled, Failure, Running, RunSettings
from .cases import Case, Cases

_log = logging.getLogger("plumb")
_LARGEST_SCORE = 1e100  # so that sums of squares stay finite
NO_SCORE = -math.inf  # of a failure, where 0 could beat the score that it replaces


@attrs.frozen(eq=False, repr=False)
class Variant:
    name: str
    program: Compiled
    settings: RunSettings  # of a batch that gives records


@attrs.frozen(eq=False, repr=False)
class Result:
    """One variant's run. The lists have an item for each case."""

    name: str
    cases: list[Case]
    records: list[runtime.Record]  # with the judge's failure, if it had one
    scores: list[float]
    judging: list[runtime.Record]  # only for the cases that were judged
    seconds: float

    @property
    def mean(self) -> float:
        """`NO_SCORE` if any case has that."""
        return fmean(self.scores)


@attrs.frozen(eq=False, repr=False)
class Evaluation:
    """`results` grows as variants finish, so it holds what is known if the budget runs out."""

    variants: Sequence[Variant]
    judge: Variant | None
    files: Cases
    results: list[Result] = attrs.Factory(list)

    async def run(self, watch: Watch, progress: Callable[[int, int, int], None]) -> None:
        """Whatever is wrong with the cases or the programs is raised before the first call."""
        cases = [await self._cases(variant) for variant in self.variants]
        for_judge = self.judge and await self._cases_for(self.judge, cases[0])
        size = len(cases[0])

        def advance(done: int, failed: int) -> None:
            progress(size * len(self.results) + done + failed, 0, size * len(self.variants))

        async with runtime.open_doors(self.variants[0].settings, watch) as door:
            for variant, its_cases in zip(self.variants, cases, strict=True):
                started, inputs = trio.current_time(), [case.input for case in its_cases]
                records = await _run(variant, door, inputs, its_cases, advance)
                seconds = trio.current_time() - started
                result = Result(variant.name, its_cases, records, [0.0] * size, [], seconds)
                if self.judge and for_judge:
                    await _judge(self.judge, door, result, for_judge)
                else:
                    _compare(result, variant.program.graph.output_type)
                self.results.append(result)
                self._score_failures()

    def _score_failures(self) -> None:
        """A failure scores 0 only where that is the worst: scores are bools, or go up from 0."""
        cases = [case for r in self.results for case in zip(r.scores, r.records, strict=True)]
        given = [score for score, record in cases if not record.error]
        is_bool = self.judge is None or fits(self.judge.program.graph.output_type, BOOL)
        worst = 0.0 if is_bool or (any(given) and min(given) >= 0) else NO_SCORE
        for result in self.results:
            for n, record in enumerate(result.records):
                if record.error:
                    result.scores[n] = worst

    async def _cases(self, variant: Variant) -> list[Case]:
        takes, gives = variant.program.graph.input_type, variant.program.graph.output_type
        if self.judge is not None:
            return await self.files.read(takes, _expected(self.judge), is_strict=True)
        cases = await self.files.read(takes, Field("expected", gives), is_strict=False)
        if beyond := [case for case in cases if not _as_outputs(case.expected, gives)]:
            example = f"{beyond[0].place} expects {types.preview(beyond[0].expected)}"
            message = "%s cannot pass %d of the cases, as it gives %s: %s"
            _log.warning(message, variant.name, len(beyond), show(gives), example)
        return cases

    async def _cases_for(self, judge: Variant, first: list[Case]) -> list[Case]:
        _require_judge(judge, self.variants)
        input = _field(judge, "input")
        if input is None or fits(self.variants[0].program.graph.input_type, input.type):
            return first
        return await self.files.read(input.type, _expected(judge), is_strict=True)


def _compare(result: Result, type: Type) -> None:
    for n, (case, record) in enumerate(zip(result.cases, result.records, strict=True)):
        expected = _as_outputs(case.expected, type)
        forms = record.outputs, msgspec.to_builtins(record.outputs)
        result.scores[n] = float(bool(expected) and any(equal(each, expected) for each in forms))


async def _judge(judge: Variant, door: Door, result: Result, cases: list[Case]) -> None:
    sound = {n: record for n, record in enumerate(result.records) if not record.error}
    values = [
        {"input": cases[n].input, "expected": cases[n].expected, "outputs": record.outputs}
        for n, record in sound.items()
    ]
    result.judging.extend(await _run(judge, door, values, [cases[n] for n in sound]))
    for n, verdict in zip(sound, result.judging, strict=True):
        if (why := verdict.error) is None and (problem := _no_score(verdict.outputs)):
            why = Failure("error", problem)
            _log.error("%s: %s: %s", judge.name, cases[n].place, problem)
        if why is None:
            result.scores[n] = float(verdict.outputs[0])
        else:
            failure = Failure(why.reason, f"{judge.name}: {why.message}")
            result.records[n] = attrs.evolve(sound[n], error=failure)


async def _run(
    variant: Variant,
    door: Door,
    values: list[Any],
    cases: list[Case],
    progress: Callable[[int, int], None] = runtime.no_progress,
) -> list[runtime.Record]:
    @asynccontextmanager
    async def start() -> AsyncIterator[Running]:
        plan = variant.program.prepare(variant.settings).plan
        runner = runtime.Runner(plan, door, variant.settings)
        async with runner.start(progress) as running:
            if runner.cached is not None:  # or a case might take a later one's replies
                for value in values:
                    with suppress(InputError):
                        runner.cached.reserve(variant.program.accept(value))
            yield running

    def place(line: int) -> str:
        return f"{variant.name}: {cases[line - 1].place}"

    return await runtime.collect_records(start(), variant.program.accept, values, place)


def _as_outputs(expected: Json, type: Type) -> list[Json]:
    """The outputs that pass, with no null in an optional field. Empty if the type has none.

    A file may be expected as it prints.
    """
    for form in dict.fromkeys((type, types.as_printed(type))):
        dropped: list[str] = []
        with suppress(types.Misfit):
            normal = types.checker(form, dropped.append)(expected)
            return [] if dropped else [normal]
    return []


def _no_score(outputs: list[Json]) -> str:
    """Why a judge's outputs are no score, or else nothing."""
    if len(outputs) != 1:
        return f"it gave {len(outputs)} scores, not 1"
    return f"its score is beyond {_LARGEST_SCORE:g}" if abs(outputs[0]) > _LARGEST_SCORE else ""


def _expected(judge: Variant) -> Field:
    return _field(judge, "expected") or Field("expected", JSON, optional=True)


def _field(judge: Variant, name: str) -> Field | None:
    type = types.unwrapped(judge.program.graph.input_type)
    return type.by_name().get(name) if isinstance(type, types.Record) else None


def _require_judge(judge: Variant, variants: Sequence[Variant]) -> None:
    graph, problem = judge.program.graph, ""
    outputs = _field(judge, "outputs")
    offered = types.Record(tuple(Field(name, JSON) for name in ("input", "expected", "outputs")))
    takes = types.unwrapped(graph.input_type)
    needs = (
        [f.name for f in takes.fields if not f.optional] if isinstance(takes, types.Record) else []
    )
    if not overlaps(offered, takes) or set(needs) - offered.by_name().keys():
        problem = f"takes {show(graph.input_type)}, but is given {{input, expected, outputs}}"
    elif not fits(graph.output_type, types.union((types.NUMBER, BOOL))):
        problem = f"must give a number or a bool, but gives {show(graph.output_type)}"
    elif outputs is not None:
        for variant in variants:
            gives = variant.program.graph.output_type
            if not any(_may_hold(shape, gives) for shape in types.shapes(outputs.type)):
                found = f"those of {variant.name} are {show(types.List(gives))}"
                problem = f"takes `outputs` of {show(outputs.type)}, but {found}"
    if problem:
        raise SettingsError(f"--score: `{judge.name}` {problem}")


def _may_hold(shape: Type, item: Type) -> bool:
    """Any two lists overlap, as both may be empty."""
    return (
        overlaps(shape.item, item)
        if isinstance(shape, types.List)
        else overlaps(shape, types.List(item))
    )
