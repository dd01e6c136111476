"""What inference has learnt of an expression."""

from __future__ import annotations

import attrs

from kernel._types import Type

from ..diagnostics import CompileError, Diagnostic
from ..syntax import tree
from .operations import Overload


@attrs.frozen(eq=False, repr=False)
class Typing:
    """A part in error has the type with no values, and every other part still has its own."""

    expression: tree.Expr  # with its names resolved; the keys below are its nodes
    errors: list[Diagnostic]
    types: dict[tree.Expr, Type] = attrs.Factory(dict)  # each node comes after its parts
    owners: dict[tree.Expr, Type] = attrs.Factory(dict)  # of what a field is read from
    meanings: dict[tree.Expr, Overload] = attrs.Factory(dict)  # of operators and calls
    tests: dict[tree.Expr, tuple[tree.Expr, Type]] = attrs.Factory(dict)  # what each `is` asks

    @property
    def type(self) -> Type:
        return self.types[self.expression]

    def raise_errors(self) -> None:
        if self.errors:
            raise CompileError(self.errors)
