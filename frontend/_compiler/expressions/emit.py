"""Writes the code of an expression that has no errors."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import assert_never

import attrs

from kernel._types import UNIT, Json, Tuple, accepts, fits, normal_number, shapes, variables

from ..syntax import tree
from . import code, growth, runtime
from .narrow import THIS, fields_of
from .operations import ANY_LIST, confusable
from .typed_tree import Typing


def function_of(expr: tree.Expr, typing: Typing) -> Callable[[Json], Json]:
    """The function from the input to the value of `expr`, which is a node of `typing`."""
    emitter = _Emitter(typing, code.Code())
    return emitter.code.function(THIS, emitter.emit(expr))


@attrs.frozen(eq=False, repr=False)
class _Emitter:
    typing: Typing
    code: code.Code

    def emit(self, expr: tree.Expr) -> ast.expr:
        types = self.typing.types
        match expr:
            case tree.Literal():
                return self._literal(expr.value)
            case tree.Interpolation():
                pieces = [
                    ast.Constant(p) if isinstance(p, str) else self.emit(p) for p in expr.parts
                ]
                return self.code.call(runtime.interpolate, *pieces)
            case tree.This():
                return code.variable(THIS)
            case tree.Variable(name=name) if expr not in self.typing.owners:
                return code.variable(name)
            case tree.Variable(name=name):
                return self._field(expr, code.variable(THIS), name)
            case tree.Access():
                return self._field(expr, self.emit(expr.target), expr.field.text)
            case tree.Index():
                return self._index(expr)
            case tree.RecordExpr(entries=entries):
                names: list[ast.expr | None] = [ast.Constant(entry.name.text) for entry in entries]
                return self._whole(partial(ast.Dict, names), [entry.value for entry in entries])
            case tree.ListExpr() | tree.TupleExpr():
                return self._whole(lambda parts: ast.List(parts, ast.Load()), expr.items)
            case tree.Comprehension():
                return self._comprehension(expr)
            case tree.If():
                condition, then = self.emit(expr.condition), self.emit(expr.then)
                return ast.IfExp(condition, then, self.emit(expr.otherwise))
            case tree.Unary(operator="not"):
                return ast.UnaryOp(ast.Not(), self.emit(expr.operand))
            case tree.Unary():
                return self._apply(expr, [expr.operand])
            case tree.Binary(operator="and" | "or"):
                operator = ast.And() if expr.operator == "and" else ast.Or()
                return ast.BoolOp(operator, [self.emit(expr.left), self.emit(expr.right)])
            case tree.Binary(operator="=" | "!="):
                return self._equality(expr)
            case tree.Binary(operator="??"):
                if not fits(UNIT, types[expr.left]) and not variables(types[expr.left]):
                    return self.emit(expr.left)
                return code.default(self.emit(expr.left), self.emit(expr.right))
            case tree.Binary():
                return self._apply(expr, [expr.left, expr.right])
            case tree.Is():
                subject, type = self.typing.tests[expr]
                return self.code.call(partial(accepts, type), self.emit(subject))
            case tree.Call():
                return self._apply(expr, expr.arguments)
            case _:
                assert_never(expr)

    def _literal(self, value: Json) -> ast.expr:
        if isinstance(value, float):
            return ast.Constant(normal_number(value))
        if value is None or isinstance(value, str | int):
            return ast.Constant(value)
        return self.code.call(lambda: value)

    def _field(self, expr: tree.Expr, owner: ast.expr, name: str) -> ast.expr:
        fields = [fields_of(shape)[name] for shape in shapes(self.typing.owners[expr])]
        return code.field(owner, name, any(field.optional for field in fields))

    def _index(self, expr: tree.Index) -> ast.expr:
        target, index = self.emit(expr.target), self.emit(expr.index)
        type = self.typing.types[expr.target]
        if not fits(type, ANY_LIST):
            return self.code.call(dict.get, target, index)
        if isinstance(type, Tuple) and isinstance(expr.index, tree.Literal):
            return ast.Subscript(target, index, ast.Load())
        return self.code.call(runtime.item_at, target, index)

    def _whole(
        self, make: Callable[[list[ast.expr]], ast.expr], parts: Sequence[tree.Expr]
    ) -> ast.expr:
        codes, types = list(map(self.emit, parts)), [self.typing.types[part] for part in parts]
        if growth.may_grow(parts, types):
            return growth.measured(self.code, make, codes, types)
        return make(codes)

    def _comprehension(self, expr: tree.Comprehension) -> ast.expr:
        source, item = self.emit(expr.source), self.emit(expr.item)
        conditions = [self.emit(expr.condition)] if expr.condition else []

        def make(parts: list[ast.expr]) -> ast.expr:
            return code.comprehension(parts[0], expr.variable.text, source, conditions)

        if growth.only_selects(expr):
            return make([item])
        return growth.measured(self.code, make, [item], [self.typing.types[expr.item]])

    def _equality(self, expr: tree.Binary) -> ast.expr:
        left, right = self.emit(expr.left), self.emit(expr.right)
        equal: ast.expr = ast.Compare(left, [ast.Eq()], [right])
        if confusable(self.typing.types[expr.left], self.typing.types[expr.right]):
            equal = self.code.call(runtime.equal, left, right)
        return equal if expr.operator == "=" else ast.UnaryOp(ast.Not(), equal)

    def _apply(self, expr: tree.Expr, operands: Sequence[tree.Expr]) -> ast.expr:
        return self.typing.meanings[expr].apply(self.code, list(map(self.emit, operands)))
