"""Finds the type of every part of an expression.

A part in error gets the type with no values, which every operation accepts: one mistake makes one
diagnostic. The same goes for a part that no value can reach.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, assert_never

import attrs

from kernel import _types as types
from kernel._types import BOOL, INT, NEVER, STRING, UNIT, List, Text, Type, fits, show, union

from ..diagnostics import Diagnostic, Span, did_you_mean
from ..syntax import tree
from ..syntax.habits import WORDS, as_function, write
from . import narrow, operations
from .names import THIS, Named, TypeTest
from .narrow import Scope, fields_of, type_at, where_is, where_is_not, without
from .operations import ALL_FUNCTIONS, ANY_LIST, ANY_MAP, FUNCTIONS, OPERATORS, Overload, item_type

_Outcomes: TypeAlias = tuple[Scope, Scope]  # those that hold if a test is true, and if it is false

_WRITTEN_OUT = (tree.Literal, tree.ListExpr, tree.TupleExpr, tree.RecordExpr)
_START_OF_DATE = re.compile(r"([0-9]{4}(-[0-9]{2}){0,2})?")
_EMPTY: dict[Type, str] = {BOOL: "false", STRING: '""', types.NUMBER: "0", ANY_LIST: "[]"}
_AS_LISTS: list[tuple[Type, str, Type]] = [
    (ANY_MAP, "keys({})", STRING),
    (STRING, 'split({}, "")', STRING),
    (List(BOOL), "[if x then 1 else 0 for x in {}]", INT),
    (List(types.NUMBER), '[f"{{x}}" for x in {}]', STRING),
]


@attrs.frozen(eq=False, repr=False)
class Typing:
    """A part in error has the type with no values, and every other part still has its own."""

    expression: tree.Expr  # with its names resolved; the keys below are its nodes
    errors: list[Diagnostic]
    types: dict[tree.Expr, Type] = attrs.Factory(dict)  # each node comes after its parts
    bound: dict[tree.Name, Type] = attrs.Factory(dict)  # of the variables of comprehensions
    meanings: dict[tree.Expr, Overload] = attrs.Factory(dict)  # of operators and calls
    tests: dict[tree.Expr, tuple[tree.Expr, Type]] = attrs.Factory(dict)  # what each `is` asks


@attrs.frozen(eq=False, repr=False)
class Inference:
    _typing: Typing
    _unnarrowed: Scope  # the names in scope, before any test

    def test(self, expr: tree.Expr, scope: Scope) -> _Outcomes:
        match expr:
            case tree.Unary(operator="not"):
                if_false, if_true = self.test(expr.operand, scope)
            case tree.Binary(operator="and"):
                undecided, decided = self.test(expr.left, scope)
                if_true, if_false = self.test(expr.right, undecided)
                if_false = narrow.either(scope, decided, if_false)
            case tree.Binary(operator="or"):
                decided, undecided = self.test(expr.left, scope)
                if_true, if_false = self.test(expr.right, undecided)
                if_true = narrow.either(scope, decided, if_true)
            case tree.Binary(operator="=" | "!="):
                if_true, if_false = self._equality(expr, scope)
            case tree.Binary(operator="in"):
                if_true, if_false = self._membership(expr, scope)
            case TypeTest():
                if_true, if_false = self._is(expr, scope)
            case _:
                if not fits(type := self.term(expr, scope), BOOL):
                    message = f"a condition must be a bool, but this is {show(type)}"
                    self._mismatch(message, expr.span, _as_condition(expr, type))
                return scope, scope
        self._typing.types[expr] = BOOL
        return if_true, if_false

    def term(self, expr: tree.Expr, scope: Scope) -> Type:
        type = self._term(expr, scope)
        if types.nesting(type) > types.MAX_NESTING:
            message = f"this value passes the nesting limit of {types.MAX_NESTING}"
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
            case tree.This() if THIS not in scope:
                message = f"`{expr.span.text}` means nothing here: there is no value to read from"
                hint = 'write a constant, such as 0 or "text"'
                return self._error("unknown-name", message, expr.span, hint)
            case tree.This():
                return scope[THIS]
            case tree.Variable(name=name):
                return scope[name]
            case tree.BareField() if _is_foreign(expr, scope):
                message, hint = f"there is no `{expr.name}`", write(WORDS[expr.name])
                return self._error("unknown-name", message, expr.span, hint)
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
                type = List(union(items)) if isinstance(expr, tree.ListExpr) else types.Tuple(items)
                return _strict(type, items)
            case tree.Comprehension():
                return self._comprehension(expr, scope)
            case tree.If():
                if_true, if_false = self.test(expr.condition, scope)
                return union((self.term(expr.then, if_true), self.term(expr.otherwise, if_false)))
            case tree.Unary(operator="-"):
                return self._apply(expr, "-", operations.NEGATION, [self.term(expr.operand, scope)])
            case tree.Binary(operator="??"):
                value, fallback = self._or_null(expr.left, scope), self.term(expr.right, scope)
                return union((without(value, UNIT), fallback)) if fits(UNIT, value) else value
            case tree.Binary(operator=symbol) if symbol in OPERATORS and symbol != "in":
                operands = [self.term(expr.left, scope), self.term(expr.right, scope)]
                if symbol[0] in "<>" and _misorders_dates(operands):
                    return self._mismatch("a date is written YYYY-MM-DD", expr.span)
                return self._apply(expr, symbol, OPERATORS[symbol], operands)
            case tree.Binary(operator="or") if _is_default(expr.right):
                hint = _as_default(expr, self.term(expr.left, scope))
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
        if not isinstance(expr, tree.Access) or _is_foreign(expr, scope):
            return self.term(expr, scope)
        owner = self._or_null(expr.target, scope)
        self._typing.types[expr] = self._field(expr, owner, scope, may_lack=True)
        return self._typing.types[expr]

    def _constant(self, expr: Named, scope: Scope) -> Type:
        name = expr.name.partition(".")[0]
        inputs = self._unnarrowed.get(THIS, NEVER)
        owners = (*types.shapes(inputs), *types.shapes(scope.get(THIS, NEVER)))
        if not expr.constant.shadows and any(name in fields_of(owner) for owner in owners):
            message = f"`{expr.name}` is both a constant and a field of the value"
            hint = f"write `.{expr.name}` for the field; to use the constant, rename it"
            return self._error("duplicate", message, expr.span, hint)
        return types.widened(expr.constant.type)

    def _literal(self, expr: tree.Literal) -> Type:
        value = expr.value
        if isinstance(value, str):
            return Text(value)
        if value is None or isinstance(value, bool):
            return UNIT if value is None else BOOL
        try:
            return INT if isinstance(types.normal_number(value), int) else types.NUMBER
        except OverflowError as failure:
            return self._error("syntax", str(failure), expr.span)

    def _field(self, expr: tree.Access, owner: Type, scope: Scope, may_lack: bool = False) -> Type:
        name, span, is_bare = expr.field.text, expr.field.span, isinstance(expr, tree.BareField)
        kinds = types.shapes(owner)
        owners = (kind for kind in kinds if isinstance(kind, types.Record) or kind is types.FILE)
        records = list(map(fields_of, owners))
        found = [record[name] for record in records if name in record]
        if len(found) == len(kinds):
            return union(field.reads_as for field in found)
        if found and may_lack and all(map(narrow.is_closed, kinds)):
            return union([*(field.reads_as for field in found), UNIT])
        if name == "length" and fits(owner, union([STRING, ANY_LIST])):
            of = THIS if is_bare else expr.target.span.text
            message = f"{show(owner)} has no field `length`"
            return self._error("unknown-name", message, expr.span, write(f"length({of})"))
        if found:
            message = f"not every value of {show(owner)} has a field `{name}`"
            hint = f"narrow it first, with a test such as `{expr.span.text} != null`"
            kind = "unknown-name" if len(found) < len(records) else "type-mismatch"
            return self._error(kind, message, span, hint)
        others = scope if is_bare else ()
        hint = did_you_mean(name, [*others, *(known for record in records for known in record)])
        match types.unwrapped(owner):
            case types.Map():
                hint = f"read a key of a map with brackets: `[{types.preview(name)}]`"
            case types.Variable():
                hint = "a type parameter stands for any type: write a record type in its place"
            case shape if shape is types.JSON:
                test = f". is {{{types.show_key(name)}: string}}"
                hint = f"narrow it first, with a test such as `{test}`"
            case shape:
                hint = types.map_hint(shape) or hint
        return self._error("unknown-name", f"{show(owner)} has no field `{name}`", span, hint)

    def _index(self, expr: tree.Index, scope: Scope) -> Type:
        target, index = self.term(expr.target, scope), self.term(expr.index, scope)
        is_map = any(isinstance(shape, types.Map) for shape in types.shapes(target))
        if fits(target, ANY_MAP) and (is_map or fits(index, STRING)):
            if not self._expect(index, STRING, "a key must be a string", expr.index.span):
                return NEVER
            values = map(types.values_of, types.shapes(target))
            return _strict(union([*values, UNIT]), [target, index])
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
            if isinstance(shape, types.Tuple)
            else item_type(shape)
            for shape in types.shapes(target)
        )
        if isinstance(types.unwrapped(target), types.Tuple) and type is NEVER:
            message = f"index {place} is out of range for {show(target)}"
            return self._mismatch(message, expr.index.span, "the first is 0, and the last -1")
        return type

    def _record(self, expr: tree.RecordExpr, scope: Scope) -> Type:
        names, given = set[str](), list[Type]()
        for entry in expr.entries:
            type = self.term(entry.value, scope)
            if isinstance(entry, tree.Spread):
                if not self._expect(type, ANY_MAP, "`...` needs a record or a map", entry.span):
                    type = NEVER
            elif (name := entry.name.text) in names:
                type = self._error("duplicate", f"field `{name}` is given twice", entry.name.span)
            else:
                names.add(name)
            given.append(type)
        try:
            return _strict(operations.record_of(expr.entries, given), given)
        except OverflowError as failure:
            return self._error("limit", str(failure), expr.span)

    def _comprehension(self, expr: tree.Comprehension, scope: Scope) -> Type:
        source = self.term(expr.source, scope)
        if not fits(source, ANY_LIST):
            message = f"`for` needs a list, but this is {show(source)}"
            hint = _as_list(expr.source, source, lambda _: True) or _remedy(source)
            source = self._mismatch(message, expr.source.span, hint)
        names = [variable.text for variable in expr.variables]
        given = self._unpacked(expr, item_type(source)) if names[1:] else [item_type(source)]
        self._typing.bound.update(zip(expr.variables, given, strict=True))
        variable = dict(zip(names, given, strict=True))
        body = Inference(self._typing, {**self._unnarrowed, **variable})
        inner: Scope = {**scope, **variable}
        if expr.condition:
            inner, _ = body.test(expr.condition, inner)
        return _strict(List(body.term(expr.item, inner)), [source])

    def _unpacked(self, expr: tree.Comprehension, item: Type) -> list[Type]:
        count, rows = len(expr.variables), list[Sequence[Type]]()
        for shape in types.shapes(item):
            if (row := types.items_of(shape, count)) is None:
                message = f"each item must have {count} parts, but this is a list of {show(item)}"
                hint = write(f"enumerate({expr.source.span.text})") if count == 2 else ""
                return [self._mismatch(message, expr.source.span, hint)] * count
            rows.append(row)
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
        self, expr: tree.Expr, name: str, meanings: list[Overload], given: list[Type]
    ) -> Type:
        for meaning in meanings:
            if meaning.takes(*given):
                self._typing.meanings[expr] = meaning
                return _strict(meaning.type(given), given)
        takes = " or ".join(show(types.Tuple(meaning.parameters)) for meaning in meanings)
        message = f"`{name}` cannot take {show(types.Tuple(tuple(given)))}"
        hint = _remedy(*given) or f"it takes {takes}"
        if name in ("sort", "min", "max") and given and fits(given[0], List(ANY_MAP)):
            hint = "order them by a key: `[x for _, x in sort([(x.key, x) for x in xs])]`"
        elif isinstance(expr, tree.Call) and given:
            first, rest = expr.arguments[0], given[1:]
            if way := _as_list(first, given[0], lambda t: any(m.takes(t, *rest) for m in meanings)):
                return self._mismatch(message, first.span, way)
        elif name == "+" and any(fits(type, STRING) for type in given):
            hint += '\nan f-string puts any value in a text: `f"a {b}"`'
        return self._mismatch(message, expr.span, hint)

    def _membership(self, expr: tree.Binary, scope: Scope) -> _Outcomes:
        part, whole = self.term(expr.left, scope), self.term(expr.right, scope)
        self._apply(expr, "in", OPERATORS["in"], [part, whole])
        if isinstance(part, Text) and fits(whole, ANY_MAP):
            has = partial(narrow.where_has, scope, expr.right, part.value)
            return has(True), has(False)
        item = item_type(whole) if fits(whole, ANY_LIST) else NEVER
        if not self._comparable(part, item, expr.span, expr.left, expr.right):
            return scope, scope
        listed = expr.right.items if isinstance(expr.right, tree.ListExpr) else ()
        sure = [t for t in map(self._typing.types.get, listed) if t is UNIT or isinstance(t, Text)]
        return where_is(scope, expr.left, item), where_is_not(scope, expr.left, union(sure))

    def _equality(self, expr: tree.Binary, scope: Scope) -> _Outcomes:
        left = (self._or_null if _is_null(expr.right) else self.term)(expr.left, scope)
        right = (self._or_null if _is_null(expr.left) else self.term)(expr.right, scope)
        same = differ = scope
        if self._comparable(left, right, expr.span, expr.left, expr.right):
            for side, other in (expr.left, right), (expr.right, left):
                same = where_is(same, side, other)
                if other is UNIT or isinstance(other, Text):
                    differ = where_is_not(differ, side, other)
        return (same, differ) if expr.operator == "=" else (differ, same)

    def _is(self, expr: TypeTest, scope: Scope) -> _Outcomes:
        # Of a field that only some alternatives have, `a.b is T` asks `a is {b: T}`.
        # Not if T has null, which a missing field reads as.
        subject, type = expr.operand, expr.tested
        while type is not NEVER and not fits(UNIT, type) and narrow.is_partial(scope, subject):
            assert isinstance(subject, tree.Access)
            self._typing.types[subject] = type_at(scope, subject)
            type, subject = types.Record((types.Field(subject.field.text, type),)), subject.target
        operand = (self._or_null if type is UNIT else self.term)(subject, scope)
        held = [shape for shape in types.shapes(operand) if isinstance(shape, types.Variable)]
        if opaque := [*types.variables(type), *held]:
            message = f"`is` cannot test the type parameter `{min(v.name for v in opaque)}`"
            type = self._mismatch(message, expr.span)
        self._comparable(operand, type, expr.span, subject)
        self._typing.tests[expr] = subject, type
        return where_is(scope, subject, type), where_is_not(scope, subject, type)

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
            wide_b = operations.any_strings(b)
        if types.overlaps(wide_a, wide_b):
            return True
        known = [option.value for option in types.options(a) if isinstance(option, Text)]
        hint = did_you_mean(b.value, known) if isinstance(b, Text) else ""
        self._mismatch(f"{show(a)} and {show(b)} have no value in common", span, hint)
        return False

    def _expect(self, found: Type, wanted: Type, rule: str, span: Span) -> bool:
        if not fits(found, wanted):
            self._mismatch(f"{rule}, but this is {show(found)}", span, _remedy(found))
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
    return types.DATE in operands and not all(map(_START_OF_DATE.fullmatch, texts))


def _is_foreign(expr: tree.Access, scope: Scope) -> bool:
    """Whether it is another language's word, such as `None`, and no field."""
    if not isinstance(expr, tree.BareField) or expr.name not in WORDS:
        return False
    owners = types.shapes(scope.get(THIS, NEVER))
    return not any(owner is types.JSON or expr.name in fields_of(owner) for owner in owners)


