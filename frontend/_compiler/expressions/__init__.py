"""Expressions: their types, and the Python functions that compute them."""
# ruff: noqa: F401
# mypy: implicit-reexport

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property

import attrs

from kernel._types import NEVER, UNIT, Json, Known, List, Text, Tuple, Type, fits, union, widened

from ..diagnostics import CompileError, Diagnostic, error
from ..syntax import tree
from .emit import function_of
from .infer import Inference, Typing
from .names import THIS, UNKNOWN, Constant, Constants, Resolve, Resolver, has_value, is_constant
from .narrow import without
from .operations import record_of
from .patterns import TooHard, compiled


@attrs.frozen(eq=False, repr=False)
class Context:
    """What the names in an expression stand for. One that is resolved already needs none."""

    resolve: Resolve = lambda _: NEVER
    constants: Constants = lambda _: None
    # Is given each expression, the typing that is about to be filled in, and the input's type.
    note: Callable[[tree.Expr, Typing, Type | None], None] = lambda *_: None


@attrs.frozen(eq=False, repr=False)
class Typed:
    """A checked expression. Its function fails with an exception whose text says why."""

    type: Type
    typing: Typing

    @property
    def expression(self) -> tree.Expr:
        """The expression with its constants and types in place of their names."""
        return self.typing.expression

    @cached_property
    def function(self) -> Callable[[Json], Json]:
        return function_of(self.expression, self.typing)


def compile_map(expr: tree.Expr, input: Type, context: Context) -> Typed:
    typing = _checked(expr, input, context).typing
    return Typed(NEVER if input is NEVER else _with_constants(typing.expression, typing), typing)


def compile_filter(expr: tree.Expr, input: Type, context: Context) -> Typed:
    """The function is the test, and the type is that of the values that pass it."""
    typed = _checked(expr, input, context, is_test=True)
    return Typed(input, typed.typing) if typed.type is widened(input) else typed


def compile_constant(expr: tree.Expr, context: Context) -> tuple[Type, Json]:
    """The type also fits each `where` that the value meets. `widened` gives the plain type."""
    typed = _checked(expr, None, context)
    if not has_value(typed.expression):
        return typed.type, UNKNOWN
    try:
        value = typed.function(None)
    except ArithmeticError as failure:
        raise error("type-mismatch", f"this has no value: {failure}", expr.span) from None
    return _known(typed.type, lambda: value), value


def _checked(expr: tree.Expr, input: Type | None, context: Context, is_test: bool = False) -> Typed:
    errors: list[Diagnostic] = []
    root = Resolver(context.resolve, context.constants, errors).resolved(expr)
    context.note(expr, typing := Typing(root, errors), input)
    scope = {} if input is None else {THIS: widened(input)}
    inference = Inference(typing, scope)
    type = inference.test(root, scope)[0][THIS] if is_test else inference.term(root, scope)
    _check_patterns(typing)
    if errors:
        raise CompileError(errors)
    return Typed(type, typing)


def _known(type: Type, value: Callable[[], Json]) -> Type:
    """The type of a constant: it also fits each `where` that the value meets."""
    return type if type in (NEVER, UNIT) or isinstance(type, Text) else Known(type, value)


def _with_constants(expr: tree.Expr, typing: Typing) -> Type:
    """The type of `expr`, in which each constant that goes into its value is `Known`."""
    type = typing.types[expr]
    if type is NEVER:
        return type
    if is_constant(expr) and has_value(expr):
        return _known(type, cache(lambda: function_of(expr, typing)(None)))
    match expr:
        case tree.RecordExpr(entries=entries):
            return record_of(entries, [_with_constants(e.value, typing) for e in entries])
        case tree.TupleExpr(items=items):
            return Tuple(tuple([_with_constants(item, typing) for item in items]))
        case tree.ListExpr(items=items):
            return List(union([_with_constants(item, typing) for item in items]))
        case tree.Comprehension():
            return List(_with_constants(expr.item, typing))
        case tree.If():
            return union([_with_constants(part, typing) for part in (expr.then, expr.otherwise)])
        case tree.Binary(operator="??") if fits(UNIT, given := typing.types[expr.left]):
            return union((without(given, UNIT), _with_constants(expr.right, typing)))
    return type


def _check_patterns(typing: Typing) -> None:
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
