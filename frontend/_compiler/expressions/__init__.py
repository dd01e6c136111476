"""Expressions: their types, and the Python functions that compute them."""
# ruff: noqa: F401
# mypy: implicit-reexport

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import attrs

from kernel._types import NEVER, Json, Type, widened

from ..diagnostics import Diagnostic, error
from ..syntax import tree
from .constants import check_patterns, known, with_constants
from .emit import function_of
from .infer import Inference, Typing
from .names import (
    UNKNOWN,
    Constant,
    Constants,
    Resolve,
    Resolver,
    TypeTest,
    has_value,
    no_constants,
    no_types,
    spelling,
)
from .narrow import THIS, Scope


@attrs.frozen(eq=False, repr=False)
class Context:
    """What the names in an expression stand for. One that is resolved already needs none."""

    resolve: Resolve = no_types
    constants: Constants = no_constants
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


def infer_types(expr: tree.Expr, input: Type | None, context: Context) -> Typing:
    """The type of every part, and the errors, which are not raised. A constant has no input."""
    typing, scope = _start(expr, input, context)
    Inference(typing, scope).term(typing.expression, scope)
    check_patterns(typing)
    return typing


def compile_map(expr: tree.Expr, input: Type, context: Context) -> Typed:
    typing = infer_types(expr, input, context)
    typing.raise_errors()
    return Typed(NEVER if input is NEVER else with_constants(typing.expression, typing), typing)


def compile_filter(expr: tree.Expr, input: Type, context: Context) -> Typed:
    """The function is the test, and the type is that of the values that pass it."""
    typing, scope = _start(expr, input, context)
    passing = Inference(typing, scope).test(typing.expression, scope).if_true[THIS]
    check_patterns(typing)
    typing.raise_errors()
    return Typed(input if passing is scope[THIS] else passing, typing)


def compile_constant(expr: tree.Expr, context: Context) -> tuple[Type, Json]:
    """The type also fits each `where` that the value meets. `widened` gives the plain type."""
    typing = infer_types(expr, None, context)
    typing.raise_errors()
    if not has_value(typing.expression):
        return typing.type, UNKNOWN
    try:
        value = function_of(typing.expression, typing)(None)
    except ArithmeticError as failure:
        raise error("type-mismatch", f"this has no value: {failure}", expr.span) from None
    return known(typing.type, lambda: value), value


def _start(expr: tree.Expr, input: Type | None, context: Context) -> tuple[Typing, Scope]:
    errors: list[Diagnostic] = []
    typing = Typing(Resolver(context.resolve, context.constants, errors).resolved(expr), errors)
    context.note(expr, typing, input)
    return typing, {} if input is None else {THIS: widened(input)}
