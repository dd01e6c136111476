"""What each operator and function takes, gives and does."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain, count
from typing import TypeAlias

import attrs
import msgspec

from kernel import _types as types
from kernel._types import BOOL, INT, JSON, NUMBER, STRING, Json, List, Type, require_size, size
from kernel.errors import Failed

from ..syntax import tree
from . import patterns

ANY_LIST = List(JSON)
ANY_MAP = types.Map(JSON)

_BOUND = types.union([INT, types.UNIT])
_CHUNK = 1024
_MOST_DIGITS = 5000  # more than any number has

_Action: TypeAlias = Callable[..., Json] | ast.operator | ast.cmpop


@attrs.frozen(eq=False, repr=False)
class Overload:
    """One meaning of an operation. The first whose parameters take the arguments applies."""

    parameters: tuple[Type, ...]
    result: Type | Callable[[Sequence[Type]], Type]
    action: _Action

    def takes(self, *given: Type) -> bool:
        return len(given) == len(self.parameters) and all(map(types.fits, given, self.parameters))

    def type(self, arguments: Sequence[Type]) -> Type:
        return self.result(arguments) if callable(self.result) else self.result


def item_type(*lists: Type) -> Type:
    shapes = (shape for type in lists for shape in types.options(type))
    return types.union(part for shape in shapes for part in types.parts(shape))


@types.memoised
def any_strings(type: Type) -> Type:
    """`type`, with `string` for each single string in it."""
    if isinstance(type, types.Text):
        return STRING
    return types.rebuilt(types.widened(type), any_strings)


def confusable(a: Type, b: Type) -> bool:
    """Whether Python's `==` might meet a bool on one side and a number on the other."""

    def holds(type: Type, *atoms: Type) -> bool:
        return types.any_depth(type) or not types.leaves(type).isdisjoint(atoms)

    return any(holds(x, BOOL) and holds(y, INT, NUMBER) for x, y in [(a, b), (b, a)])


def record_of(entries: Sequence[tree.Entry | tree.Spread], given: Sequence[Type]) -> Type:
    return types.joined(
        types.Field(entry.name.text, type) if isinstance(entry, tree.Entry) else types.widened(type)
        for entry, type in zip(entries, given, strict=True)
    )


def _list_of_values(maps: Sequence[Type]) -> Type:
    return List(types.union(map(types.values_of, types.shapes(maps[0]))))


def _same_items(given: Sequence[Type]) -> Type:
    return List(item_type(given[0]))


def _zipped(lists: Sequence[Type]) -> Type:
    items = tuple(map(item_type, lists))
    return List(types.NEVER if types.NEVER in items else types.Tuple(items))


def _numbered(given: Sequence[Type]) -> Type:
    return _zipped([List(INT), given[0]])


# These differ from Python's operations, or keep their results within the limit of size.


def to_json(value: Json) -> str:
    return _limited(msgspec.json.encode(value).decode())


def _recased(change: Callable[[str], str], text: str) -> str:
    return _limited(change(text))


def _limited(text: str) -> str:
    if len(text) > types.SHORT:
        require_size(size(text))
    return text


def _add_texts(a: str, b: str) -> str:
    if len(a) + len(b) > types.SHORT:
        require_size(size(a) + size(b) - len('""'))
    return a + b


def _add_lists(a: list[Json], b: list[Json]) -> list[Json]:
    if a and b:
        require_size(size(a) + size(b) + len(",") - len("[]"))
    return a + b


def equal(a: Json, b: Json) -> bool:
    """Python holds that `True == 1`, at any depth."""
    return bool(a == b) and _frozen(a) == _frozen(b)


def _has_item(items: list[Json], wanted: Json) -> bool:
    return any(equal(item, wanted) for item in items)


def item_at(items: list[Json] | str, index: int, from_end: bool) -> Json:
    if not -len(items) * from_end <= index < len(items):
        kind = "string" if isinstance(items, str) else "list"
        message = f"index {types.preview(index)} is out of range for a {kind} of {len(items)}"
        raise Failed(message, f"an index is out of range for a {kind}")
    return items[index]


