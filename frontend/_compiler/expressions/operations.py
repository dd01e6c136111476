"""What each operator and function takes, gives and does."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import msgspec

from kernel._types import (
    BOOL,
    INT,
    JSON,
    NUMBER,
    SHORT,
    STRING,
    Json,
    List,
    Map,
    Record,
    Text,
    Type,
    Variable,
    memoised,
    normal_number,
    options,
    parts,
    preview,
    rebuilt,
    require_size,
    shapes,
    size,
    union,
    values_of,
    widened,
)

from . import patterns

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


# These differ from Python's operations, or keep their results within the limit of size.


def to_json(value: Json) -> str:
    return _limited(msgspec.json.encode(value).decode())


def _lower(text: str) -> str:
    return _limited(text.lower())


def _upper(text: str) -> str:
    return _limited(text.upper())


def _limited(text: str) -> str:
    if len(text) > SHORT:
        require_size(size(text))
    return text


def _add_texts(a: str, b: str) -> str:
    if len(a) + len(b) > SHORT:
        require_size(size(a) + size(b) - len('""'))
    return a + b


def _add_lists(a: list[Json], b: list[Json]) -> list[Json]:
    if a and b:
        require_size(size(a) + size(b) + len(",") - len("[]"))
    return a + b


def equal(a: Json, b: Json) -> bool:
    """Python holds that `True == 1`, at any depth."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(equal, a, b))
    if type(a) is dict and type(b) is dict:  # not files
        return a.keys() == b.keys() and all(map(equal, a.values(), map(b.get, a)))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _has_item(items: list[Json], wanted: Json) -> bool:
    return any(equal(item, wanted) for item in items)


def item_at(items: list[Json], index: int) -> Json:
    if not 0 <= index < len(items):
        raise IndexError(f"index {preview(index)} is out of range for a list of {len(items)}")
    return items[index]


def _divide(a: float, b: float) -> float:
    if not b:
        raise ZeroDivisionError("division by zero")
    # A float would lose digits of a large, exact quotient.
    if isinstance(a, int) and isinstance(b, int) and not a % b:
        return a // b
    return normal_number(a / b)


def _remainder(a: float, b: float) -> float:
    if not b:
        raise ZeroDivisionError("division by zero")
    return normal_number(a % b)


def _total(numbers: list[float]) -> float:
    return normal_number(sum(numbers))


def _nearest(number: float) -> int:
    """Halves round away from zero, where Python's would round to even."""
    whole = math.trunc(number)
    return whole if whole == number else whole + math.trunc((number - whole) * 2)


def _split(text: str, separator: str) -> list[str]:
    if len(text) > SHORT // 2:
        cuts = text.count(separator) if separator else len(text) - 1
        require_size(size(text) + len("[]") + cuts * (len('","') - size(separator) + len('""')))
    return text.split(separator) if separator else list(text)


def _join(texts: list[str], separator: str) -> str:
    if sum(map(len, texts)) + len(texts) * len(separator) > SHORT:
        gaps = (len(texts) - 1) * (size(separator) - len('""') - len('","'))
        require_size(size(texts) - len("[]") + gaps)
    return separator.join(texts)


def interpolate(*pieces: Json) -> str:
    texts, length = [], 0
    for piece in pieces:
        texts.append(piece if isinstance(piece, str) else to_json(piece))
        length += len(texts[-1])
        require_size(length)  # as it goes: each hole may make a text as long as the limit
    return _limited("".join(texts))


def _values(whole: dict[str, Json]) -> list[Json]:
    return list(whole.values())


def _numeric(action: _Action, arity: int = 2) -> list[Overload]:
    return [Overload((type,) * arity, type, action) for type in (INT, NUMBER)]


def _ordering(action: ast.cmpop) -> list[Overload]:
    return [Overload((type, type), BOOL, action) for type in (NUMBER, STRING)]


NEGATION = _numeric(operator.neg, arity=1)

OPERATORS = {
    "+": [
        *_numeric(ast.Add()),
        Overload((STRING, STRING), STRING, _add_texts),
        Overload((ANY_LIST, ANY_LIST), lambda lists: List(item_type(*lists)), _add_lists),
    ],
    "-": _numeric(ast.Sub()),
    "*": _numeric(ast.Mult()),
    "/": [Overload((NUMBER, NUMBER), NUMBER, _divide)],
    "%": _numeric(_remainder),
    "<": _ordering(ast.Lt()),
    "<=": _ordering(ast.LtE()),
    ">": _ordering(ast.Gt()),
    ">=": _ordering(ast.GtE()),
}

FUNCTIONS = {
    "length": [Overload((union([STRING, ANY_LIST]),), INT, len)],
    "contains": [
        Overload((STRING, STRING), BOOL, operator.contains),
        Overload((ANY_LIST, JSON), BOOL, _has_item),
    ],
    "matches": [Overload((STRING, STRING), BOOL, patterns.matches)],
    "keys": [Overload((ANY_MAP,), List(STRING), list)],
    "values": [Overload((ANY_MAP,), _list_of_values, _values)],
    "lower": [Overload((STRING,), STRING, _lower)],
    "upper": [Overload((STRING,), STRING, _upper)],
    "trim": [Overload((STRING,), STRING, str.strip)],
    "split": [Overload((STRING, STRING), List(STRING), _split)],
    "join": [Overload((List(STRING), STRING), STRING, _join)],
    "sum": [Overload((List(type),), type, _total) for type in (INT, NUMBER)],
    "min": [*_numeric(min), Overload((STRING, STRING), union, min)],
    "max": [*_numeric(max), Overload((STRING, STRING), union, max)],
    "round": [Overload((NUMBER,), INT, _nearest)],
    "to_json": [Overload((JSON,), STRING, to_json)],
}
# A stored program may also call this one, whose name no source can spell.
ALL_FUNCTIONS = FUNCTIONS | {
    "matches (re)": [Overload((STRING, STRING), BOOL, lambda s, p: bool(re.fullmatch(p, s)))]
}
