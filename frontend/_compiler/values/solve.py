"""Guesses at what to make up, so that a term gets a given value. Whoever asks tests the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice, product
from random import Random
from typing import TypeAlias

import attrs

from kernel import _types as types
from kernel._types import LENGTH, Json, Misfit, Pins, Type, make_value, normal_number, options

from ..expressions.narrow import part_of
from ..expressions.patterns import text_matching
from . import terms
from .search import numbers_near
from .terms import COMPARISONS, Constant, Operation, Origin, Reader, Shape, Slot, Term, part

Aim: TypeAlias = dict[Slot, Json]

MOST_PARTS = 10_000  # of a type whose values are made up
_MOST_AIMS = 1000  # for one term
_FULL_PRODUCT = 36
_STEPS = (1, 2, 3, 5, 10, 0.001)  # from a constant to a random neighbour


def pins_of(aim: Aim, origin: Origin) -> Pins:
    return {slot.path: value for slot, value in aim.items() if slot.origin == origin}


def distinct(aims: Iterable[Aim]) -> list[Aim]:
    keyed = {frozenset((slot, repr(value)) for slot, value in aim.items()): aim for aim in aims}
    return list(keyed.values())


def both(these: list[Aim], those: list[Aim]) -> list[Aim]:
    """Combine an aim from each list. If there are many, pair each only with the other's first."""
    pairs: Iterable[tuple[Aim, Aim]] = product(these, those)
    if len(these) * len(those) > _FULL_PRODUCT:
        pairs = [*product(these[:1], those), *product(these, those[:1])]
    return distinct(islice((aim for pair in pairs for aim in _joined(*pair)), _MOST_AIMS))


def _joined(this: Aim, that: Aim) -> Iterator[Aim]:
    """Merge two aims. Where they differ, try each value, and for strings their concatenation."""
    yield this | that
    if clashes := [slot for slot in this if slot in that and this[slot] != that[slot]]:
        yield that | this
        texts = [s for s in clashes if isinstance(this[s], str) and isinstance(that[s], str)]
        if longer := {s: this[s] + that[s] for s in texts if len(this[s] + that[s]) < 200}:
            yield this | that | longer


def neighbours(value: Json) -> list[Json]:
    """The value, and some on each side of it."""
    match value:
        case bool():
            return [value, not value]
        case float() if value != int(value):
            return [*numbers_near([value]), round(value - 0.001, 12), round(value + 0.001, 12)]
        case int() | float():
            return numbers_near([value])
        case str():
            return list(dict.fromkeys([value, value + "a", ""]))
    return [value]


