"""Guesses at the parts of a value that meets a condition. Whoever asks tests the result."""

from __future__ import annotations

from contextlib import suppress
from random import Random

import attrs

from kernel._types import LENGTH, Json, Misfit, Path, make_value, normal_number

from ..syntax import tree
from .constants import FAILURES, is_constant
from .emit import function_of
from .names import TypeTest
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
        return self._guess(self._typing.expression, True, rng)

    def _guess(self, expr: tree.Expr, truth: bool, rng: Random) -> _Pins:
        match expr:
            case tree.Unary(operator="not"):
                return self._guess(expr.operand, not truth, rng)
            case tree.Binary(operator="and" | "or"):
                first, second = rng.sample([expr.left, expr.right], 2)
                pins = self._guess(first, truth, rng)
                if truth == (expr.operator == "and"):
                    pins |= self._guess(second, truth, rng)
                return pins
            case tree.If():
                taken = rng.random() < 0.5
                branch = self._guess(expr.then if taken else expr.otherwise, truth, rng)
                return self._guess(expr.condition, taken, rng) | branch
            case tree.Binary(operator=symbol) if symbol in _NEGATED:
                symbol = symbol if truth else _NEGATED[symbol]
                if found := self._value(expr.right):
                    return _at(expr.left, _near(found[0], symbol, rng))
                if found := self._value(expr.left):
                    return _at(expr.right, _near(found[0], _MIRRORED[symbol], rng))
                if rng.random() < 0.5:
                    number = rng.randint(0, 3)
                    return _at(expr.left, _near(number, symbol, rng)) | _at(expr.right, number)
                return {}
            case tree.Call(function=name, arguments=(whole, part)) if truth:
                return self._call(name.text, whole, part, rng)
            case TypeTest() if truth:
                with suppress(Misfit):
                    return _at(expr.operand, make_value(expr.tested, rng))
        return _at(expr, truth)

    def _call(self, name: str, whole: tree.Expr, part: tree.Expr, rng: Random) -> _Pins:
        match name, self._value(whole), self._value(part):
            case "matches", [], [pattern]:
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
    with suppress(OverflowError):
        return normal_number(value + rng.choice(_STEPS) * (-1 if "<" in symbol else 1))
    return value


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
            case tree.Call(arguments=(expr,)) | tree.Binary(operator="??" | "%", left=expr):
                pass
            case _:
                return {}
