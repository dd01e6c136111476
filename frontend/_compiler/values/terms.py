"""Values in terms of where they came from: `score`, at some filter, is a field of some reply."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal, TypeAlias

import attrs

from kernel._types import Json, Path, Type, memoised, options, parts

from ..diagnostics import CompileError, Span
from ..expressions import Context, compile_constant
from ..expressions.names import TypeTest, is_constant
from ..syntax import tree

# Maps in a row can double a term each. Past these sizes it is given up as unknown.
_MOST_OPERATIONS = 2000
_DEEPEST = 120
_LONGEST_CONSTANT = 10_000
_UNFOLDED = tree.Comprehension, tree.If, tree.Is, tree.Interpolation  # not from their parts
COMPARISONS: dict[str, Callable[[Json, Json], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@attrs.frozen
class Origin:
    """Something that is made up. `name` is a node's path, or a tool's name."""

    kind: Literal["input", "reply", "tool", "failure"]
    name: str
    type: Type


@attrs.frozen
class Slot:
    origin: Origin
    path: Path = ()


@attrs.frozen(eq=False, repr=False)
class Constant:
    value: Json  # or a type, as the second operand of "is"


@attrs.frozen(eq=False, repr=False)
class Shape:
    """A record or a list with these parts, and otherwise those of `rest`."""

    parts: Mapping[str | int, Term]
    rest: Term = None


@attrs.frozen(eq=False, repr=False)
class Operation:
    name: str  # an operator, a function, "if", or "for" (of an item, its source and its condition)
    operands: tuple[Term, ...]
    size: int
    depth: int


Term: TypeAlias = Slot | Constant | Shape | Operation | None  # None is an unknown value


def operation(name: str, *operands: Term) -> Term:
    inner = [operand for operand in operands if isinstance(operand, Operation)]
    size = 1 + sum(operand.size for operand in inner)
    depth = 1 + max((operand.depth for operand in inner), default=0)
    is_small = size < _MOST_OPERATIONS and depth < _DEEPEST
    return Operation(name, operands, size, depth) if is_small else None


def part(term: Term, step: str | int) -> Term:
    """A field or an item. That of an operation is only a guess."""
    while isinstance(term, Shape):
        if step in term.parts:
            return term.parts[step]
        term = term.rest
    match term:
        case Slot(origin, path):
            return Slot(origin, (*path, step))
        case Constant(value):
            with suppress(LookupError, TypeError):
                return Constant(value[step])
        case Operation("for", (item, _, _)) | Operation("split", (item, _)):
            return item
        case Operation("if", (condition, then, otherwise)):
            return operation("if", condition, part(then, step), part(otherwise, step))
        case Operation("??", (value, _)):
            return part(value, step)
    return None


@attrs.define(eq=False, repr=False)
class Reader:
    """Reads expressions as terms, and notes what is worth making true or false on the way."""

    constants: list[Json] = attrs.Factory(list)
    tests: list[Term] = attrs.Factory(list)
    has_guessed: bool = False  # then a term may not mean just what its expression does

    def read(self, expr: tree.Expr | None, scope: Mapping[str, Term]) -> Term:
        """`scope` has the value under ".", and the variables of comprehensions."""
        match expr:
            case tree.This():
                return scope["."]
            case tree.Literal(value=value):
                return self._constant(value)
            case tree.Variable(name=name):
                return scope[name]
            case tree.Access():
                return self._part(self.read(expr.target, scope), expr.field.text)
            case tree.Index():
                return self._index(self.read(expr.target, scope), self.read(expr.index, scope))
            case tree.RecordExpr():
                return self._record(expr, scope)
            case tree.ListExpr() | tree.TupleExpr():
                items = [self.read(item, scope) for item in expr.items]
                values = _values(*items)
                return Shape(dict(enumerate(items))) if values is None else Constant(values)
            case _ if isinstance(expr, _UNFOLDED) and is_constant(expr):
                return self._computed(expr)
            case tree.Comprehension():
                source = self.read(expr.source, scope)
                inner, item = dict(scope), part(source, 0)
                for place, variable in enumerate(expr.variables):
                    inner[variable.text] = part(item, place) if expr.variables[1:] else item
                kept = self._test(expr.condition, inner) if expr.condition else Constant(True)
                return operation("for", self.read(expr.item, inner), source, kept)
            case tree.If():
                branches = self.read(expr.then, scope), self.read(expr.otherwise, scope)
                return operation("if", self._test(expr.condition, scope), *branches)
            case TypeTest():
                return operation("is", self.read(expr.operand, scope), Constant(expr.tested))
            case tree.Interpolation():
                text: Term = Constant("")
                for piece in expr.parts:
                    term = Constant(piece) if isinstance(piece, str) else self.read(piece, scope)
                    text = self._apply(tree.Binary(expr.span, "+", expr, expr), "+", text, term)
                return text
            case tree.Unary():
                return self._apply(expr, expr.operator, self.read(expr.operand, scope))
            case tree.Binary():
                left, right = self.read(expr.left, scope), self.read(expr.right, scope)
                if expr.operator in ("/", "%"):
                    self.tests.append(operation("=", right, Constant(0)))
                return self._apply(expr, expr.operator, left, right)
            case tree.Call():
                arguments = [self.read(argument, scope) for argument in expr.arguments]
                return self._apply(expr, expr.function.text, *arguments)
        return None  # the condition of a built-in type has no syntax

    def _record(self, expr: tree.RecordExpr, scope: Mapping[str, Term]) -> Term:
        fields, spreads = dict[str | int, Term](), list[Term]()
        for entry in expr.entries:
            term = self.read(entry.value, scope)
            if isinstance(entry, tree.Entry):
                fields[entry.name.text] = term
            else:  # it may replace any field before it
                spreads.append(None if fields or spreads else term)
                fields = {}
        if spreads:
            return self._computed(expr) if is_constant(expr) else Shape(fields, spreads[-1])
        values = _values(*fields.values())
        return Shape(fields) if values is None else Constant(dict(zip(fields, values, strict=True)))

    def _test(self, expr: tree.Expr, scope: Mapping[str, Term]) -> Term:
        self.tests.append(test := self.read(expr, scope))
        return test

    def _constant(self, value: Json) -> Term:
        if not _is_long(value):
            self.constants.append(value)
        return Constant(value)

    def _computed(self, expr: tree.Expr) -> Term:
        try:
            return self._constant(compile_constant(expr, Context())[1])
        except CompileError:
            return None

    def _part(self, target: Term, step: str | int) -> Term:
        self.has_guessed |= isinstance(target, Operation)
        return part(target, step)

    def _index(self, target: Term, index: Term) -> Term:
        step = index.value if isinstance(index, Constant) else None
        if not isinstance(step, str) and not isinstance(target, Shape):
            self.tests.append(operation("=", operation("length", target), index))
        if isinstance(step, str) or (isinstance(step, int) and step >= 0):
            return self._part(target, step)
        self.has_guessed = True
        return part(target, 0)

    def _apply(self, expr: tree.Unary | tree.Binary | tree.Call, name: str, *terms: Term) -> Term:
        """The language itself works out an operation on constants, whichever it is."""
        if (values := _values(*terms)) is None or any(map(_is_long, values)):
            return operation(name, *terms)
        operands = tuple(_written(value, expr.span) for value in values)
        if isinstance(expr, tree.Call):
            return self._computed(attrs.evolve(expr, arguments=operands))
        kind = tree.Unary if isinstance(expr, tree.Unary) else tree.Binary
        return self._computed(kind(expr.span, name, *operands))


@memoised
def parts_in(type: Type) -> int:
    """The size of the type as a tree, by the largest alternative of each sum."""
    most = 0
    for option in options(type):
        most = max(most, sum(map(parts_in, parts(option))))
    return 1 + most


def _is_long(value: Json) -> bool:
    return isinstance(value, str | list) and len(value) > _LONGEST_CONSTANT


def _values(*terms: Term) -> list[Json] | None:
    values = [term.value for term in terms if isinstance(term, Constant)]
    return values if len(values) == len(terms) else None


def _written(value: Json, span: Span) -> tree.Expr:
    if isinstance(value, list):
        return tree.ListExpr(span, tuple(_written(item, span) for item in value))
    if isinstance(value, dict):
        entries = [tree.Entry(span, tree.Name(span, k), _written(value[k], span)) for k in value]
        return tree.RecordExpr(span, tuple(entries))
    return tree.Literal(span, value)
