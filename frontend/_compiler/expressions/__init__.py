"""Expressions: their types, and the Python functions that compute them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cached_property

import attrs

from kernel._types import NEVER, Json, Type

from ..diagnostics import error
from ..syntax.tree import Expr
from .code import Code
from .narrow import THIS
from .translate import Resolve, Translator

__all__ = ["Typed", "compile_constant", "compile_filter", "compile_map"]


@attrs.frozen(eq=False, repr=False)
class Typed:
    """A checked expression. Its function fails with an exception whose text says why."""

    type: Type
    _code: Code
    _body: ast.expr

    @cached_property
    def function(self) -> Callable[[Json], Json]:
        return self._code.function(THIS, self._body)


def compile_map(expr: Expr, input: Type, resolve: Resolve) -> Typed:
    translator = Translator(resolve, {THIS: input})
    term = translator.term(expr, {THIS: input})
    translator.raise_errors()
    return Typed(NEVER if input is NEVER else term.type, translator.code, term.code)


def compile_filter(expr: Expr, input: Type, resolve: Resolve) -> Typed:
    """The function is the test, and the type is that of the values that pass it."""
    translator = Translator(resolve, {THIS: input})
    test = translator.test(expr, {THIS: input})
    translator.raise_errors()
    return Typed(test.if_true[THIS], translator.code, test.code)


def compile_constant(expr: Expr, resolve: Resolve) -> tuple[Type, Json]:
    translator = Translator(resolve, {})
    term = translator.term(expr, {})
    translator.raise_errors()
    try:
        return term.type, translator.code.function(THIS, term.code)(None)
    except (ArithmeticError, IndexError) as failure:
        raise error("type-mismatch", f"this has no value: {failure}", expr.span) from None
