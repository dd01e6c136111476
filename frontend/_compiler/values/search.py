"""Finds a value that passes some filters and fails others.

Constants cut a type into finitely many classes that no comparison can tell apart. One value of each
class is put to the filters' own functions, so whatever is found is a true example.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from itertools import chain, islice, pairwise, product
from random import Random
from typing import TypeAlias, assert_never

import attrs

from kernel import _types as types
from kernel._types import JSON, LENGTH, Atom, Field, Json, List, Record, Tuple, Type, options

from ..syntax import tree
from .terms import COMPARISONS, Constant, Operation, Origin, Reader, Slot, Term

_STEPS = 100_000  # for one search
_RESERVE = 500_000  # for a whole program, which also earns `_ALLOWANCE` with each search
_ALLOWANCE = 500
_LONGEST_LIST = 16
_MADE_UP = 8  # values of a type with a condition, besides those that its constants suggest
_LONGEST = 10_000  # of a string or list that is made up to have a length
_MOST_PARTS = 2_000  # of the type in an `is`, which may be exponentially large as a tree
_THIS = Slot(Origin("input", "", JSON))


@attrs.define(eq=False, repr=False)
class _Probe:
    """What tests ask about one place in a value."""

    constants: list[Json] = attrs.Factory(list)
    parts: dict[str | int | None, _Probe] = attrs.Factory(dict)  # by the steps of a `Path`
    whole: bool = False  # all that lies inside it matters too

    def at(self, step: str | int | None) -> _Probe:
        return self.parts.setdefault(step, _Probe())

    def note(self, term: Term) -> bool:
        """Take in a condition. False if it does more than compare places with constants."""
        match term:
            case Operation("not" | "and" | "or" | "if", operands):
                noted = [self.note(operand) for operand in operands]  # each, whatever the rest
                return all(noted)
            case Operation("is", (subject, Constant(type))) if place := self._place(subject):
                place.add_type(type)
            case Operation(name, (subject, Constant(value)) | (Constant(value), subject)) if (
                name in COMPARISONS and (place := self._place(subject))
            ):
                place.add_constant(value)
            case _ if place := self._place(term):
                place.add_constant(True)
            case _:
                return isinstance(term, Constant)
        return True

    def _place(self, term: Term) -> _Probe | None:
        match term:
            case Slot(_, path):
                return reduce(_Probe.at, path, self)
            case Operation("??", (given, Constant())):
                return self._place(given)
            case Operation("length", (measured,)) if owner := self._place(measured):
                return owner.at(LENGTH)
        return None

    def add_constant(self, value: Json) -> None:
        self.constants.append(value)
        if isinstance(value, dict | list):
            self.whole = True
            for step, part in value.items() if isinstance(value, dict) else enumerate(value):
                self.at(step).add_constant(part)

    def add_type(self, type: Type) -> None:
        pending = [(self, type)]
        for probe, type in islice(pending, _MOST_PARTS):
            probe.whole = True
            match type:
                case types.Text(value):
                    probe.add_constant(value)
                case types.Union():
                    pending += [(probe, option) for option in options(type)]
                case Record(fields):
                    pending += [(probe.at(field.name), field.type) for field in fields]
                case List() | Tuple():
                    pending += [(probe.at(n), item) for n, item in enumerate(types.parts(type))]
                case types.Where(base, condition):
                    probe.note(_read(condition.syntax)[0])
                    pending.append((probe, base))
                case Atom() | types.Map() | types.Known() | types.Variable():
                    pass
                case _:
                    assert_never(type)

    def copy(self) -> _Probe:
        parts = {step: part.copy() for step, part in self.parts.items()}
        return _Probe([*self.constants], parts, self.whole)

    def has_lengths(self) -> bool:
        return LENGTH in self.parts or any(part.has_lengths() for part in self.parts.values())

    def lengths(self) -> list[int]:
        """Those that are worth trying."""
        near = numbers_near([0, *self.parts[LENGTH].constants]) if LENGTH in self.parts else []
        return [n for n in near if isinstance(n, int) and 0 <= n <= _LONGEST]


_UNREAD = _Probe()
_INSIDE = _Probe(whole=True)


@attrs.frozen
class Test:
    """A condition, and the functions that lead from a value to its verdict."""

    expression: tree.Expr
    functions: tuple[Callable[[Json], Json], ...]

    def passes(self, value: Json) -> bool:
        for function in self.functions:
            value = function(value)
        return bool(value)

    @cached_property
    def reading(self) -> tuple[Term, bool]:
        return _read(self.expression)

    @cached_property
    def probe(self) -> _Probe | None:
        """None unless all that it does is to compare places, or their lengths, with constants."""
        probe, (term, is_faithful) = _Probe(), self.reading
        return probe if probe.note(term) and is_faithful else None

    @property
    def is_exact(self) -> bool:
        """Whether a search that ends and finds nothing proves that there is nothing."""
        return self.probe is not None and not self.probe.has_lengths()


_Demand: TypeAlias = tuple[Test, bool]


class _GaveUp(Exception):
    pass


@attrs.define(eq=False, repr=False)
class Search:
    _reserve: int = _RESERVE
    _steps: int = 0
    _known: dict[tuple[Type, tuple[_Demand, ...]], list[Json]] = attrs.Factory(dict)

    def find(self, type: Type, passing: Sequence[Test], failing: Sequence[Test]) -> list[Json]:
        """A value alone in a list. Nothing if there is none, or it is too hard to find."""
        key = type, (*((test, True) for test in passing), *((test, False) for test in failing))
        if key not in self._known:
            self._known[key] = []
            self._steps = granted = min(_STEPS, self._reserve + _ALLOWANCE)
            with suppress(_GaveUp):
                self._known[key] = [*islice(self._solutions(*key), 1)]
            self._reserve += _ALLOWANCE - granted + max(self._steps, 0)
        return self._known[key]

    def _spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise _GaveUp

    def _solutions(self, type: Type, demands: Sequence[_Demand]) -> Iterator[Json]:
        probe = _Probe()
        for test, _ in demands:
            probe.note(test.reading[0])
        for option in options(type):
            if isinstance(record := types.unwrapped(option), Record):
                found = self._records(record, _with_conditions(probe, option), demands)
                yield from (v for v in found if record is option or types.accepts(option, v))
            if not isinstance(option, Record):
                yield from (v for v in self._samples(option, probe) if self._meets(v, demands))

    def _records(self, type: Record, probe: _Probe, demands: Sequence[_Demand]) -> Iterator[Json]:
        """Choose field by field, and go back as soon as the fields so far decide a demand."""
        columns = self._columns(type, probe)
        names = [name for name, column in columns.items() if len(column) != 1]
        due: list[list[_Demand]] = [[] for _ in range(len(names) + 1)]
        for demand in demands:
            self._spend(len(names))
            own = demand[0].probe or _INSIDE
            read = (n for n, name in enumerate(names, 1) if own.whole or name in own.parts)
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
                if depth == len(names):
                    if self._meets(value := self._record(type, chosen), due[depth]):
                        yield value
                elif not due[depth] or self._meets(self._record(type, chosen), due[depth]):
                    choices.append(iter(columns[names[depth]]))
                    break
            else:
                choices.pop()

    def _meets(self, value: Json, demands: Sequence[_Demand]) -> bool:
        for test, wanted in demands:
            span = test.expression.span
            self._spend(1 + (span.end - span.start) // 200)
            try:
                if test.passes(value) != wanted:
                    return False
            except Exception:
                # It fails the run, or it is of a type that an earlier filter holds back.
                return False
        return True

    def _columns(self, type: Record, probe: _Probe) -> dict[str, list[Json]]:
        """The values to try in each field. Those that are read come first, to be shown first."""
        columns = {}
        for field in sorted(type.fields, key=lambda field: field.name not in probe.parts):
            part = _part(probe, field.name)
            if field.optional and part is _UNREAD:
                continue
            present = self._list(field.type, part)
            not_null = (value for value in present if value is not None)
            columns[field.name] = [None, *not_null] if field.optional else present
        return columns

    def _record(self, type: Record, chosen: dict[str, Json]) -> Json:
        self._spend(1 + len(type.fields) // 16)
        optional = {field.name for field in type.fields if field.optional}
        return {n: value for n, value in chosen.items() if value is not None or n not in optional}

    def _list(self, type: Type, probe: _Probe) -> list[Json]:
        found = []
        for value in chain.from_iterable(self._samples(one, probe) for one in options(type)):
            self._spend()
            found.append(value)
            if probe is _UNREAD:
                break
        return found

    def _samples(self, type: Type, probe: _Probe) -> Iterator[Json]:
        match type:
            case Atom("unit"):
                yield None
            case Atom("bool"):
                yield from [False, True] if probe.constants else [False]
            case Atom("int" | "number" as name):
                numbers = numbers_near(probe.constants) or numbers_near([0])
                yield from (n for n in numbers if name == "number" or isinstance(n, int))
            case Atom("string"):
                yield from _strings(probe.constants)
                yield from ("x" * length for length in probe.lengths())
                if any(isinstance(step, int) for step in probe.parts):
                    rows = self._samples(List(types.STRING), probe)
                    yield from ("".join(text[:1] or "\0" for text in row) for row in rows)
            case Atom("json"):
                for option in types.UNIT, types.BOOL, types.NUMBER, types.STRING:
                    yield from self._samples(option, probe)
                fields = tuple(Field(n, JSON, True) for n in probe.parts if isinstance(n, str))
                yield from self._samples(Record(fields), probe)
                yield from self._samples(List(JSON if 0 in probe.parts else types.UNIT), probe)
            case Atom():
                yield from self._made_up(type, 1)
            case types.Where():
                if probe is not _UNREAD:
                    probe = _with_conditions(probe, type)
                    for value in self._samples(types.unwrapped(type), probe):
                        self._spend()
                        if types.accepts(type, value):
                            yield value
                yield from self._made_up(type, _MADE_UP)
            case types.Map(item):
                keys = [key for key in probe.parts if isinstance(key, str)] or ["key"]
                yield from self._samples(Record(tuple(Field(k, item, True) for k in keys)), probe)
            case types.Union() | types.Known() | types.Variable():
                pass  # sums are taken apart by the caller, and no graph has the others
            case types.Text(value):
                yield value
            case Tuple(items):
                places = [self._list(item, _part(probe, n)) for n, item in enumerate(items)]
                yield from map(list, product(*places))
            case List(item):
                yield []
                longest = max([2, *(n + 1 for n in probe.parts if isinstance(n, int))])
                for length in range(1, min(longest, _LONGEST_LIST) + 1):
                    yield from self._samples(Tuple((item,) * length), probe)
                for length in probe.lengths():
                    self._spend(length)
                    yield from ([one] * length for one in self._list(item, _UNREAD))
            case Record():
                yield from self._records(type, probe, ())
            case _:
                assert_never(type)

    def _made_up(self, type: Type, count: int) -> Iterator[Json]:
        for seed in range(count):
            self._spend(10)
            if not (made := _made(type, seed)):
                return
            yield made[0]


@types.memoised
def _made(type: Type, seed: int) -> list[Json]:
    """A value alone in a list, or nothing."""
    try:
        return [types.make_value(type, Random(seed))]
    except types.Misfit:
        return []


def _read(condition: tree.Expr) -> tuple[Term, bool]:
    """Its term, and whether that means just the same."""
    reader = Reader()
    return reader.read(condition, {".": _THIS}), not reader.has_guessed


def _with_conditions(probe: _Probe, type: Type) -> _Probe:
    """The constants of a type's conditions cut it into classes too."""
    for layer in types.layers(type):
        probe = probe.copy()
        term, is_faithful = _read(layer.condition.syntax)
        if not (probe.note(term) and is_faithful):
            probe.whole = True
    return probe


def _part(probe: _Probe, step: str | int) -> _Probe:
    part = probe.parts.get(step, _INSIDE if probe.whole else _UNREAD)
    return attrs.evolve(part, whole=True) if probe.whole else part


def numbers_near(constants: Sequence[Json]) -> list[float]:
    """Each number, and a whole number and a fraction from each interval that has them."""
    cuts = sorted({c for c in constants if type(c) in (int, float)})
    wholes = [n for cut in cuts for n in (math.ceil(cut) - 1, math.floor(cut) + 1)]
    found = dict.fromkeys([*cuts, *wholes])
    for low, high in pairwise(sorted(found)):
        with suppress(OverflowError):
            found[types.normal_number((low + min(high, low + 1)) / 2)] = None
    return [types.normal_number(n) if isinstance(n, float) else n for n in found]


def _strings(constants: Sequence[Json]) -> list[str]:
    """Each constant, and a string from each interval that has one: readable ones first."""
    cuts = [constant for constant in constants if isinstance(constant, str)]
    if not cuts:
        return ["text"]
    return list(dict.fromkeys([*cuts, "other", "", *(cut + end for end in "a\0" for cut in cuts)]))