def field_or_null(value: Json, name: str) -> Json:
    return value.get(name) if isinstance(value, dict) else None


def rows_of(rows: list[list[Json]], width: int) -> list[list[Json]]:
    for row in rows:
        if len(row) != width:
            raise Failed(f"expected {width} parts, found {len(row)}", f"expected {width} parts")
    return rows


def _fail(message: str) -> Json:
    raise Failed(message)


def _slice(whole: list[Json] | str, start: int | None, stop: int | None, step: int | None) -> Json:
    return whole[start:stop:step] if step != 0 else _fail("a step cannot be 0")


def _range(*bounds: int) -> list[int]:
    numbers = range(*bounds) if bounds[2:] != (0,) else _fail("a step cannot be 0")
    require_size(2 * ((numbers.stop - numbers.start) // numbers.step))
    total = 1
    for start in range(0, len(numbers), _CHUNK):  # measured before it is made
        total += size(list(numbers[start : start + _CHUNK])) - 1
        require_size(total)
    return list(numbers)


def _zip(*lists: Iterable[Json]) -> list[Json]:
    return list(map(types.tally(may_nest=True), map(list, zip(*lists, strict=False))))


def _enumerate(items: list[Json], start: int = 0) -> list[Json]:
    return _zip(map(types.normal_number, count(start)), items)


def _flatten(lists: list[list[Json]]) -> list[Json]:
    return list(chain.from_iterable(lists))


def _unique(items: list[Json]) -> list[Json]:
    firsts: dict[Hashable, Json] = {}
    for item in items:
        firsts.setdefault(_frozen(item), item)
    return list(firsts.values())


def _frozen(value: Json) -> Hashable:
    """Equal for values that are `equal`."""
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    if type(value) is dict:  # not a file
        return frozenset(zip(value, map(_frozen, value.values()), strict=True))
    return (bool, value) if isinstance(value, bool) else value


def _rank(value: Json) -> tuple[Json, ...]:
    """Lists are ordered by their parts. Parts that have no order, such as records, tie."""
    if isinstance(value, list):
        return 2, list(map(_rank, value))
    return (isinstance(value, str), value) if isinstance(value, str | int | float) else (3,)


def _extreme(pick: Callable[..., Json], items: list[Json], key: Json) -> Json:
    return pick(items, key=key) if items else _fail(f"an empty list has no `{pick.__name__}`")


def _replace(text: str, old: str, new: str) -> str:
    if len(text) + (len(text) + 1) * len(new) > types.SHORT:
        require_size(size(text) + text.count(old) * (size(new) - size(old)))
    return text.replace(old, new)


def _words(text: str) -> Json:
    return types.within_limits(text.split()) if len(text) > types.SHORT // 2 else text.split()


def _divide(a: float, b: float) -> float:
    if not b:
        raise ZeroDivisionError("division by zero")
    # A float would lose digits of a large, exact quotient.
    if isinstance(a, int) and isinstance(b, int) and not a % b:
        return a // b
    return types.normal_number(a / b)


def _remainder(a: float, b: float) -> float:
    if not b:
        raise ZeroDivisionError("division by zero")
    return types.normal_number(a % b)


def _total(numbers: list[float]) -> float:
    return types.normal_number(sum(numbers))


def _nearest(number: float | Fraction) -> int:
    """Halves round away from zero, where Python's would round to even."""
    whole = math.trunc(number)
    return whole if whole == number else whole + math.trunc((number - whole) * 2)


def _rounded(number: float, digits: int) -> float:
    scale = Fraction(10) ** max(-_MOST_DIGITS, min(digits, _MOST_DIGITS))
    return _divide(*(_nearest(Fraction(str(number)) * scale) / scale).as_integer_ratio())


def _split(text: str, separator: str) -> list[str]:
    if len(text) > types.SHORT // 2:
        cuts = text.count(separator) if separator else len(text) - 1
        require_size(size(text) + len("[]") + cuts * (len('","') - size(separator) + len('""')))
    return text.split(separator) if separator else list(text)


def _join(texts: list[str], separator: str) -> str:
    if sum(map(len, texts)) + len(texts) * len(separator) > types.SHORT:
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


def _sequences(action: _Action, *more: Type) -> list[Overload]:
    return [
        Overload((STRING, *more), STRING, action),
        Overload((ANY_LIST, *more), _same_items, action),
    ]


def _by_order(result: Callable[[Sequence[Type]], Type], act: Callable[..., Json]) -> list[Overload]:
    keys: dict[Type, Json] = {NUMBER: None, STRING: None, ANY_LIST: _rank}
    return [Overload((List(type),), result, partial(act, key=key)) for type, key in keys.items()]


def _extremes(pick: Callable[..., Json]) -> list[Overload]:
    of_lists = _by_order(lambda lists: item_type(*lists), partial(_extreme, pick))
    return [*_numeric(pick), Overload((STRING, STRING), types.union, pick), *of_lists]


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
    "in": [
        Overload((JSON, ANY_LIST), BOOL, lambda item, items: _has_item(items, item)),
        *(Overload((STRING, whole), BOOL, ast.In()) for whole in (STRING, ANY_MAP)),
    ],
}

FUNCTIONS = {
    "length": [Overload((types.union([STRING, ANY_LIST]),), INT, len)],
    "contains": [
        Overload((STRING, STRING), BOOL, operator.contains),
        Overload((ANY_LIST, JSON), BOOL, _has_item),
    ],
    "matches": [Overload((STRING, STRING), BOOL, patterns.matches)],
    "keys": [Overload((ANY_MAP,), List(STRING), list)],
    "values": [Overload((ANY_MAP,), _list_of_values, _values)],
    "lower": [Overload((STRING,), STRING, partial(_recased, str.lower))],
    "upper": [Overload((STRING,), STRING, partial(_recased, str.upper))],
    "trim": [Overload((STRING,), STRING, str.strip)],
    "split": [
        Overload((STRING, STRING), List(STRING), _split),
        Overload((STRING,), List(STRING), _words),
    ],
    "replace": [Overload((STRING, STRING, STRING), STRING, _replace)],
    "starts_with": [Overload((STRING, STRING), BOOL, str.startswith)],
    "ends_with": [Overload((STRING, STRING), BOOL, str.endswith)],
    "join": [Overload((List(STRING), STRING), STRING, _join)],
    "sum": [Overload((List(type),), type, _total) for type in (INT, NUMBER)],
    "min": _extremes(min),
    "max": _extremes(max),
    "round": [Overload((NUMBER,), INT, _nearest), Overload((NUMBER, INT), NUMBER, _rounded)],
    "abs": _numeric(abs, arity=1),
    "range": [Overload((INT,) * arity, List(INT), _range) for arity in (1, 2, 3)],
    "enumerate": [Overload((ANY_LIST, *start), _numbered, _enumerate) for start in ((), (INT,))],
    "zip": [Overload((ANY_LIST,) * arity, _zipped, _zip) for arity in (2, 3, 4)],
    "sort": _by_order(_same_items, sorted),
    "reverse": _sequences(lambda whole: whole[::-1]),
    "unique": [Overload((ANY_LIST,), _same_items, _unique)],
    "flatten": [Overload((List(ANY_LIST),), lambda t: List(item_type(item_type(*t))), _flatten)],
    "any": [Overload((List(BOOL),), BOOL, any)],
    "all": [Overload((List(BOOL),), BOOL, all)],
    "fail": [Overload((STRING,), types.NEVER, _fail)],
    "to_json": [Overload((JSON,), STRING, to_json)],
}
# No source can spell these names. The second is for stored programs.
ALL_FUNCTIONS = FUNCTIONS | {
    "[:]": _sequences(_slice, _BOUND, _BOUND, _BOUND),
    "matches (re)": [Overload((STRING, STRING), BOOL, lambda s, p: bool(re.fullmatch(p, s)))],
}
