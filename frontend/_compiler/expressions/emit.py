"""Makes a sound expression a function, through Python's syntax tree: no text is read as code."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias, assert_never

import attrs

from kernel import _types as types
from kernel._types import BOOL, INT, NUMBER, STRING, UNIT, Json, Text, Tuple, Type, fits

from ..syntax import tree
from .infer import Typing
from .names import THIS, place_of
from .narrow import fields_of
from .operations import ANY_LIST, confusable, equal, field_or_null, interpolate, item_at, rows_of

_Make: TypeAlias = Callable[[list[ast.expr]], ast.expr]


def function_of(expr: tree.Expr, typing: Typing) -> Callable[[Json], Json]:
    """The function from the input to the value of `expr`, which is a node of `typing`."""
    emitter = _Emitter(typing)
    root = ast.fix_missing_locations(ast.Expression(_lambda(THIS, emitter.emit(expr))))
    made: Callable[[Json], Json] = eval(compile(root, "<expression>", "eval"), emitter.globals)
    return made


@attrs.frozen(eq=False, repr=False)
class _Emitter:
    typing: Typing
    globals: dict[str, Any] = attrs.Factory(lambda: {"__builtins__": {}})  # only what it calls

    def emit(self, expr: tree.Expr | str) -> ast.expr:
        match expr:
            case str():  # of an f-string
                return ast.Constant(expr)
            case tree.Literal():
                return self._literal(expr.value)
            case tree.Interpolation():
                return self._call(interpolate, *map(self.emit, expr.parts))
            case tree.This():
                return _variable(THIS)
            case tree.Variable(name=name):
                return _variable(name)
            case tree.Access():
                return self._field(expr)
            case tree.Index():
                return self._index(expr)
            case tree.RecordExpr(entries=entries):
                return self._record(entries)
            case tree.ListExpr() | tree.TupleExpr():
                return self._whole(lambda parts: ast.List(parts, ast.Load()), expr.items)
            case tree.Comprehension():
                return self._comprehension(expr)
            case tree.If():
                condition, then = self.emit(expr.condition), self.emit(expr.then)
                return ast.IfExp(condition, then, self.emit(expr.otherwise))
            case tree.Unary(operator="not"):
                return ast.UnaryOp(ast.Not(), self.emit(expr.operand))
            case tree.Binary(operator="and" | "or"):
                operator = ast.And() if expr.operator == "and" else ast.Or()
                return ast.BoolOp(operator, [self.emit(expr.left), self.emit(expr.right)])
            case tree.Binary(operator="=" | "!="):
                return self._equality(expr)
            case tree.Binary(operator="??"):
                left = self.typing.types[expr.left]
                if not fits(UNIT, left) and not types.variables(left):
                    return self.emit(expr.left)
                # Not `:=`, which Python forbids in the source of a comprehension.
                value, held = self.emit(expr.left), _variable("?")
                is_null = ast.Compare(held, [ast.Is()], [ast.Constant(None)])
                return _bind("?", value, ast.IfExp(is_null, self.emit(expr.right), held))
            case tree.Is():
                subject, type = self.typing.tests[expr]
                return self._call(partial(types.accepts, type), self.emit(subject))
            case tree.Unary() | tree.Binary() | tree.Call():
                return self._apply(expr)
            case tree.Slice() | tree.Spread():
                raise AssertionError("the resolver leaves none")
            case _:
                assert_never(expr)

    def _literal(self, value: Json) -> ast.expr:
        if isinstance(value, float):
            return ast.Constant(types.normal_number(value))
        if value is None or isinstance(value, str | int):
            return ast.Constant(value)
        return self._call(lambda: value)

    def _field(self, expr: tree.Access) -> ast.expr:
        owner, name = self.emit(expr.target), expr.field.text
        shapes = types.shapes(self.typing.types[expr.target])
        fields = [fields_of(shape).get(name) for shape in shapes]
        if None in fields:
            return self._call(field_or_null, owner, ast.Constant(name))
        if any(field and field.optional for field in fields):
            return ast.Call(ast.Attribute(owner, "get", ast.Load()), [ast.Constant(name)], [])
        return ast.Subscript(owner, ast.Constant(name), ast.Load())

    def _index(self, expr: tree.Index) -> ast.expr:
        target, index = self.emit(expr.target), self.emit(expr.index)
        type = self.typing.types[expr.target]
        if not (fits(type, ANY_LIST) or fits(type, STRING)):
            return self._call(dict.get, target, index)
        if isinstance(type, Tuple) and isinstance(expr.index, tree.Literal):
            return ast.Subscript(target, index, ast.Load())
        from_end = ast.Constant(not isinstance(expr, tree.ForwardIndex))
        return self._call(item_at, target, index, from_end)

    def _record(self, entries: Sequence[tree.Entry | tree.Spread]) -> ast.expr:
        names: list[ast.expr | None] = [
            ast.Constant(entry.name.text) if isinstance(entry, tree.Entry) else None
            for entry in entries
        ]
        parts = [entry.value for entry in entries]
        if None not in names:
            return self._whole(partial(ast.Dict, names), parts)
        # Measured once it is made, as a field that is replaced does not count.
        whole = ast.Dict(names, list(map(self.emit, parts)))
        return self._call(types.within_limits, whole) if self._may_grow(parts) else whole

    def _whole(self, make: _Make, parts: Sequence[tree.Expr]) -> ast.expr:
        codes = list(map(self.emit, parts))
        return self._measured(make, codes, parts) if self._may_grow(parts) else make(codes)

    def _comprehension(self, expr: tree.Comprehension) -> ast.expr:
        names = [variable.text for variable in expr.variables]
        source, item = self.emit(expr.source), self.emit(expr.item)
        target: ast.expr = _variable(names[0], ast.Store)
        if names[1:]:
            source = self._call(rows_of, source, ast.Constant(len(names)))
            target = ast.Tuple([_variable(name, ast.Store) for name in names], ast.Store())
        tests = [self.emit(expr.condition)] if expr.condition else []
        loop = ast.comprehension(target, _variable("?"), tests, is_async=0)

        def make(parts: list[ast.expr]) -> ast.expr:
            # In a function of its own: Python 3.13 inlines comprehensions, and crashes on a nest.
            return _bind("?", source, ast.ListComp(parts[0], [loop]))

        if (place_of(expr.item) or [None])[0] in names:  # each item is a part of its source
            return make([item])
        return self._measured(make, [item], [expr.item])

    def _measured(self, make: _Make, codes: list[ast.expr], parts: Sequence[tree.Expr]) -> ast.expr:
        """What `make` builds of the parts. It fails at the first that takes it past a limit."""
        add = self._call(types.tally, ast.Constant(self._may_nest(parts)))
        return _bind("+", add, make([ast.Call(_variable("+"), [code], []) for code in codes]))

    def _may_nest(self, parts: Sequence[tree.Expr]) -> bool:
        return any(types.any_depth(self.typing.types[part]) for part in parts)

    def _may_grow(self, parts: Sequence[tree.Expr]) -> bool:
        """Whether a list or record of these parts can be deeper or much larger than their source.

        Most only rearrange a value, and so need not be measured.
        """
        large = [part for part in parts if not _is_small(self.typing.types[part])]
        paths = sorted([*map(str, path)] for part in large if (path := place_of(part)))
        overlap = any(longer[: len(path)] == path for path, longer in pairwise(paths))
        return self._may_nest(parts) or (len(large) > 1 and (overlap or len(paths) < len(large)))

    def _equality(self, expr: tree.Binary) -> ast.expr:
        left, right = self.emit(expr.left), self.emit(expr.right)
        same: ast.expr = ast.Compare(left, [ast.Eq()], [right])
        if confusable(self.typing.types[expr.left], self.typing.types[expr.right]):
            same = self._call(equal, left, right)
        return same if expr.operator == "=" else ast.UnaryOp(ast.Not(), same)

    def _apply(self, expr: tree.Expr) -> ast.expr:
        operands = [part for part in tree.children(expr) if isinstance(part, tree.Expr)]
        codes = list(map(self.emit, operands))
        if isinstance(action := self.typing.meanings[expr].action, ast.cmpop):
            return ast.Compare(codes[0], [action], [codes[1]])
        if isinstance(action, ast.operator):  # only numbers have these
            return self._call(types.normal_number, ast.BinOp(codes[0], action, codes[1]))
        return self._call(action, *codes)

    def _call(self, function: Callable[..., Json], *arguments: ast.expr) -> ast.expr:
        name = f"f{id(function)}"
        self.globals[name] = function
        return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _is_small(type: Type) -> bool:
    shapes = types.shapes(type)
    return all(shape in (BOOL, INT, NUMBER, UNIT) or isinstance(shape, Text) for shape in shapes)


def _variable(name: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    """The prefix keeps a program's names apart from Python's and from the globals."""
    return ast.Name(f"${name}", context())


def _bind(name: str, value: ast.expr, body: ast.expr) -> ast.expr:
    return ast.Call(_lambda(name, body), [value], [])


def _lambda(parameter: str, body: ast.expr) -> ast.Lambda:
    parameters = [ast.arg(_variable(parameter).id)]
    return ast.Lambda(ast.arguments([], parameters, None, [], [], None, []), body)
