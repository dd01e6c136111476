"""Hints for a value of the wrong type, which other languages would convert."""

from __future__ import annotations

from collections.abc import Callable

from kernel._types import BOOL, INT, JSON, NUMBER, STRING, UNIT, List, Type, fits, map_hint, options

from ..syntax import tree
from ..syntax.habits import write
from .narrow import without
from .operations import ANY_LIST, ANY_MAP

_EMPTY: dict[Type, str] = {BOOL: "false", STRING: '""', NUMBER: "0", ANY_LIST: "[]"}
_AS_LISTS: list[tuple[Type, str, Type]] = [
    (ANY_MAP, "keys({})", STRING),
    (STRING, 'split({}, "")', STRING),
    (List(BOOL), "[if x then 1 else 0 for x in {}]", INT),
    (List(NUMBER), '[f"{{x}}" for x in {}]', STRING),
]


def remedy(*types: Type) -> str:
    if JSON in types:
        return "narrow a json value first, with a test such as `e is int`"
    if any(UNIT in options(type) and type is not UNIT for type in types):
        return "the value may be null: give it a default with `??`"
    return next(filter(None, map(map_hint, types)), "")


def as_condition(expr: tree.Expr, type: Type) -> str:
    code = _is_set(expr.span.text, type)
    return write(code) if code and not isinstance(expr, tree.If) else remedy(type)


def as_default(expr: tree.Binary, type: Type) -> str:
    """For `value or default`."""
    value, default = expr.left.span.text, expr.right.span.text
    if UNIT in options(type):
        return write(f"{value} ?? {default}")
    code = _is_set(value, type)
    return code and write(f"if {code} then {value} else {default}")


def as_list(expr: tree.Expr, type: Type, will_do: Callable[[Type], bool]) -> str:
    text = expr.span.text
    if isinstance(expr, tree.Comprehension) and expr.item.span.start == expr.span.start:
        text = f"[{text}]"
    for given, code, item in _AS_LISTS:
        if fits(type, given) and will_do(List(item)):
            return write(code.format(text))
    return ""


def _is_set(text: str, type: Type) -> str:
    is_nullable = UNIT in options(type)
    for kind, empty in _EMPTY.items():
        if fits(without(type, UNIT), kind):
            return text + f" ?? {empty}" * is_nullable + f" != {empty}" * (kind is not BOOL)
    return f"{text} != null" * is_nullable
