"""Guesses at what to make up, so that a term gets a given value.

A wrong guess only wastes a run: every finding comes from running the program.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import islice, product
from random import Random
from typing import TypeAlias

from kernel._types import LENGTH, Json, Misfit, Pins, make_value, normal_number

from ..._compiler import text_matching
from .terms import Constant, Operation, Origin, Shape, Slot, Term, operation, part

Aim: TypeAlias = dict[Slot, Json]

_MOST_AIMS = 1000  # for one term
_FULL_PRODUCT = 36
_COMPARISONS: dict[str, Callable[[Json, Json], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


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
    if isinstance(value, bool):
        return [value, not value]
    if isinstance(value, int | float):
        near = [value, value - 1, value + 1]
        if abs(value) < 2**52:
            step = 0.5 if value == int(value) else 0.001
            near += [round(value - step, 12), round(value + step, 12)]
        return list(dict.fromkeys([*near, math.floor(value), math.ceil(value)]))
    if isinstance(value, str):
        return list(dict.fromkeys([value, value + "a", ""]))
    return [value]


def solve(term: Term, value: Json) -> list[Aim]:
    """Aims that may give the term this value. `[{}]` leaves it to chance; `[]` is impossible."""
    match term:
        case Constant():
            return [{}] if term.value == value else []
        case Slot() | Shape() if isinstance(value, dict) and value:
            return reduce(both, (solve(part(term, key), item) for key, item in value.items()))
        case Shape() if isinstance(value, list):
            return reduce(both, (solve(part(term, n), v) for n, v in enumerate(value)), [{}])
        case Slot(origin, path):
            with suppress(Misfit):
                make_value(origin.type, Random(0), {path: value})
                return [{term: value}]
            return []
        case Operation() if isinstance(value, bool):
            return _decide(term, value)
        case Operation():
            with suppress(ArithmeticError, TypeError, ValueError):
                return _undo(term, value)
    return [{}]


@lru_cache(maxsize=4096)  # `and` and `or` ask for both outcomes of each side
def _decide(term: Operation, truth: bool) -> list[Aim]:
    match term:
        case Operation("not", (operand,)):
            return solve(operand, not truth)
        case Operation("and" | "or" as name, (left, right)):
            neutral = name == "and"
            if truth == neutral:
                return both(solve(left, truth), solve(right, truth))
            # One side decides at a time, and the other is kept from deciding where it can be.
            return distinct(
                aim
                for one, other in [(left, right), (right, left)]
                for spare in [(solve(other, neutral) or [{}])[0]]
                for decisive in solve(one, truth)
                for aim in [spare | decisive]
            )
        case Operation(name, (left, right)) if name in _COMPARISONS:
            aims = _compare(_COMPARISONS[name], left, right, truth)
            return aims or [{}]
        case Operation("is", (operand, Constant(samples))):
            values = samples if truth else [v for v in (None, 0, "") if v not in samples][:1]
            return [aim for value in values for aim in solve(operand, value)] or [{}]
        case Operation("matches", (text, Constant(pattern))):
            texts = [text_matching(pattern, Random(0))] if truth else ["", "?"]
            return [aim for value in texts for aim in solve(text, value)] or [{}]
        case Operation("contains", (whole, piece)):
            return _contain(whole, piece, truth) or [{}]
    return _undo(term, truth)


def _compare(test: Callable[[Json, Json], bool], left: Term, right: Term, truth: bool) -> list[Aim]:
    pairs: list[tuple[Json, Json]]
    if isinstance(right, Constant):
        pairs = [(near, right.value) for near in neighbours(right.value)]
    elif isinstance(left, Constant):
        pairs = [(left.value, near) for near in neighbours(left.value)]
    else:
        pairs = [(near, value) for value in (1, "a") for near in neighbours(value)[:3]]
    aims = []
    for a, b in pairs:
        with suppress(TypeError):
            if test(a, b) == truth:
                aims += both(solve(left, a), solve(right, b))
    return distinct(aims)


def _contain(whole: Term, piece: Term, truth: bool) -> list[Aim]:
    if isinstance(whole, Constant):
        members = whole.value if isinstance(whole.value, list) else [whole.value]
        others = [n for member in members[:1] for n in neighbours(member) if n not in members]
        return [aim for value in (members if truth else others) for aim in solve(piece, value)]
    if not truth:
        return solve(operation("length", whole), 0)
    aims = []
    for value in [piece.value] if isinstance(piece, Constant) else ["a", 1]:
        holders = solve(part(whole, 0), value)
        if isinstance(value, str):
            holders = solve(whole, value) + holders
        aims += both([aim for aim in holders if aim], solve(piece, value))
    return aims


def _undo(term: Operation, value: Json) -> list[Aim]:
    match term:
        case Operation("if", (condition, then, otherwise)):
            return [
                *both(solve(condition, True), solve(then, value)),
                *both(solve(condition, False), solve(otherwise, value)),
            ][:_MOST_AIMS]
        case Operation("??", (given, default)):
            return solve(given, value) + both(solve(given, None), solve(default, value))
        case Operation("lower" | "upper" | "trim" | "round", (operand,)):
            return solve(operand, value)
        case Operation("-", (operand,)):
            return solve(operand, -value)
        case Operation("min" | "max", (left, right)):
            return both(solve(left, value) or [{}], solve(right, value) or [{}])
        case Operation("sum" | "join", (items, *_)):
            return both(_lengthen(items, 1), solve(part(items, 0), value))
        case Operation("length", (operand,)):
            return _lengthen(operand, value)
        case Operation("+", (left, right)) if isinstance(value, str):
            if isinstance(left, Constant):
                return solve(right, value.removeprefix(left.value))
            suffix = right.value if isinstance(right, Constant) else ""
            return both(solve(left, value.removesuffix(suffix)), solve(right, suffix))
        case Operation("+" | "-" | "*" | "/" | "%" as name, (left, right)):
            return _undo_arithmetic(name, left, right, value)
    return [{}]


def _undo_arithmetic(name: str, left: Term, right: Term, value: Json) -> list[Aim]:
    if isinstance(left, Constant):
        a, unknown, fixed = left.value, right, [Aim()]
        undo = {"+": lambda: value - a, "-": lambda: a - value, "*": lambda: value / a}
        exact = undo.get(name, lambda: a / value)()
    else:
        b = right.value if isinstance(right, Constant) else int(name in "*/")
        unknown, fixed = left, solve(right, b) or [{}]
        undo = {"+": lambda: value - b, "-": lambda: value + b, "*": lambda: value / b}
        exact = value if name == "%" else undo.get(name, lambda: value * b)()
    aims = solve(unknown, normal_number(exact))
    if not aims and name in "*/":
        aims = solve(unknown, math.floor(exact)) + solve(unknown, math.ceil(exact))
    return both(aims, fixed)


def _lengthen(term: Term, length: Json) -> list[Aim]:
    if not isinstance(length, int) or length < 0:
        return []
    match term:
        case Slot(origin, path):
            return solve(Slot(origin, (*path, LENGTH)), length)
        case Operation("for", (_, source, kept)):
            if not length:
                return _lengthen(source, 0) + both(_lengthen(source, 1), solve(kept, False))
            return both(_lengthen(source, length), solve(kept, True))
        case Operation("split", (text, Constant(separator))) if length < _MOST_AIMS:
            return solve(text, separator.join("a" * length))
        case Operation("lower" | "upper" | "trim" | "keys" | "values", (text,)):
            return _lengthen(text, length)
    return [{}]
