"""Finds a value that passes some filters and fails others.

Constants cut a type into finitely many classes that no comparison can tell apart. One value of each
class is put to the filters' own functions, so whatever is found is a true example.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise, product
from random import Random
from typing import TypeAlias, assert_never

import attrs

from kernel._types import (
    BOOL,
    JSON,
    NUMBER,
    STRING,
    UNIT,
    Atom,
    Field,
    Json,
    Known,
    List,
    Map,
    Misfit,
    Record,
    Text,
    Tuple,
    Type,
    Union,
    Variable,
    Where,
    accepts,
    layers,
    make_value,
    normal_number,
    options,
    unwrapped,
)

from .filters import Probe, Stream, Test

_STEPS = 100_000  # for one search
_RESERVE = 500_000  # for a whole program, which also earns `_ALLOWANCE` with each search
_ALLOWANCE = 500
_LONGEST_LIST = 16
_MADE_UP = 8  # values of a type with a condition, besides those that its constants suggest
_UNREAD = Probe()
_INSIDE = Probe(whole=True)

_Demand: TypeAlias = tuple[Test, bool]


@attrs.frozen(eq=False, repr=False)
class Example:
    value: Json


class _GaveUp(Exception):
    pass


@attrs.define(eq=False, repr=False)
class Search:
    _reserve: int = _RESERVE
    _steps: int = 0
    _known: dict[tuple[Type, tuple[_Demand, ...]], Example | None] = attrs.Factory(dict)

    def failing(self, stream: Stream, tests: Iterable[Test]) -> Example | None:
        """A value of the stream that fails every test. None if there is none, or it is too hard."""
        demands = (*((guard, True) for guard in stream.guards), *((test, False) for test in tests))
        key = stream.type, demands
        if key not in self._known:
            self._known[key] = None
            self._steps = granted = min(_STEPS, self._reserve + _ALLOWANCE)
            with suppress(_GaveUp):
                self._known[key] = next(map(Example, self._solutions(*key)), None)
            self._reserve += _ALLOWANCE - granted + max(self._steps, 0)
        return self._known[key]

    def _spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise _GaveUp

    def _solutions(self, type: Type, demands: Sequence[_Demand]) -> Iterator[Json]:
        probe = Probe()
        for test, _ in demands:
            probe.note(test.filter.expression)
        for option in options(type):
            if isinstance(record := unwrapped(option), Record):
                found = self._records(record, _with_conditions(probe, option), demands)
                yield from (v for v in found if record is option or accepts(option, v))
            if not isinstance(option, Record):
                yield from (v for v in self._samples(option, probe) if self._meets(v, demands))

    def _records(self, type: Record, probe: Probe, demands: Sequence[_Demand]) -> Iterator[Json]:
        """Choose field by field, and go back as soon as the fields so far decide a demand."""
        columns = self._columns(type, probe)
        names = [name for name, column in columns.items() if len(column) != 1]
        due: list[list[_Demand]] = [[] for _ in range(len(names) + 1)]
        for demand in demands:
            self._spend(len(names))
            own = Probe()
            reads_all = not own.note(demand[0].filter.expression) or own.whole
            read = (n for n, name in enumerate(names, 1) if reads_all or name in own.parts)
            due[max(read, default=0)].append(demand)
        if not all(columns.values()):
            return
        chosen = {name: column[0] for name, column in columns.items()}
        choices: list[Iterator[Json]] = [iter([None])]
        while choices:
            depth = len(choices) - 1
            for choice in choices[-1]:
                if depth:
                    chosen[names[depth - 1]] = choice
                if self._meets(value := self._record(type, chosen), due[depth]):
                    if depth < len(names):
                        choices.append(iter(columns[names[depth]]))
                        break
                    yield value
            else:
                choices.pop()

    def _meets(self, value: Json, demands: Sequence[_Demand]) -> bool:
        for test, wanted in demands:
            span = test.filter.expression.span
            self._spend(1 + (span.end - span.start) // 200)
            try:
                if test.passes(value) != wanted:
                    return False
            except Exception:
                # It fails the run, or it is of a type that an earlier filter holds back.
                return False
        return True

    def _columns(self, type: Record, probe: Probe) -> dict[str, list[Json]]:
        """The values to try in each field. Those that are read come first, to be shown first."""
        columns = {}
        for field in sorted(type.fields, key=lambda field: field.name not in probe.parts):
            part = _part(probe, field.name)
            if field.optional and part is _UNREAD:
                continue
            present = self._list(field.type, part)
            columns[field.name] = (
                [None, *(v for v in present if v is not None)] if field.optional else present
            )
        return columns

    def _record(self, type: Record, chosen: dict[str, Json]) -> Json:
        self._spend(1 + len(type.fields) // 16)
        optional = {field.name for field in type.fields if field.optional}
        return {n: value for n, value in chosen.items() if value is not None or n not in optional}

    def _list(self, type: Type, probe: Probe) -> list[Json]:
        found = []
        for value in chain.from_iterable(self._samples(one, probe) for one in options(type)):
            self._spend()
            found.append(value)
            if probe is _UNREAD:
                break
        return found

    def _samples(self, type: Type, probe: Probe) -> Iterator[Json]:
        match type:
            case Atom("unit"):
                yield None
            case Atom("bool"):
                yield from [False, True] if probe.constants else [False]
            case Atom("int" | "number" as name):
                numbers = _numbers(probe.constants)
                yield from (n for n in numbers if name == "number" or isinstance(n, int))
            case Atom("string"):
                yield from _strings(probe.constants)
                yield from ("x" * length for length in dict.fromkeys(probe.lengths))
            case Atom("json"):
                for option in UNIT, BOOL, NUMBER, STRING:
                    yield from self._samples(option, probe)
                fields = tuple(Field(n, JSON, True) for n in probe.parts if isinstance(n, str))
                yield from self._samples(Record(fields), probe)
                yield from self._samples(List(JSON if 0 in probe.parts else UNIT), probe)
            case Atom():
                yield from self._made_up(type, 1)
            case Where():
                if probe is not _UNREAD:
                    for value in self._samples(unwrapped(type), _with_conditions(probe, type)):
                        self._spend()
                        if accepts(type, value):
                            yield value
                yield from self._made_up(type, _MADE_UP)
            case Map(item):
                keys = [key for key in probe.parts if isinstance(key, str)] or ["key"]
                yield from self._samples(Record(tuple(Field(k, item, True) for k in keys)), probe)
            case Union() | Known() | Variable():
                pass  # sums are taken apart by the caller, and no graph has the others
            case Text(value):
                yield value
            case Tuple(items):
                places = [self._list(item, _part(probe, n)) for n, item in enumerate(items)]
                yield from map(list, product(*places))
            case List(item):
                yield []
                longest = max([2, *(n + 1 for n in probe.parts if isinstance(n, int))])
                for length in range(1, min(longest, _LONGEST_LIST) + 1):
                    yield from self._samples(Tuple((item,) * length), probe)
                for length in dict.fromkeys(probe.lengths):
                    self._spend(length)
                    yield from ([one] * length for one in self._list(item, _UNREAD))
            case Record():
                columns = self._columns(type, probe)
                for row in product(*columns.values()):
                    yield self._record(type, dict(zip(columns, row, strict=True)))
            case _:
                assert_never(type)

    def _made_up(self, type: Type, count: int) -> Iterator[Json]:
        with suppress(Misfit):
            for seed in range(count):
                self._spend(10)
                yield make_value(type, Random(seed))


def _with_conditions(probe: Probe, type: Type) -> Probe:
    """The constants of a type's conditions cut it into classes too."""
    for layer in layers(type):
        probe = probe.copy()
        if not probe.note(layer.condition.syntax):
            probe.whole = True
    return probe


def _part(probe: Probe, step: str | int) -> Probe:
    part = probe.parts.get(step, _INSIDE if probe.whole else _UNREAD)
    return attrs.evolve(part, whole=True) if probe.whole else part


def _numbers(constants: Sequence[Json]) -> list[float]:
    """Each constant, and a whole number and a fraction from each interval that has them."""
    cuts = sorted({c for c in constants if type(c) in (int, float)}) or [0]
    wholes = [n for cut in cuts for n in (math.ceil(cut) - 1, math.floor(cut) + 1)]
    found = dict.fromkeys([*cuts, *wholes])
    for low, high in pairwise(sorted(found)):
        with suppress(OverflowError):
            found[normal_number((low + min(high, low + 1)) / 2)] = None
    return [normal_number(n) if isinstance(n, float) else n for n in found]


def _strings(constants: Sequence[Json]) -> list[str]:
    """Each constant, and a string from each interval that has one: readable ones first."""
    cuts = [constant for constant in constants if isinstance(constant, str)]
    if not cuts:
        return ["text"]
    return list(dict.fromkeys([*cuts, "other", "", *(cut + end for end in "a\0" for cut in cuts)]))