def _is_default(expr: tree.Expr) -> bool:
    is_bool = isinstance(expr, tree.Literal) and isinstance(expr.value, bool)
    return isinstance(expr, _WRITTEN_OUT) and not (is_bool or isinstance(expr, Named))


def _is_null(expr: tree.Expr) -> bool:
    return type(expr) is tree.Literal and expr.value is None


# Hints for a value of the wrong type, which other languages would convert.


def _remedy(*given: Type) -> str:
    if types.JSON in given:
        return "narrow a json value first, with a test such as `e is int`"
    if any(UNIT in types.options(type) and type is not UNIT for type in given):
        return "the value may be null: give it a default with `??`"
    return next(filter(None, map(types.map_hint, given)), "")


def _as_condition(expr: tree.Expr, type: Type) -> str:
    code = _is_set(expr.span.text, type)
    return write(code) if code and not isinstance(expr, tree.If) else _remedy(type)


def _as_default(expr: tree.Binary, type: Type) -> str:
    """For `value or default`."""
    value, default = expr.left.span.text, expr.right.span.text
    if UNIT in types.options(type):
        return write(f"{value} ?? {default}")
    code = _is_set(value, type)
    return code and write(f"if {code} then {value} else {default}")


def _as_list(expr: tree.Expr, type: Type, will_do: Callable[[Type], bool]) -> str:
    text = expr.span.text
    if isinstance(expr, tree.Comprehension) and expr.item.span.start == expr.span.start:
        text = f"[{text}]"
    for given, code, item in _AS_LISTS:
        if fits(type, given) and will_do(List(item)):
            return write(code.format(text))
    return ""


def _is_set(text: str, type: Type) -> str:
    is_nullable = UNIT in types.options(type)
    for kind, empty in _EMPTY.items():
        if fits(without(type, UNIT), kind):
            return text + f" ?? {empty}" * is_nullable + f" != {empty}" * (kind is not BOOL)
    return f"{text} != null" * is_nullable
