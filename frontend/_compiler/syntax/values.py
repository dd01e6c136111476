"""The grammar of types and expressions, with one method for each rule.

`until` is the word or sign that the caller waits for, where that decides how a token is read.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable

import attrs

from kernel._types import MAX_NESTING

from ..diagnostics import Span, error
from . import tree
from .cursor import Cursor
from .habits import as_function, as_type, write
from .limits import too_deep
from .tokens import COMPARISONS, EXPRESSION_WORDS, Lexeme
from .tree import NodeT

_OR, _AND, _NOT, _COMPARISON, _DEFAULT, _SUM, _PRODUCT, _SIGN = range(1, 9)  # loosest first
_LEVELS = {
    **dict.fromkeys(["or", "||"], _OR),
    **dict.fromkeys(["and", "&&"], _AND),
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    "??": _DEFAULT,
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/%", _PRODUCT),
}
_SPELLINGS = {"||": "or", "&&": "and", "==": "=", "===": "=", "!==": "!="}
_CONSTANTS = {"true": True, "false": False, "null": None}
_AFTER_OPERANDS = {*_LEVELS, "then", "else", ",", ")", "]", "}"} - {"-"}  # and before none
_IN_A_SIGNATURE = {*_LEVELS, ".", "[", "|", "⊗", "where"} - {"is", "in"}


class Values(Cursor):
    _depth = 0  # of calls of `expression`: prefixes nest without brackets

    def name(self) -> tree.Name:
        if self.token.type == "NAME":
            return tree.Name(self.token.span, str(self.advance()))
        return self.missing("a name")

    def missing(self, *wanted: str) -> tree.Name:
        self.fail(*wanted)
        end = self.last.span.end
        return tree.Name(Span(self.last.span.source, end, end), "")

    def label(self) -> tree.Name:
        if self.token.type == "STRING":
            return tree.Name(self.token.span, self.string())
        self.expected.append("a string")
        return self.name()

    def key(self) -> tree.Name:
        """What follows a dot."""
        return self.name() if self.token.before else self.label()

    def string(self) -> str:
        raw = self.token.startswith('"""')
        return self._decoded(self.advance(), 3 if raw else 1, raw=raw)

    def bare(self, name: tree.Name, role: str) -> tree.Name:
        """A name that stands alone in expressions."""
        if name.text in EXPRESSION_WORDS:
            message = f"expected an expression, found `{name.text}`"
            hint = f"in an expression, `{name.text}` cannot {role}"
            self.refuse(error("syntax", message, name.span, hint))
        return name

    def _instead(self, start: Span, message: str, code: str) -> None:
        """Refuse all since `start`, which is how another language says `code`."""
        self.refuse(error("syntax", message, self.since(start), write(code)))

    # Types

    def type(self, until: str = "") -> tree.TypeSyntax:
        start = self.token.span
        if self.token != "!":
            return self._sum_type(until)
        streams = [self._stream(until)]
        while self.take_any(("⊗", "*"), "⊗"):
            streams.append(self._stream(until))
        if streams[1:]:
            return nested(tree.TupleType, self.since(start), tuple(streams))
        return streams[0]

    def _stream(self, until: str) -> tree.StreamType:
        start = self.token.span
        self.expect("!")
        item = self._sum_type(until)
        return tree.StreamType(self.since(start), item, depth=item.depth)

    def _sum_type(self, until: str) -> tree.TypeSyntax:
        """A `where` covers the whole sum on its left."""
        start, whole = self.token.span, self.simple_type()
        while True:
            options = [whole]
            while self.take_any(("|", "+"), "|"):
                options.append(self.simple_type())
            if options[1:]:
                whole = nested(tree.SumType, self.since(start), tuple(options))
            if self.token == "&":
                parts = [whole]
                while self.take("&"):
                    parts.append(self.simple_type())
                spreads = ", ".join(f"...{part.span.text}" for part in parts)
                self._instead(start, "records are joined by spreading them", f"{{ {spreads} }}")
            if not self.take("where"):
                return whole
            condition = self.expression(until)
            whole = nested(tree.WhereType, self.since(start), whole, condition)

    def simple_type(self, until: str = "") -> tree.TypeSyntax:
        start, type = self.token.span, self._plain_type(until)
        if self.token in ("[", "<") and not self.token.before:
            parts = [part.span.text for part in self.bracketed(self.token, self.type)]
            code = as_type(type.span.text, parts)
            self._instead(start, "a type takes no arguments", code if parts else f"[{code}]")
        return type

    def _plain_type(self, until: str) -> tree.TypeSyntax:
        token, start = self.token, self.token.span
        if token.type == "STRING":
            return tree.TextType(start, self.string())
        if token == "[":
            item = self._enclosed(self.type)
            return nested(tree.ListType, self.since(start), item)
        if token == "(":
            return self._parenthesised(tree.TupleType, start, self.bracketed("(", self.type))
        if token == "{":
            return self._record_type()
        parts = [self.name() if token.type == "NAME" else self.missing("a type")]
        while not (until == "." and self._ends_step()) and self.take("."):
            parts.append(self.name())
        return tree.NamedType(self.since(start), tuple(parts))

    def _ends_step(self) -> bool:
        """In a protocol, only a dot that touches both its words is that of `module.Type`."""
        word = self.peek()
        is_name = word.type == "NAME" and word not in ("send", "recv", "loop", "end")
        return bool(not is_name or self.token.before or word.before)

    def _record_type(self) -> tree.RecordType | tree.MapType:
        start = self.token.span
        self.open("{")
        if not self.at("["):
            fields = self.rest_of_list([], self._field, "}")
            return nested(tree.RecordType, self.since(start), fields)
        if self.peek(2) == ":":
            label = self.peek().span.to(self.peek(3).span)
            self.refuse(error("syntax", "a map's key has no name", label, write("string")))
        key = self._enclosed(self.type)
        self.expect(":")
        value = self.type()
        self.take(",")
        self.close("}")
        return nested(tree.MapType, self.since(start), key, value)

    def _field(self) -> tree.FieldType | tree.SpreadType:
        if self.token == "...":
            start, type = self.advance().span, self.type()
            return tree.SpreadType(self.since(start), type, depth=type.depth)
        name, optional = self.label(), self.take("?")
        self.expect(":")
        type = self.type()
        self.expected.append("a string")
        said = self.string() if self.token.type == "STRING" else ""
        return tree.FieldType(self.since(name.span), name, type, optional, said, depth=type.depth)

    # Expressions

    def expression(self, until: str = "", loosest: int = 0) -> tree.Expr:
        """By precedence climbing. After an operator's row, only a looser one may follow."""
        self._depth += 1
        if self._depth > 2 * MAX_NESTING + 1:
            raise too_deep(self.token.span)
        start, left, done = self.token.span, *self._prefixed(until, loosest)
        while loosest < (level := self._level()) < done:
            if self.token == until == "=" and self._is_before_body():
                break
            if self.take("is"):
                is_negated, type = self.token == "not" and self.advance(), self._sum_type(until)
                if is_negated:
                    code = f"not {left.span.text} is {as_type(type.span.text)}"
                    self._instead(start, "`not` goes before the whole test", code)
                left = nested(tree.Is, self.since(start), left, type)
            else:
                operators, operands = list[str](), [left]
                while self._level() == level and not (operators and level == _COMPARISON):
                    operator = "not " * self.take("not") + self.take_any(_LEVELS, "an operator")
                    operators.append(_SPELLINGS.get(operator, operator))
                    operands.append(self.expression(until, level))
                left = _row(level, operators, operands)
            done = level
        self.expected += ("and", "or") if level else ("an operator",)
        if not loosest and (self.token == "?" or self.token == "if" != until):
            self._refuse_conditional(left, until)
        self._depth -= 1
        return left

    def _level(self) -> int:
        is_not_in = self.token == "not" and self.peek() == "in"
        return _COMPARISON if is_not_in else _LEVELS.get(self.token, 0)

    def _refuse_conditional(self, first: tree.Expr, until: str) -> None:
        """`a if c else b`, or `c ? a : b`."""
        is_python, second = self.advance() == "if", self.expression("else")
        self.expect("else" if is_python else ":")
        condition, then = (second, first) if is_python else (first, second)
        code = f"if {condition.span.text} then {then.span.text} else "
        code += self.expression(until).span.text
        self._instead(first.span, "a conditional starts with `if`", code)

    def _is_before_body(self) -> bool:
        """Whether this `=` ends a signature. After a `where`, it could also be a comparison."""
        if self.peek().type != "NAME" or self.peek() == "not":
            return False
        after = 4 if self.peek(2) == "." else 2
        after = self.past_bracket(after) if self.peek(after) == "(" else after
        return self.peek(after) not in _IN_A_SIGNATURE

    def _prefixed(self, until: str, loosest: int) -> tuple[tree.Expr, int]:
        """An operand, and the level of the prefix that it has."""
        token, start = self.token, self.token.span
        if token == "if" and not loosest:
            self.expect("if")
            condition = self.expression("then")
            self.expect("then")
            then = self.expression("else")
            self.expect("else")
            otherwise = self.expression(until)
            return nested(tree.If, self.since(start), condition, then, otherwise), 0
        if token == "-" or (token == "not" and loosest <= _NOT):
            self.expect(token)
            level = _SIGN if token == "-" else _NOT
            operand = self.expression(until, level)
            return nested(tree.Unary, self.since(start), str(token), operand), level
        if token == "!":
            self.advance()
            operand = self.expression(until, _SIGN)
            code = f"not {operand.span.text}"
            is_alone = loosest <= _NOT and self._level() < _NOT
            self._instead(start, "`!` marks a stream", code if is_alone else f"({code})")
            return operand, _SIGN
        return self._suffixed(self._atom(until)), _SIGN

    def _suffixed(self, target: tree.Expr) -> tree.Expr:
        while self.token in (".", "[") or (self.token == "?" and self._is_optional_access()):
            if self.token == "[":
                target = self._subscript(target)
                continue
            if may_lack := self.advance() == "?":
                self.advance()
            field = self.key()
            if self.token != "(" or self.last.type == "STRING":
                target = nested(tree.Access, self.since(target.span), target, field, may_lack)
            elif isinstance(target, tree.Variable):
                target = self.call(tree.joined([tree.Name(target.span, target.name), field]))
            else:
                texts = [each.span.text for each in (target, *self.call(field).arguments)]
                hint = as_function(field.text, texts, is_method=True, is_known=True)
                self.refuse(
                    error("syntax", "a value has no methods", self.since(target.span), hint)
                )
        return target

    def _is_optional_access(self) -> bool:
        return self.peek() == "." and not (self.token.before or self.peek().before)

    def _subscript(self, target: tree.Expr) -> tree.Index | tree.Slice:
        self.open("[")
        bounds = [None if self.token == ":" else self.expression()]
        while len(bounds) < 3 and self.take(":"):
            bounds.append(None if self.token in (":", "]") else self.expression())
        self.close("]")
        if len(bounds) == 1:
            return nested(tree.Index, self.since(target.span), target, *bounds)
        return nested(tree.Slice, self.since(target.span), target, *[*bounds, None][:3])

    def _atom(self, until: str) -> tree.Expr:
        token, start = self.token, self.token.span
        if token in _CONSTANTS:
            return tree.Literal(start, _CONSTANTS[self.take_any(_CONSTANTS, "an expression")])
        if token.type == "NAME":
            name = self.name()
            return self.call(name) if self.token == "(" else self._variable(name)
        if token.type == "STRING":
            return tree.Literal(start, self.string())
        if token.type == "NUMBER":
            return self._number()
        if token.type == "F_START":
            return self._interpolation()
        if token == ".":
            return self._this(until)
        if token == "(":
            items = self.bracketed("(", self.expression, needs_one=True)
            return self._parenthesised(tree.TupleExpr, start, items)
        if token == "[":
            return self._list()
        if token == "{":
            entries = self.bracketed("{", lambda: self._spread() or self.entry())
            return nested(tree.RecordExpr, self.since(start), entries)
        return self._variable(self.missing("an expression"))

    def _variable(self, name: tree.Name) -> tree.Variable:
        return tree.Variable(name.span, self.bare(name, "stand for a field").text)

    def call(self, function: tree.Name) -> tree.Call:
        arguments = self.bracketed("(", self._operand)
        return nested(tree.Call, self.since(function.span), function, arguments)

    def _operand(self) -> tree.Expr:
        """As an argument, a comprehension needs no brackets."""
        item = self.expression()
        return self._comprehension(item) if self.token == "for" else item

    def _this(self, until: str) -> tree.Expr:
        """`.`, or `.field`."""
        this, word = tree.This(self.advance().span), self.token
        is_keyword = word in ("and", "or", "is", until) and self.peek() not in _AFTER_OPERANDS
        if word.type not in ("NAME", "STRING") or word.before or is_keyword:
            return this
        field = self.label()
        return nested(tree.Access, self.since(this.span), this, field)

    def _list(self) -> tree.ListExpr | tree.Comprehension:
        start = self.token.span
        self.open("[")
        first = [] if self.at("]") else [self._spread() or self.expression("for")]
        if not first or isinstance(first[0], tree.Spread) or not self.at("for"):
            items = self.rest_of_list(first, lambda: self._spread() or self.expression(), "]")
            return nested(tree.ListExpr, self.since(start), items)
        whole = self._comprehension(first[0])
        self.close("]")
        return attrs.evolve(whole, span=self.since(start))

    def _comprehension(self, item: tree.Expr) -> tree.Comprehension:
        start = self.token.span
        self.expect("for")
        if (bracket := self.token) in ("(", "["):
            names = ", ".join(name.text for name in self.bracketed(bracket, self.name))
            self._instead(bracket.span, "the variables of a `for` have no brackets", names)
        variables = [self.name()]
        while self.take(","):
            variables.append(self.name())
        self.expect("in")
        source = self.expression("if")
        condition = self.expression() if self.take("if") else None
        if self.token == "for":
            outer, rest = self.since(start).text, self.token.span
            self._comprehension(item)
            code = f"...flatten([{item.span.text} {self.since(rest).text}] {outer})"
            is_listed = self.unclosed[-1] == "["
            self._instead(item.span, "a list has one `for`", code if is_listed else code[3:])
        span = self.since(item.span)
        return nested(tree.Comprehension, span, item, tuple(variables), source, condition)

    def _spread(self) -> tree.Spread | None:
        if (dots := self.token) == "*":
            while self.token == "*":
                self.advance()
            self._instead(dots.span, "a spread is three dots", "...")
        elif dots == "...":
            self.advance()
        else:
            return None
        value = tree.This(dots.span) if self.token in (",", "}", "]") else self.expression()
        return tree.Spread(self.since(dots.span), value, depth=value.depth)

    def entry(self) -> tree.Entry:
        is_quoted, name = self.token.type == "STRING", self.label()
        if is_quoted or self.at(":"):
            self.expect(":")
            value = self.expression()
        else:
            value = self._variable(name)
        return tree.Entry(self.since(name.span), name, value, depth=value.depth)

    def _number(self) -> tree.Literal:
        token = self.advance()
        if math.isinf(float(token)):
            self.refuse(error("syntax", "this number is too large", token.span, "stay under 1e308"))
            return tree.Literal(token.span, 0)
        value = int(token.lstrip("0") or "0") if token.isdigit() else float(token)
        return tree.Literal(token.span, value)

    def _interpolation(self) -> tree.Interpolation:
        self.open(quote := self.token)
        pieces: list[str | tree.Expr] = []
        while self.token.type == "F_TEXT" or self.token == "{":
            if self.token.type == "SIGN":
                pieces.append(self._enclosed(self.expression, "{}"))
            elif self.token in ("{{", "}}"):
                pieces.append(self.advance()[0])
            else:
                pieces.append(self._decoded(self.advance(), 0, raw=quote == 'f"""'))
        self.close(quote[1:])
        return nested(tree.Interpolation, self.since(quote.span), tuple(pieces))

    def _decoded(self, token: Lexeme, quotes: int, *, raw: bool) -> str:
        try:
            text = token[quotes : len(token) - quotes]
            value: str = text if raw else json.loads(f'"{text}"')
            value.encode()
            return value
        except json.JSONDecodeError as problem:
            at = token.span.start + quotes - 1 + problem.pos
            span = Span(token.span.source, at, at + 1)
            message = "this string has an escape or a control character that JSON does not allow"
            hint = 'write `\\\\` for a backslash and `\\t` for a tab, or use a raw `"""` string'
        except UnicodeEncodeError:
            span, hint = token.span, "write the character itself"
            message = "this string holds half of a surrogate pair"
        self.refuse(error("syntax", message, span, hint))
        return ""

    def _enclosed(self, rule: Callable[[], NodeT], brackets: str = "[]") -> NodeT:
        self.open(brackets[0])
        inner = rule()
        self.close(brackets[1])
        return inner

    def _parenthesised(
        self, many: Callable[..., NodeT], start: Span, items: tuple[NodeT, ...]
    ) -> NodeT:
        """One thing in parentheses is that thing, with a wider span."""
        if len(items) == 1:
            return attrs.evolve(items[0], span=self.since(start))
        return nested(many, self.since(start), items)