@attrs.define(eq=False, repr=False)
class Solver:
    """Gives an aim for each way that it sees; or with `rng`, for one way that it picks."""

    _rng: Random | None = None
    _picked: Aim = attrs.Factory(dict)  # so far, for tests that relate two unknowns
    _decided: dict[tuple[Operation, bool], list[Aim]] = attrs.Factory(dict)

    def solve(self, term: Term, value: Json) -> list[Aim]:
        """Aims that may give the term this value. `[{}]` leaves it to chance; `[]` cannot be."""
        match term:
            case Constant():
                return [{}] if term.value == value else []
            case Slot() | Shape() if isinstance(value, dict) and value:
                return reduce(both, (self.solve(part(term, k), v) for k, v in value.items()))
            case Shape() if isinstance(value, list):
                items = (self.solve(part(term, n), item) for n, item in enumerate(value))
                return reduce(both, items, [{}])
            case Slot() if self._rng:  # for a condition: to make the whole would ask for it again
                fits = value is None or types.accepts(types.unconditioned(_type_of(term)), value)
                return [{term: value}] if fits else []
            case Slot(origin, path):
                with suppress(Misfit):
                    make_value(origin.type, Random(0), {path: value})
                    return [{term: value}]
                return []
            case Operation():
                with suppress(ArithmeticError, TypeError, ValueError):
                    is_test = isinstance(value, bool)
                    return self._outcome(term, value) if is_test else self._undo(term, value)
        return [{}]

    def guess(self, condition: Term, origin: Origin) -> Pins:
        """Parts of the origin that may make the condition true."""
        return pins_of((self.solve(condition, True) or [{}])[0], origin)

    def _outcome(self, term: Operation, truth: bool) -> list[Aim]:
        if (term, truth) not in self._decided:  # `and` and `or` ask for both outcomes of each side
            aims = self._decide(term, truth)
            if self._rng and aims:
                aims = [self._rng.choice(aims)]
                self._picked |= aims[0]
            self._decided[term, truth] = aims
        return self._decided[term, truth]

    def _any(self, term: Term, values: Iterable[Json]) -> list[Aim]:
        return [aim for value in islice(values, _MOST_AIMS) for aim in self.solve(term, value)]

    def _decide(self, term: Operation, truth: bool) -> list[Aim]:
        solve, rng = self.solve, self._rng
        match term:
            case Operation("not", (operand,)):
                return solve(operand, not truth)
            case Operation("and" | "or" as name, sides):
                left, right = rng.sample(sides, 2) if rng else sides
                neutral = name == "and"
                if truth == neutral:
                    return both(solve(left, truth), solve(right, truth))
                if rng:
                    return solve(left, truth) or solve(right, truth)
                # One side decides at a time, and the other is kept from deciding where it can be.
                return distinct(
                    (solve(other, neutral) or [{}])[0] | decisive
                    for one, other in [(left, right), (right, left)]
                    for decisive in solve(one, truth)
                )
            case Operation("=" | "!=" as name, (slot, Constant(None)) | (Constant(None), slot)):
                if truth == (name == "="):
                    return solve(slot, None)
                values = self._samples(_type_of(slot)) if isinstance(slot, Slot) else ()
                return self._any(slot, (value for value in values if value is not None)) or [{}]
            case Operation(name, (left, right)) if name in COMPARISONS:
                return self._compare(COMPARISONS[name], left, right, truth) or [{}]
            case Operation("is", (operand, Constant(type))):
                others = [v for v in (None, 0, "") if not types.accepts(type, v)]
                aims = self._any(operand, self._samples(type) if truth else others[:1])
                for layer in (layer for one in options(type) for layer in types.layers(one)):
                    aims += solve(Reader().read(layer.condition.syntax, {".": operand}), truth)
                return aims or [{}]
            case Operation("matches" | "matches (re)", (text, Constant(pattern))):
                texts = [text_matching(pattern, rng or Random(0))] if truth else ["", "?"]
                return self._any(text, texts) or [{}]
            case Operation("contains", (whole, piece)) | Operation("in", (piece, whole)):
                return self._contain(whole, piece, truth) or [{}]
        return self._undo(term, truth)

    def _samples(self, type: Type) -> Iterator[Json]:
        """A value of each alternative that is small enough to make."""
        for option in options(type):
            with suppress(Misfit):
                if terms.parts_in(option) <= MOST_PARTS:
                    yield make_value(option, self._rng or Random(0))

    def _near(self, value: Json) -> list[Json]:
        if not self._rng or type(value) not in (int, float):
            return neighbours(value)
        step = self._rng.choice(_STEPS)
        return [*neighbours(value), normal_number(value - step), normal_number(value + step)]

    def _value(self, term: Term) -> list[Json]:
        """The value that the term has so far, alone in a list. Else nothing."""
        match term:
            case Constant(value):
                return [value]
            case Operation("length", (Slot(origin, path),)):
                term = Slot(origin, (*path, LENGTH))
        return [self._picked[term]] if isinstance(term, Slot) and term in self._picked else []

    def _compare(
        self, test: Callable[[Json, Json], bool], left: Term, right: Term, truth: bool
    ) -> list[Aim]:
        lefts, rights = self._value(left), self._value(right)
        if isinstance(left, Constant) or (lefts and not rights):
            pairs = [(lefts[0], near) for near in self._near(lefts[0])]
        elif rights:
            pairs = [(near, rights[0]) for near in self._near(rights[0])]
        else:
            anchors = self._rng.randint(0, 3) if self._rng else 1, "a"
            pairs = [(near, value) for value in anchors for near in neighbours(value)[:3]]
        aims: list[Aim] = []
        for a, b in self._rng.sample(pairs, len(pairs)) if self._rng else pairs:
            if aims and self._rng:
                break
            with suppress(TypeError):
                if test(a, b) == truth:
                    aims += both(self.solve(left, a), self.solve(right, b))
        return distinct(aims)

    def _contain(self, whole: Term, piece: Term, truth: bool) -> list[Aim]:
        if isinstance(whole, Constant):
            members = whole.value if isinstance(whole.value, list) else [whole.value]
            others = [n for member in members[:1] for n in self._near(member) if n not in members]
            return self._any(piece, members if truth else others)
        if not truth:
            return [] if self._rng else self._lengthen(whole, 0)  # chance seldom puts it in
        aims = []
        for value in self._value(piece) or ["a", 1]:
            holders = self.solve(part(whole, 0), value)
            if isinstance(value, str):
                holders = self.solve(whole, value) + holders
            aims += both([aim for aim in holders if aim], self.solve(piece, value))
        return aims

    def _undo(self, term: Operation, value: Json) -> list[Aim]:
        solve = self.solve
        match term:
            case Operation("if", (condition, then, otherwise)):
                return [
                    *both(solve(condition, True), solve(then, value)),
                    *both(solve(condition, False), solve(otherwise, value)),
                ][:_MOST_AIMS]
            case Operation("??", (given, default)):
                return solve(given, value) + both(solve(given, None), solve(default, value))
            case Operation("-", (operand,)):
                return solve(operand, -value)
            case Operation("min" | "max", (left, right)):
                return both(solve(left, value) or [{}], solve(right, value) or [{}])
            case Operation("sum" | "join", (items, *_)):
                return both(self._lengthen(items, 1), solve(part(items, 0), value))
            case Operation("length", (operand,)):
                return self._lengthen(operand, value)
            case Operation("+", (left, right)) if isinstance(value, str):
                if isinstance(left, Constant):
                    return solve(right, value.removeprefix(left.value))
                suffix = right.value if isinstance(right, Constant) else ""
                return both(solve(left, value.removesuffix(suffix)), solve(right, suffix))
            case Operation("%", (left, Constant(divisor))) if self._rng:
                rounds = (self._value(left) or [self._rng.randint(-20, 20) * divisor])[0] // divisor
                return solve(left, (rounds + self._rng.randint(-1, 1)) * divisor + value)
            case Operation("+" | "-" | "*" | "/" | "%" as name, (left, right)):
                return self._undo_arithmetic(name, left, right, value)
            case Operation(_, (operand,)):  # most, such as `lower`, leave some values as they are
                return solve(operand, value) or [{}]
        return [{}]

    def _undo_arithmetic(self, name: str, left: Term, right: Term, value: Json) -> list[Aim]:
        if isinstance(left, Constant):
            a, unknown, fixed = left.value, right, [Aim()]
            undo = {"+": lambda: value - a, "-": lambda: a - value, "*": lambda: value / a}
            exact = undo.get(name, lambda: a / value)()
        else:
            (b,) = self._value(right) or [int(name in "*/")]
            unknown, fixed = left, self.solve(right, b) or [{}]
            undo = {"+": lambda: value - b, "-": lambda: value + b, "*": lambda: value / b}
            exact = value if name == "%" else undo.get(name, lambda: value * b)()
        aims = self.solve(unknown, normal_number(exact))
        if not aims and name in "*/":
            aims = self._any(unknown, [math.floor(exact), math.ceil(exact)])
        return both(aims, fixed)

    def _lengthen(self, term: Term, length: Json) -> list[Aim]:
        if not isinstance(length, int) or length < 0:
            return []
        solve, lengthen = self.solve, self._lengthen
        match term:
            case Slot(origin, path):
                return solve(Slot(origin, (*path, LENGTH)), length)
            case Operation("for", (_, source, kept)):
                if not length:
                    return lengthen(source, 0) + both(lengthen(source, 1), solve(kept, False))
                return both(lengthen(source, length), solve(kept, True))
            case Operation("split", (text, Constant(separator))) if length < _MOST_AIMS:
                return solve(text, separator.join("a" * length))
            case Operation(_, (operand,)) | Operation("??", (operand, _)):
                return lengthen(operand, length) or [{}]
        return [{}]


@types.memoised
def _type_of(slot: Slot) -> Type:
    steps = [step for step in slot.path if step is not LENGTH]
    return types.INT if LENGTH in slot.path else reduce(part_of, steps, slot.origin.type)
