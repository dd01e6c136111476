"""Guesses at the parts of a value that meets a condition. Whoever asks tests the result."""

from __future__ import annotations

from contextlib import suppress
from random import Random

import attrs

from kernel._types import LENGTH, UNIT, Json, Misfit, Path, Type, make_value, normal_number

from ..syntax import tree
from .constants import FAILURES, is_constant
from .emit import function_of
from .names import TypeTest
from .narrow import without
from .patterns import text_matching
from .typed_tree import Typing

_Pins = dict[Path, Json]

_NEGATED = {"=": "!=", "!=": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_STEPS = (0, 0, 1, 1, 1, 2, 3, 5, 10, 0.5, 0.001)


@attrs.frozen(eq=False, repr=False)
class Guesser:
    _typing: Typing
    _values: dict[tree.Expr, list[Json]] = attrs.Factory(dict)

    def __call__(self, rng: Random) -> _Pins:
        with suppress(OverflowError):  # near a huge constant
            return self._guess(self._typing.expression, True, rng, {})
        return {}

    def _guess(self, expr: tree.Expr, truth: bool, rng: Random, pins: _Pins) -> _Pins:
        """`pins`, with those that may give the test this outcome."""
        match expr:
            case tree.Unary(operator="not"):
                return self._guess(expr.operand, not truth, rng, pins)
            case tree.Binary(operator="and" | "or"):
                first, second = rng.sample([expr.left, expr.right], 2)
                pins = self._guess(first, truth, rng, pins)
                needs_both = truth == (expr.operator == "and")
                return self._guess(second, truth, rng, pins) if needs_both else pins
            case tree.If():
                taken = rng.random() < 0.5
                pins = self._guess(expr.condition, taken, rng, pins)
                return self._guess(expr.then if taken else expr.otherwise, truth, rng, pins)
            case tree.Binary(operator=symbol) if symbol in _NEGATED:
                return pins | self._compare(expr, symbol if truth else _NEGATED[symbol], rng, pins)
            case tree.Call(function=name, arguments=(whole, part)) if truth:
                return pins | self._call(name.text, whole, part, rng)
            case TypeTest() if truth:
                return pins | _any_at(expr.operand, expr.tested, rng)
        return pins | _at(expr, truth)

    def _compare(self, expr: tree.Binary, symbol: str, rng: Random, pins: _Pins) -> _Pins:
        """Pin one side near the other: a constant, or else a place that is pinned already."""
        sides = (expr.left, symbol, expr.right), (expr.right, _MIRRORED[symbol], expr.left)
        for side, relation, other in sides:
            match self._value(other), side:
                case [None], _ if relation == "!=":
                    return _any_at(side, without(self._typing.types[side], UNIT), rng)
                case [int(rest)], tree.Binary(_, "%", dividend, tree.Literal(value=int(divisor))):
                    return _at(
                        dividend, divisor * rng.randint(-20, 20) + _near(rest, relation, rng)
                    )
                case [value], _:
                    return _at(side, _near(value, relation, rng))
        for side, relation, other in sides:
            for path in _at(other, None).keys() & pins.keys():
                return _at(side, _near(pins[path], relation, rng))
        number = rng.randint(0, 3)
        return _at(expr.left, _near(number, symbol, rng)) | _at(expr.right, number)

    def _call(self, name: str, whole: tree.Expr, part: tree.Expr, rng: Random) -> _Pins:
        match name, self._value(whole), self._value(part):
            case "matches" | "matches (re)", [], [pattern]:
                return _at(whole, text_matching(pattern, rng))
            case "contains", [], [piece]:
                return _at(whole, rng.choice([piece, [piece]]))
            case "contains", [members], [] if members:
                return _at(part, rng.choice(members))
        return {}

    def _value(self, expr: tree.Expr) -> list[Json]:
        """The value of a constant, alone in a list. Else nothing."""
        if expr not in self._values:
            self._values[expr] = []
            if is_constant(expr):
                with suppress(*FAILURES):
                    self._values[expr] = [function_of(expr, self._typing)(None)]
        return self._values[expr]


def _near(value: Json, symbol: str, rng: Random) -> Json:
    """A value that probably stands in this relation to `value`."""
    if symbol == "=":
        return value
    if isinstance(value, str):
        return rng.choice([value, value[:-1], value + "a"])
    if isinstance(value, bool) or not isinstance(value, int | float):
        return not value
    return normal_number(value + rng.choice(_STEPS) * (-1 if "<" in symbol else 1))


def _any_at(expr: tree.Expr, type: Type, rng: Random) -> _Pins:
    try:
        return _at(expr, make_value(type, rng))
    except Misfit:
        return {}


def _at(expr: tree.Expr, value: Json) -> _Pins:
    """Pin the place that `expr` reads, if it does little else."""
    steps: list[str | int | None] = []
    while True:
        match expr:
            case tree.This():
                return {tuple(steps): value}
            case tree.Variable(name=name):
                return {(name, *steps): value}
            case tree.Access(target=expr, field=field):
                steps.insert(0, field.text)
            case tree.Index(target=expr, index=tree.Literal(value=int() | str() as step)):
                steps.insert(0, step)
            case tree.Call(function=tree.Name(text="length"), arguments=(expr,)):
                steps.insert(0, LENGTH)
            case tree.Call(function=tree.Name(text="sum"), arguments=(expr,)):
                return _at(expr, [value])
            case tree.Call(arguments=(expr,)) | tree.Binary(operator="??", left=expr):
                pass
            case _:
                return {}