def nested(node: Callable[..., NodeT], span: Span, *fields: object) -> NodeT:
    """A node that is one level deeper than its parts."""
    depth = 1 + max((part.depth for part in tree.nodes_in(fields)), default=0)
    if depth > MAX_NESTING:
        raise too_deep(span, "each bracket or operator is a level: split it into parts")
    return node(span, *fields, depth=depth)


def _row(level: int, operators: list[str], operands: list[tree.Expr]) -> tree.Expr:
    # Regrouping can change how floats round, so only a sum too long to nest is regrouped.
    is_long_sum = len(operands) > MAX_NESTING // 2 and {*operators} == {"+"}
    if level in (_OR, _AND, _DEFAULT) or is_long_sum:
        return _balanced(operators[0], operands)
    left = operands[0]
    for operator, right in zip(operators, operands[1:], strict=True):
        left = nested(tree.Binary, left.span.to(right.span), operator, left, right)
    return left


def _balanced(operator: str, operands: list[tree.Expr]) -> tree.Expr:
    """The operator is associative, so a long row of it need not count as deep nesting."""
    if len(operands) == 1:
        return operands[0]
    middle = (len(operands) + 1) // 2
    left, right = _balanced(operator, operands[:middle]), _balanced(operator, operands[middle:])
    return nested(tree.Binary, left.span.to(right.span), operator, left, right)
