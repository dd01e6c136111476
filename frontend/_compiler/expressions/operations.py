"""What each operator and function takes, gives and does."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from kernel._types import (
    BOOL,
    INT,
    JSON,
    NUMBER,
    STRING,
    Json,
    List,
    Map,
    Record,
    Text,
    Type,
    Variable,
    memoised,
    options,
    parts,
    rebuilt,
    shapes,
    union,
    values_of,
    widened,
)

from . import patterns, runtime

ANY_LIST = List(JSON)
ANY_MAP = Map(JSON)

_Action: TypeAlias = Callable[..., Json] | ast.operator | ast.cmpop


@attrs.frozen(eq=False, repr=False)
class Overload:
    """One meaning of an operation. The first whose parameters take the arguments applies."""

    parameters: tuple[Type, ...]
    result: Type | Callable[[Sequence[Type]], Type]
    action: _Action

    def type(self, arguments: Sequence[Type]) -> Type:
        return self.result(arguments) if callable(self.result) else self.result


def item_type(*lists: Type) -> Type:
    return union(part for type in lists for option in options(type) for part in parts(option))


@memoised
def any_strings(type: Type) -> Type:
    """`type`, with `string` for each single string in it."""
    return STRING if isinstance(type, Text) else rebuilt(widened(type), any_strings)


def confusable(a: Type, b: Type) -> bool:
    """Whether Python's `==` might meet a bool on one side and a number on the other."""
    return (_holds(a, BOOL) and _holds(b, NUMBER)) or (_holds(a, NUMBER) and _holds(b, BOOL))


@memoised
def _holds(type: Type, atom: Type) -> bool:
    for option in shapes(type):
        if (NUMBER if option is INT else option) in (atom, JSON) or isinstance(option, Variable):
            return True
        if isinstance(option, Record) and option.open:
            return True
        for part in parts(option):
            if _holds(part, atom):
                return True
    return False


def _list_of_values(maps: Sequence[Type]) -> Type:
    return List(union(map(values_of, shapes(maps[0]))))


def _numeric(action: _Action, arity: int = 2) -> list[Overload]:
    return [Overload((type,) * arity, type, action) for type in (INT, NUMBER)]


def _ordering(action: ast.cmpop) -> list[Overload]:
    return [Overload((type, type), BOOL, action) for type in (NUMBER, STRING)]


NEGATION = _numeric(operator.neg, arity=1)

OPERATORS = {
    "+": [
        *_numeric(ast.Add()),
        Overload((STRING, STRING), STRING, runtime.add_texts),
        Overload((ANY_LIST, ANY_LIST), lambda lists: List(item_type(*lists)), runtime.add_lists),
    ],
    "-": _numeric(ast.Sub()),
    "*": _numeric(ast.Mult()),
    "/": [Overload((NUMBER, NUMBER), NUMBER, runtime.divide)],
    "%": _numeric(runtime.remainder),
    "<": _ordering(ast.Lt()),
    "<=": _ordering(ast.LtE()),
    ">": _ordering(ast.Gt()),
    ">=": _ordering(ast.GtE()),
}

FUNCTIONS = {
    "length": [Overload((union([STRING, ANY_LIST]),), INT, len)],
    "contains": [
        Overload((STRING, STRING), BOOL, operator.contains),
        Overload((ANY_LIST, JSON), BOOL, runtime.has_item),
    ],
    "matches": [Overload((STRING, STRING), BOOL, patterns.matches)],
    "keys": [Overload((ANY_MAP,), List(STRING), list)],
    "values": [Overload((ANY_MAP,), _list_of_values, runtime.values)],
    "lower": [Overload((STRING,), STRING, runtime.lower)],
    "upper": [Overload((STRING,), STRING, runtime.upper)],
    "trim": [Overload((STRING,), STRING, str.strip)],
    "split": [Overload((STRING, STRING), List(STRING), runtime.split)],
    "join": [Overload((List(STRING), STRING), STRING, runtime.join)],
    "sum": [Overload((List(type),), type, runtime.total) for type in (INT, NUMBER)],
    "min": [*_numeric(min), Overload((STRING, STRING), union, min)],
    "max": [*_numeric(max), Overload((STRING, STRING), union, max)],
    "round": [Overload((NUMBER,), INT, runtime.nearest)],
    "to_json": [Overload((JSON,), STRING, runtime.to_json)],
}
# A stored program may also call this one, whose name no source can spell.
ALL_FUNCTIONS = FUNCTIONS | {
    "matches (re)": [Overload((STRING, STRING), BOOL, lambda s, p: bool(re.fullmatch(p, s)))]
}
