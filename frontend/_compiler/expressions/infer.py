"""Finds the type of every part of an expression.

A part in error gets the type with no values, which every operation accepts: one mistake makes one
diagnostic. The same goes for a part that no value can reach.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import assert_never

import attrs

from kernel._types import (
    BOOL,
    DATE,
    INT,
    JSON,
    MAX_NESTING,
    NEVER,
    NUMBER,
    STRING,
    UNIT,
    Field,
    List,
    Map,
    Record,
    Text,
    Tuple,
    Type,
    Variable,
    fits,
    map_hint,
    nesting,
    normal_number,
    options,
    overlaps,
    preview,
    shapes,
    show,
    show_key,
    union,
    unwrapped,
    values_of,
    variables,
    widened,
)

from ..diagnostics import CompileError, Diagnostic, Span, did_you_mean
from ..syntax import tree
from ..syntax.habits import WORDS, as_function, write
from .names import Named, TypeTest
from .narrow import (
    THIS,
    Scope,
    either,
    fields_of,
    is_closed,
    partial_owner,
    type_at,
    where_has,
    where_is,
    where_is_not,
    without,
)
from .operations import (
    ALL_FUNCTIONS,
    ANY_LIST,
    ANY_MAP,
    FUNCTIONS,
    NEGATION,
    OPERATORS,
    Overload,
    any_strings,
    item_type,
)
from .records import record_of
from .remedies import as_condition, as_default, as_list, remedy

_WRITTEN_OUT = (tree.Literal, tree.ListExpr, tree.TupleExpr, tree.RecordExpr)
_START_OF_DATE = re.compile(r"([0-9]{4}(-[0-9]{2}){0,2})?")


@attrs.frozen(eq=False, repr=False)
class Typing:
    """A part in error has the type with no values, and every other part still has its own."""

    expression: tree.Expr  # with its names resolved; the keys below are its nodes
    errors: list[Diagnostic]
    types: dict[tree.Expr, Type] = attrs.Factory(dict)  # each node comes after its parts
    owners: dict[tree.Expr, Type] = attrs.Factory(dict)  # of what a field is read from
    bound: dict[tree.Name, Type] = attrs.Factory(dict)  # of the variables of comprehensions
    meanings: dict[tree.Expr, Overload] = attrs.Factory(dict)  # of operators and calls
    tests: dict[tree.Expr, tuple[tree.Expr, Type]] = attrs.Factory(dict)  # what each `is` asks

    @property
    def type(self) -> Type:
        return self.types[self.expression]

    def raise_errors(self) -> None:
        if self.errors:
            raise CompileError(self.errors)


@attrs.frozen(eq=False, repr=False)
class Outcomes:
    """The scope that holds after each outcome of a test."""

    if_true: Scope
    if_false: Scope


@attrs.frozen(eq=False, repr=False)
class Inference:
    _typing: Typing
    _unnarrowed: Scope  # the names in scope, before any test

    def test(self, expr: tree.Expr, scope: Scope) -> Outcomes:
        match expr:
            case tree.Unary(operator="not"):
                inner = self.test(expr.operand, scope)
                found = Outcomes(inner.if_false, inner.if_true)
            case tree.Binary(operator="and"):
                left = self.test(expr.left, scope)
                right = self.test(expr.right, left.if_true)
                found = Outcomes(right.if_true, either(scope, left.if_false, right.if_false))
            case tree.Binary(operator="or"):
                left = self.test(expr.left, scope)
                right = self.test(expr.right, left.if_false)
                found = Outcomes(either(scope, left.if_true, right.if_true), right.if_false)
            case tree.Binary(operator="=" | "!="):
                found = self._equality(expr, scope)
            case tree.Binary(operator="in"):
                found = self._membership(expr, scope)
            case TypeTest():
                found = self._is(expr, scope)
            case _:
                if not fits(type := self.term(expr, scope), BOOL):
                    message = f"a condition must be a bool, but this is {show(type)}"
                    self._mismatch(message, expr.span, as_condition(expr, type))
                return Outcomes(scope, scope)
        self._typing.types[expr] = BOOL
        return found

    def term(self, expr: tree.Expr, scope: Scope) -> Type:
        type = self._term(expr, scope)
        if nesting(type) > MAX_NESTING:
            message = f"this value passes the nesting limit of {MAX_NESTING}"
            type = self._mismatch(message, expr.span)
        self._typing.types[expr] = type
        return type

    def _term(self, expr: tree.Expr, scope: Scope) -> Type:
        match expr:
            case Named():
                return self._constant(expr, scope)
            case tree.Literal():
                return self._literal(expr)
            case tree.Interpolation():
                holes = [self.term(part, scope) for part in expr.parts if not isinstance(part, str)]
                return _strict(STRING, holes)
            case tree.This():
                return self._this(scope, expr.span)
            case tree.Variable(name=name) if name in scope:
                return scope[name]
            case tree.Variable(name=name) if name in WORDS and type_at(scope, expr) is NEVER:
                message = f"there is no `{name}`"
                return self._error("unknown-name", message, expr.span, write(WORDS[name]))
            case tree.Variable():
                return self._field(expr, self._this(scope, expr.span), scope)
            case tree.Access(may_lack=True):
                return self._or_null(expr, scope)
            case tree.Access():
                return self._field(expr, self.term(expr.target, scope), scope)
            case tree.Index():
                return self._index(expr, scope)
            case tree.RecordExpr():
                return self._record(expr, scope)
            case tree.ListExpr() | tree.TupleExpr():
                items = tuple([self.term(item, scope) for item in expr.items])
                type = List(union(items)) if isinstance(expr, tree.ListExpr) else Tuple(items)
                return _strict(type, items)
            case tree.Comprehension():
                return self._comprehension(expr, scope)
            case tree.If():
                test = self.test(expr.condition, scope)
                then = self.term(expr.then, test.if_true)
                return union((then, self.term(expr.otherwise, test.if_false)))
            case tree.Unary(operator="-"):
                return self._apply(expr, "-", NEGATION, [self.term(expr.operand, scope)])
            case tree.Binary(operator="??"):
                value, fallback = self._or_null(expr.left, scope), self.term(expr.right, scope)
                return union((without(value, UNIT), fallback)) if fits(UNIT, value) else value
            case tree.Binary(operator=symbol) if symbol in OPERATORS and symbol != "in":
                operands = [self.term(expr.left, scope), self.term(expr.right, scope)]
                if symbol[0] in "<>" and _misorders_dates(operands):
                    return self._mismatch("a date is written YYYY-MM-DD", expr.span)
                return self._apply(expr, symbol, OPERATORS[symbol], operands)
            case tree.Binary(operator="or") if _is_default(expr.right):
                hint = as_default(expr, self.term(expr.left, scope))
                return self._mismatch("`or` joins conditions, and gives a bool", expr.span, hint)
            case tree.Call():
                return self._call(expr, scope)
            case tree.Unary() | tree.Binary() | tree.Is():
                self.test(expr, scope)
                return BOOL
            case tree.Slice() | tree.Spread():
                raise AssertionError("the resolver leaves none")
            case _:
                assert_never(expr)

    def _or_null(self, expr: tree.Expr, scope: Scope) -> Type:
        """The type of what is tested for null. There, a field that a value lacks is null."""
        if isinstance(expr, tree.Access):
            owner = self._or_null(expr.target, scope)
        elif isinstance(expr, tree.Variable) and partial_owner(scope, expr):
            owner = scope[THIS]
        else:
            return self.term(expr, scope)
        self._typing.types[expr] = self._field(expr, owner, scope, may_lack=True)
        return self._typing.types[expr]

    def _constant(self, expr: Named, scope: Scope) -> Type:
        name = expr.name.partition(".")[0]
        inputs = self._unnarrowed.get(THIS, NEVER)
        owners = (*shapes(inputs), *shapes(scope.get(THIS, NEVER)))
        if not expr.constant.shadows and any(name in fields_of(owner) for owner in owners):
            message = f"`{expr.name}` is both a constant and a field of the value"
            hint = f"write `.{expr.name}` for the field; to use the constant, rename it"
            return self._error("duplicate", message, expr.span, hint)
        return widened(expr.constant.type)

    def _literal(self, expr: tree.Literal) -> Type:
        value = expr.value
        if isinstance(value, str):
            return Text(value)
        if value is None or isinstance(value, bool):
            return UNIT if value is None else BOOL
        try:
            return INT if isinstance(normal_number(value), int) else NUMBER
        except OverflowError as failure:
            return self._error("syntax", str(failure), expr.span)

    def _this(self, scope: Scope, span: Span) -> Type:
        if THIS in scope:
            return scope[THIS]
        message = f"`{span.text}` means nothing here: there is no value to read from"
        return self._error("unknown-name", message, span, 'write a constant, such as 0 or "text"')

    def _field(
        self, expr: tree.Variable | tree.Access, owner: Type, scope: Scope, may_lack: bool = False
    ) -> Type:
        if isinstance(expr, tree.Variable):
            name, span, others = expr.name, expr.span, list(scope)
        else:
            name, span, others = expr.field.text, expr.field.span, []
        self._typing.owners[expr] = owner
        kinds = shapes(owner)
        records = [fields_of(kind) for kind in kinds if isinstance(kind, Record) or fields_of(kind)]
        found = [record[name] for record in records if name in record]
        if len(found) == len(kinds):
            return union(field.reads_as for field in found)
        if found and may_lack and all(map(is_closed, kinds)):
            return union([*(field.reads_as for field in found), UNIT])
        if name == "length" and fits(owner, union([STRING, ANY_LIST])):
            of = expr.target.span.text if isinstance(expr, tree.Access) else "."
            message = f"{show(owner)} has no field `length`"
            return self._error("unknown-name", message, expr.span, write(f"length({of})"))
        if found:
            message = f"not every value of {show(owner)} has a field `{name}`"
            hint = f"narrow it first, with a test such as `{expr.span.text} != null`"
            kind = "unknown-name" if len(found) < len(records) else "type-mismatch"
            return self._error(kind, message, span, hint)
        hint = did_you_mean(name, [*others, *(known for record in records for known in record)])
        match unwrapped(owner):
            case Map():
                hint = f"read a key of a map with brackets: `[{preview(name)}]`"
            case Variable():
                hint = "a type parameter stands for any type: write a record type in its place"
            case shape if shape is JSON:
                hint = f"narrow it first, with a test such as `. is {{{show_key(name)}: string}}`"
            case shape:
                hint = map_hint(shape) or hint
        return self._error("unknown-name", f"{show(owner)} has no field `{name}`", span, hint)

    def _index(self, expr: tree.Index, scope: Scope) -> Type:
        target, index = self.term(expr.target, scope), self.term(expr.index, scope)
        is_map = any(isinstance(shape, Map) for shape in shapes(target))
        if fits(target, ANY_MAP) and (is_map or fits(index, STRING)):
            if not self._expect(index, STRING, "a key must be a string", expr.index.span):
                return NEVER
            return _strict(union([*map(values_of, shapes(target)), UNIT]), [target, index])
        if target is not NEVER and fits(target, STRING):
            self._expect(index, INT, "an index must be an int", expr.index.span)
            return STRING
        rule = "only a list, a string or a map has indexes"
        is_list = self._expect(target, ANY_LIST, rule, expr.target.span)
        if not is_list and fits(index, STRING):
            return NEVER
        if not self._expect(index, INT, "an index must be an int", expr.index.span) or not is_list:
            return NEVER
        match expr.index:
            case tree.Literal(value=int(number) | float(number)):
                place = int(number)
            case tree.Unary(operand=tree.Literal(value=int(number) | float(number))):
                place = -int(number)
            case _:
                return item_type(target)
        type = union(
            union(shape.items[place : place + 1 or None])
            if isinstance(shape, Tuple)
            else item_type(shape)
            for shape in shapes(target)
        )
        if isinstance(unwrapped(target), Tuple) and type is NEVER:
            message = f"index {place} is out of range for {show(target)}"
            return self._mismatch(message, expr.index.span, "the first is 0, and the last -1")
        return type

    def _record(self, expr: tree.RecordExpr, scope: Scope) -> Type:
        names, types = set[str](), list[Type]()
        for entry in expr.entries:
            type = self.term(entry.value, scope)
            if isinstance(entry, tree.Spread):
                if not self._expect(type, ANY_MAP, "`...` needs a record or a map", entry.span):
                    type = NEVER
            elif (name := entry.name.text) in names:
                type = self._error("duplicate", f"field `{name}` is given twice", entry.name.span)
            else:
                names.add(name)
            types.append(type)
        try:
            return _strict(record_of(expr.entries, types), types)
        except OverflowError as failure:
            return self._error("limit", str(failure), expr.span)

    def _comprehension(self, expr: tree.Comprehension, scope: Scope) -> Type:
        source = self.term(expr.source, scope)
        if not fits(source, ANY_LIST):
            message = f"`for` needs a list, but this is {show(source)}"
            hint = as_list(expr.source, source, lambda _: True) or remedy(source)
            source = self._mismatch(message, expr.source.span, hint)
        names = [variable.text for variable in expr.variables]
        types = self._unpacked(expr, item_type(source)) if names[1:] else [item_type(source)]
        self._typing.bound.update(zip(expr.variables, types, strict=True))
        variable = dict(zip(names, types, strict=True))
        body = Inference(self._typing, {**self._unnarrowed, **variable})
        inner: Scope = {**scope, **variable}
        if expr.condition:
            inner = body.test(expr.condition, inner).if_true
        return _strict(List(body.term(expr.item, inner)), [source])

    def _unpacked(self, expr: tree.Comprehension, item: Type) -> list[Type]:
        count, rows = len(expr.variables), list[Sequence[Type]]()
        for shape in shapes(item):
            if isinstance(shape, List):
                rows.append([shape.item] * count)
            elif isinstance(shape, Tuple) and len(shape.items) == count:
                rows.append(shape.items)
            else:
                message = f"each item must have {count} parts, but this is a list of {show(item)}"
                hint = write(f"enumerate({expr.source.span.text})") if count == 2 else ""
                return [self._mismatch(message, expr.source.span, hint)] * count
        return [union(row[place] for row in rows) for place in range(count)]

    def _call(self, expr: tree.Call, scope: Scope) -> Type:
        name, texts = expr.function.text, [argument.span.text for argument in expr.arguments]
        arguments = [self.term(argument, scope) for argument in expr.arguments]
        if name in ("min", "max") and len(arguments) > 2:
            hint = write(f"{name}([{', '.join(texts)}])")
            return self._mismatch(f"`{name}` takes two values, or a list", expr.span, hint)
        if name not in ALL_FUNCTIONS:
            *owner, word = name.split(".")
            if hint := as_function(
                word, owner + texts, is_method=bool(owner), is_known=word in FUNCTIONS
            ):
                return self._error("unknown-name", f"no function `{name}`", expr.span, hint)
            hint = did_you_mean(name, FUNCTIONS) or f"the functions are {', '.join(FUNCTIONS)}"
            return self._error("unknown-name", f"no function `{name}`", expr.function.span, hint)
        if name == "contains" and len(arguments) == 2 and fits(arguments[0], ANY_LIST):
            self._comparable(item_type(arguments[0]), arguments[1], expr.span, *expr.arguments)
        return self._apply(expr, name, ALL_FUNCTIONS[name], arguments)

    def _apply(
        self, expr: tree.Expr, name: str, meanings: list[Overload], types: list[Type]
    ) -> Type:
        for meaning in meanings:
            if meaning.takes(*types):
                self._typing.meanings[expr] = meaning
                return _strict(meaning.type(types), types)
        takes = " or ".join(show(Tuple(meaning.parameters)) for meaning in meanings)
        message = f"`{name}` cannot take {show(Tuple(tuple(types)))}"
        hint = remedy(*types) or f"it takes {takes}"
        if name in ("sort", "min", "max") and types and fits(types[0], List(ANY_MAP)):
            hint = "order them by a key: `[x for _, x in sort([(x.key, x) for x in xs])]`"
        elif isinstance(expr, tree.Call) and types:
            first, rest = expr.arguments[0], types[1:]
            if way := as_list(first, types[0], lambda t: any(m.takes(t, *rest) for m in meanings)):
                return self._mismatch(message, first.span, way)
        elif name == "+" and any(fits(type, STRING) for type in types):
            hint += '\nan f-string puts any value in a text: `f"a {b}"`'
        return self._mismatch(message, expr.span, hint)

    def _membership(self, expr: tree.Binary, scope: Scope) -> Outcomes:
        part, whole = self.term(expr.left, scope), self.term(expr.right, scope)
        self._apply(expr, "in", OPERATORS["in"], [part, whole])
        if isinstance(part, Text) and fits(whole, ANY_MAP):
            return Outcomes(*(where_has(scope, expr.right, part.value, b) for b in (True, False)))
        item = item_type(whole) if fits(whole, ANY_LIST) else NEVER
        if not self._comparable(part, item, expr.span, expr.left, expr.right):
            return Outcomes(scope, scope)
        listed = expr.right.items if isinstance(expr.right, tree.ListExpr) else ()
        sure = [t for t in map(self._typing.types.get, listed) if t is UNIT or isinstance(t, Text)]
        return Outcomes(
            where_is(scope, expr.left, item), where_is_not(scope, expr.left, union(sure))
        )

    def _equality(self, expr: tree.Binary, scope: Scope) -> Outcomes:
        left = (self._or_null if _is_null(expr.right) else self.term)(expr.left, scope)
        right = (self._or_null if _is_null(expr.left) else self.term)(expr.right, scope)
        same = differ = scope
        if self._comparable(left, right, expr.span, expr.left, expr.right):
            for side, other in (expr.left, right), (expr.right, left):
                same = where_is(same, side, other)
                if other is UNIT or isinstance(other, Text):
                    differ = where_is_not(differ, side, other)
        return Outcomes(same, differ) if expr.operator == "=" else Outcomes(differ, same)

    def _is(self, expr: TypeTest, scope: Scope) -> Outcomes:
        # Of a field that only some alternatives have, `a.b is T` asks `a is {b: T}`.
        # Not if T has null, which a missing field reads as.
        subject, type = expr.operand, expr.tested
        while (
            type is not NEVER and not fits(UNIT, type) and (owner := partial_owner(scope, subject))
        ):
            self._typing.types[subject] = type_at(scope, subject)
            subject, name = owner
            type = Record((Field(name, type),))
        operand = (self._or_null if type is UNIT else self.term)(subject, scope)
        opaque = [*variables(type), *(s for s in shapes(operand) if isinstance(s, Variable))]
        if opaque:
            message = f"`is` cannot test the type parameter `{min(v.name for v in opaque)}`"
            type = self._mismatch(message, expr.span)
        self._comparable(operand, type, expr.span, subject)
        self._typing.tests[expr] = subject, type
        return Outcomes(where_is(scope, subject, type), where_is_not(scope, subject, type))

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

    def _expect(self, found: Type, wanted: Type, rule: str, span: Span) -> bool:
        if not fits(found, wanted):
            self._mismatch(f"{rule}, but this is {show(found)}", span, remedy(found))
        return fits(found, wanted)

    def _mismatch(self, message: str, span: Span, hint: str = "") -> Type:
        return self._error("type-mismatch", message, span, hint)

    def _error(self, kind: str, message: str, span: Span, hint: str = "") -> Type:
        self._typing.errors.append(Diagnostic(kind, message, span, hint))
        return NEVER


def _strict(type: Type, needs: Sequence[Type]) -> Type:
    """The type of what has no value unless all that it needs have one."""
    return NEVER if NEVER in needs else type


def _misorders_dates(operands: Sequence[Type]) -> bool:
    """Dates are ordered as strings, which is wrong against a text such as "2030-1-5"."""
    texts = (type.value for type in operands if isinstance(type, Text))
    return DATE in operands and not all(map(_START_OF_DATE.fullmatch, texts))


def _is_default(expr: tree.Expr) -> bool:
    is_bool = isinstance(expr, tree.Literal) and isinstance(expr.value, bool)
    return isinstance(expr, _WRITTEN_OUT) and not (is_bool or isinstance(expr, Named))


def _is_null(expr: tree.Expr) -> bool:
    return type(expr) is tree.Literal and expr.value is None
