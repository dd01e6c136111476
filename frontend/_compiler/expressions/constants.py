"""The parts of an expression that do not use the input, and so have one value."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from kernel._types import (
    NEVER,
    UNIT,
    Json,
    Known,
    List,
    Text,
    Tuple,
    Type,
    fits,
    union,
)

from ..diagnostics import Diagnostic
from ..syntax import tree
from .emit import function_of
from .infer import Typing
from .names import has_value
from .narrow import without
from .patterns import TooHard, compiled
from .records import record_of


def is_constant(expr: tree.Expr) -> bool:
    """Whether a resolved expression reads nothing but the variables that it binds itself."""
    bound: set[tree.Syntax] = set()
    for node in tree.inside(expr):
        if isinstance(node, tree.Comprehension):
            scope = tree.inside((node.item, node.condition))
            names = {variable.text for variable in node.variables}
            bound.update(n for n in scope if isinstance(n, tree.Variable) and n.name in names)
        elif isinstance(node, tree.This | tree.Variable) and node not in bound:
            return False
    return True


def known(type: Type, value: Callable[[], Json]) -> Type:
    """The type of a constant: it also fits each `where` that the value meets."""
    return type if type in (NEVER, UNIT) or isinstance(type, Text) else Known(type, value)


def with_constants(expr: tree.Expr, typing: Typing) -> Type:
    """The type of `expr`, in which each constant that goes into its value is `known`."""
    type = typing.types[expr]
    if type is NEVER:
        return type
    if is_constant(expr) and has_value(expr):
        return known(type, cache(lambda: function_of(expr, typing)(None)))
    match expr:
        case tree.RecordExpr(entries=entries):
            return record_of(entries, [with_constants(e.value, typing) for e in entries])
        case tree.TupleExpr(items=items):
            return Tuple(tuple([with_constants(item, typing) for item in items]))
        case tree.ListExpr(items=items):
            return List(union([with_constants(item, typing) for item in items]))
        case tree.Comprehension():
            return List(with_constants(expr.item, typing))
        case tree.If():
            return union([with_constants(part, typing) for part in (expr.then, expr.otherwise)])
        case tree.Binary(operator="??") if fits(UNIT, given := typing.types[expr.left]):
            return union((without(given, UNIT), with_constants(expr.right, typing)))
    return type


def check_patterns(typing: Typing) -> None:
    """Report each pattern of `matches` that is not a constant regular expression."""
    is_sound = not typing.errors
    for call in typing.meanings:
        if not isinstance(call, tree.Call) or call.function.text != "matches":
            continue
        pattern = call.arguments[1]
        if not is_constant(pattern):
            message = "the pattern of `matches` must be a constant"
            hint = "to look for a text that comes with the value, use `contains`"
            typing.errors.append(Diagnostic("type-mismatch", message, pattern.span, hint))
        elif is_sound and has_value(pattern) and typing.types[pattern] is not NEVER:
            try:
                compiled(function_of(pattern, typing)(None))
            except TooHard as failure:
                part, hint = failure.args
                message = f"`matches` runs in linear time, so it cannot take {part}"
                typing.errors.append(Diagnostic("syntax", message, pattern.span, hint))
            except (ValueError, ArithmeticError) as failure:
                message = f"this is not a regular expression: {failure}"
                typing.errors.append(Diagnostic("syntax", message, pattern.span))
