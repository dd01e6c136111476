"""One pass over an expression, which finds its type and writes its code.

A part in error gets the type with no values, which every operation accepts: one mistake makes one
diagnostic. The same goes for a part that no value can reach.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from kernel._types import (
    BOOL,
    INT,
    JSON,
    MAX_NESTING,
    NEVER,
    NUMBER,
    UNIT,
    Field,
    List,
    Record,
    Text,
    Tuple,
    Type,
    Variable,
    fits,
    nesting,
    normal_number,
    options,
    overlaps,
    show,
    union,
    variables,
)

from ..diagnostics import CompileError, Diagnostic, Span, did_you_mean
from ..syntax import tree
from . import code, growth, runtime
from .narrow import THIS, Scope, either, partial_owner, type_at, where_is, where_is_not, without
from .operations import (
    ANY_LIST,
    FUNCTIONS,
    NEGATION,
    OPERATORS,
    Overload,
    any_strings,
    confusable,
    item_type,
)

Resolve: TypeAlias = Callable[[tree.TypeSyntax], Type]
_Make: TypeAlias = Callable[[list[ast.expr]], ast.expr]


@attrs.frozen(eq=False, repr=False)
class Term:
    type: Type
    code: ast.expr


@attrs.frozen(eq=False, repr=False)
class Test:
    """A bool, with the scope that holds after each outcome."""

    code: ast.expr
    if_true: Scope
    if_false: Scope


@attrs.frozen(eq=False, repr=False)
class Translator:
    _resolve: Resolve
    _unnarrowed: Scope  # the names in scope, before any test
    code: code.Code = attrs.field(factory=code.Code)
    _errors: list[Diagnostic] = attrs.field(factory=list)

    def raise_errors(self) -> None:
        if self._errors:
            raise CompileError(self._errors)

    def test(self, expr: tree.Expr, scope: Scope) -> Test:
        match expr:
            case tree.Unary(operator="not"):
                inner = self.test(expr.operand, scope)
                return Test(ast.UnaryOp(ast.Not(), inner.code), inner.if_false, inner.if_true)
            case tree.Binary(operator="and"):
                left = self.test(expr.left, scope)
                right = self.test(expr.right, left.if_true)
                both = ast.BoolOp(ast.And(), [left.code, right.code])
                return Test(both, right.if_true, either(scope, left.if_false, right.if_false))
            case tree.Binary(operator="or"):
                left = self.test(expr.left, scope)
                right = self.test(expr.right, left.if_false)
                one = ast.BoolOp(ast.Or(), [left.code, right.code])
                return Test(one, either(scope, left.if_true, right.if_true), right.if_false)
            case tree.Binary(operator="=" | "!="):
                return self._equality(expr, scope)
            case tree.Is():
                return self._is(expr, scope)
        term = self.term(expr, scope)
        self._expect(term, BOOL, "a condition must be a bool", expr.span)
        return Test(term.code, scope, scope)

    def term(self, expr: tree.Expr, scope: Scope) -> Term:
        term = self._term(expr, scope)
        if nesting(term.type) > MAX_NESTING:
            return self._mismatch(
                f"this value passes the nesting limit of {MAX_NESTING}", expr.span
            )
        return term

    def _term(self, expr: tree.Expr, scope: Scope) -> Term:
        match expr:
            case tree.Literal():
                return self._literal(expr)
            case tree.This():
                return self._this(scope, expr.span)
            case tree.Variable(name=name) if name in scope:
                return Term(scope[name], code.variable(name))
            case tree.Variable(name=name):
                return self._field(self._this(scope, expr.span), name, expr.span, list(scope))
            case tree.Access(field=field):
                return self._field(self.term(expr.target, scope), field.text, field.span)
            case tree.Index():
                return self._index(expr, scope)
            case tree.RecordExpr():
                return self._record(expr, scope)
            case tree.ListExpr() | tree.TupleExpr():
                items = [self.term(item, scope) for item in expr.items]
                types = tuple(item.type for item in items)
                type = List(union(types)) if isinstance(expr, tree.ListExpr) else Tuple(types)
                made = self._whole(lambda parts: ast.List(parts, ast.Load()), expr.items, items)
                return _strict(type, made, items)
            case tree.Comprehension():
                return self._comprehension(expr, scope)
            case tree.If():
                test = self.test(expr.condition, scope)
                then = self.term(expr.then, test.if_true)
                otherwise = self.term(expr.otherwise, test.if_false)
                choice = ast.IfExp(test.code, then.code, otherwise.code)
                return Term(union((then.type, otherwise.type)), choice)
            case tree.Unary(operator="-"):
                return self._apply("-", NEGATION, [self.term(expr.operand, scope)], expr.span)
            case tree.Binary(operator="??"):
                value, fallback = self.term(expr.left, scope), self.term(expr.right, scope)
                if not fits(UNIT, value.type):
                    return value
                defaulted = code.default(value.code, fallback.code)
                return Term(union((without(value.type, UNIT), fallback.type)), defaulted)
            case tree.Binary(operator=symbol) if symbol in OPERATORS:
                operands = [self.term(expr.left, scope), self.term(expr.right, scope)]
                return self._apply(symbol, OPERATORS[symbol], operands, expr.span)
            case tree.Call():
                return self._call(expr, scope)
        return Term(BOOL, self.test(expr, scope).code)

    def _literal(self, expr: tree.Literal) -> Term:
        value = expr.value
        if isinstance(value, str):
            return Term(Text(value), ast.Constant(value))
        if value is None or isinstance(value, bool):
            return Term(UNIT if value is None else BOOL, ast.Constant(value))
        try:
            value = normal_number(value)
        except OverflowError as failure:
            return self._error("syntax", str(failure), expr.span)
        return Term(INT if isinstance(value, int) else NUMBER, ast.Constant(value))

    def _this(self, scope: Scope, span: Span) -> Term:
        if THIS in scope:
            return Term(scope[THIS], code.variable(THIS))
        message = f"`{span.text}` means nothing here: there is no value to read from"
        return self._error("unknown-name", message, span, 'write a constant, such as 0 or "text"')

    def _field(self, target: Term, name: str, span: Span, variables: Sequence[str] = ()) -> Term:
        records = [
            option.by_name() for option in options(target.type) if isinstance(option, Record)
        ]
        found = [record[name] for record in records if name in record]
        if len(found) == len(options(target.type)):
            read = code.field(target.code, name, any(field.optional for field in found))
            return Term(union(field.reads_as for field in found), read)
        if found:
            message = f"not every value of {show(target.type)} has a field `{name}`"
            hint = 'narrow it first, with a test such as `kind = "a"`, `e is T` or `e != null`'
            kind = "unknown-name" if len(found) < len(records) else "type-mismatch"
            return self._error(kind, message, span, hint)
        hint = did_you_mean(name, [*variables, *(known for record in records for known in record)])
        if target.type is JSON:
            hint = f"narrow it first, with a test such as `. is {{{name}: string}}`"
        return self._error("unknown-name", f"{show(target.type)} has no field `{name}`", span, hint)

    def _index(self, expr: tree.Index, scope: Scope) -> Term:
        target, index = self.term(expr.target, scope), self.term(expr.index, scope)
        is_list = self._expect(target, ANY_LIST, "only a list has indexes", expr.target.span)
        if not self._expect(index, INT, "an index must be an int", expr.index.span) or not is_list:
            return _FAILED
        type = item_type(target.type)
        if isinstance(index.code, ast.Constant) and isinstance(place := index.code.value, int):
            type = union(
                item
                for option in options(target.type)
                for item in (
                    option.items[place : place + 1]
                    if isinstance(option, Tuple)
                    else [item_type(option)]
                )
            )
            if isinstance(target.type, Tuple):
                if type is NEVER:
                    message = f"index {place} is out of range for {show(target.type)}"
                    return self._mismatch(message, expr.index.span, "indexes count from 0")
                return Term(type, ast.Subscript(target.code, index.code, ast.Load()))
        return Term(type, self.code.call(runtime.item_at, target.code, index.code))

    def _record(self, expr: tree.RecordExpr, scope: Scope) -> Term:
        entries: dict[str, Term] = {}
        for entry in expr.entries:
            name = entry.name.text
            if name in entries:
                self._error("duplicate", f"field `{name}` is given twice", entry.name.span)
            entries[name] = self.term(entry.value, scope)
        type = Record(tuple(Field(name, term.type) for name, term in entries.items()))
        terms = list(entries.values())
        values = list({entry.name.text: entry.value for entry in expr.entries}.values())
        made = self._whole(
            lambda parts: ast.Dict([*map(ast.Constant, entries)], parts), values, terms
        )
        return _strict(type, made, terms)

    def _whole(self, make: _Make, parts: Sequence[tree.Expr], terms: list[Term]) -> ast.expr:
        codes, types = [term.code for term in terms], [term.type for term in terms]
        if growth.may_grow(parts, types):
            return growth.measured(self.code, make, codes, types)
        return make(codes)

    def _comprehension(self, expr: tree.Comprehension, scope: Scope) -> Term:
        source = self.term(expr.source, scope)
        if not self._expect(source, ANY_LIST, "`for` needs a list", expr.source.span):
            source = _FAILED
        variable = {expr.variable.text: item_type(source.type)}
        body = attrs.evolve(self, unnarrowed={**self._unnarrowed, **variable})
        inner: Scope = {**scope, **variable}
        conditions = []
        if expr.condition:
            test = body.test(expr.condition, inner)
            inner, conditions = test.if_true, [test.code]
        item = body.term(expr.item, inner)

        def make(parts: list[ast.expr]) -> ast.expr:
            return code.comprehension(parts[0], expr.variable.text, source.code, conditions)

        if growth.only_selects(expr):
            return _strict(List(item.type), make([item.code]), [source])
        made = growth.measured(self.code, make, [item.code], [item.type])
        return _strict(List(item.type), made, [source])

    def _call(self, expr: tree.Call, scope: Scope) -> Term:
        name = expr.function.text
        arguments = [self.term(argument, scope) for argument in expr.arguments]
        if name not in FUNCTIONS:
            hint = did_you_mean(name, FUNCTIONS) or f"the functions are {', '.join(FUNCTIONS)}"
            return self._error("unknown-name", f"no function `{name}`", expr.function.span, hint)
        if name == "contains" and len(arguments) == 2 and fits(arguments[0].type, ANY_LIST):
            item, wanted = item_type(arguments[0].type), arguments[1].type
            self._comparable(item, wanted, expr.span, *expr.arguments)
        return self._apply(name, FUNCTIONS[name], arguments, expr.span)

    def _apply(self, name: str, meanings: list[Overload], terms: list[Term], span: Span) -> Term:
        types = [term.type for term in terms]
        for meaning in meanings:
            if len(types) == len(meaning.parameters) and all(map(fits, types, meaning.parameters)):
                applied = meaning.apply(self.code, [term.code for term in terms])
                return _strict(meaning.type(types), applied, terms)
        takes = " or ".join(show(Tuple(meaning.parameters)) for meaning in meanings)
        message = f"`{name}` cannot take {show(Tuple(tuple(types)))}"
        return self._mismatch(message, span, _remedy(*types) or f"it takes {takes}")

    def _equality(self, expr: tree.Binary, scope: Scope) -> Test:
        left, right = self.term(expr.left, scope), self.term(expr.right, scope)
        same = differ = scope
        if self._comparable(left.type, right.type, expr.span, expr.left, expr.right):
            for side, other in (expr.left, right.type), (expr.right, left.type):
                same = where_is(same, side, other)
                if other is UNIT or isinstance(other, Text):
                    differ = where_is_not(differ, side, other)
        equal: ast.expr = ast.Compare(left.code, [ast.Eq()], [right.code])
        if confusable(left.type, right.type):
            equal = self.code.call(runtime.equal, left.code, right.code)
        if expr.operator == "=":
            return Test(equal, same, differ)
        return Test(ast.UnaryOp(ast.Not(), equal), differ, same)

    def _is(self, expr: tree.Is, scope: Scope) -> Test:
        try:
            type = self._resolve(expr.type)
        except CompileError as failure:
            self._errors.extend(failure.diagnostics)
            type = NEVER
        # Of a field that only some alternatives have, `a.b is T` asks `a is {b: T}`.
        # Not if T has null: whether a missing field passes would be anyone's guess.
        subject = expr.operand
        while (
            type is not NEVER and not fits(UNIT, type) and (owner := partial_owner(scope, subject))
        ):
            subject, name = owner
            type = Record((Field(name, type),))
        operand = self.term(subject, scope)
        if opaque := variables(type) or variables(
            union(o for o in options(operand.type) if isinstance(o, Variable))
        ):
            name = min(variable.name for variable in opaque)
            self._mismatch(f"`is` cannot test the type parameter `{name}`", expr.span)
            type = NEVER
        self._comparable(operand.type, type, expr.span, subject)
        return Test(
            self.code.call(runtime.matcher(type), operand.code),
            where_is(scope, subject, type),
            where_is_not(scope, subject, type),
        )

    def _comparable(
        self, a: Type, b: Type, span: Span, left: tree.Expr, right: tree.Expr | None = None
    ) -> bool:
        """`kind = "b"` with no such kind is a slip. `"a" = "b"` is merely false, and so is a test
        that an earlier one has already settled, as in `k = "a" and k = "b"`.
        """
        if a is NEVER or b is NEVER:
            return False
        wide_a = union((a, type_at(self._unnarrowed, left)))
        wide_b = union((b, type_at(self._unnarrowed, right))) if right else b
        if isinstance(left, _WRITTEN_OUT) and isinstance(right, _WRITTEN_OUT):
            wide_b = any_strings(b)
        if overlaps(wide_a, wide_b):
            return True
        known = [option.value for option in options(a) if isinstance(option, Text)]
        hint = did_you_mean(b.value, known) if isinstance(b, Text) else ""
        self._mismatch(f"{show(a)} and {show(b)} have no value in common", span, hint)
        return False

    def _expect(self, term: Term, type: Type, rule: str, span: Span) -> bool:
        if not fits(term.type, type):
            self._mismatch(f"{rule}, but this is {show(term.type)}", span, _remedy(term.type))
        return fits(term.type, type)

    def _mismatch(self, message: str, span: Span, hint: str = "") -> Term:
        return self._error("type-mismatch", message, span, hint)

    def _error(self, kind: str, message: str, span: Span, hint: str = "") -> Term:
        self._errors.append(Diagnostic(kind, message, span, hint))
        return _FAILED


_FAILED = Term(NEVER, ast.Constant(None))
_WRITTEN_OUT = (tree.Literal, tree.ListExpr, tree.TupleExpr, tree.RecordExpr)


def _strict(type: Type, made: ast.expr, needs: Sequence[Term]) -> Term:
    """A term that has no value unless all those it needs have one."""
    return Term(NEVER if any(term.type is NEVER for term in needs) else type, made)


def _remedy(*types: Type) -> str:
    if JSON in types:
        return "narrow a json value first, with a test such as `e is int`"
    if any(UNIT in options(type) and type is not UNIT for type in types):
        return "the value may be null: give it a default with `??`"
    return ""
