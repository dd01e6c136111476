"""From the lossless tree to the syntax tree, which has one form for each meaning."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import attrs

from kernel._types import MAX_NESTING

from ..diagnostics import CompileError, Diagnostic, Span, error
from . import tree
from .concrete import Branch, Broken, File
from .limits import too_deep
from .tokens import RESERVED, Lexeme

Parts: TypeAlias = list[Any]  # a rule's lexemes and nodes, in source order
NodeT = TypeVar("NodeT", bound=tree.Syntax)

_CONSTANTS = {"true": True, "false": False, "null": None}
# In an expression, none of these can be a bare name.
EXPRESSION_WORDS = {*_CONSTANTS, "not", "and", "or", "if", "then", "else", "is", "for", "in"}


def desugar(file: File) -> tuple[tree.Module, list[Diagnostic]]:
    """The sound declarations, and the first error of each other one."""
    declarations, problems = [], []
    for declaration in file.declarations:
        if isinstance(declaration, Broken):
            problems.append(declaration.problem)
            continue
        try:
            declarations.append(_node(declaration))
        except CompileError as failure:
            problems += failure.diagnostics
    return tree.Module(Span(file.source, 0, 0), tuple(declarations)), problems


def _node(root: Branch) -> Any:
    """Branches nest past any limit until a rule refuses them, so this does not recurse."""
    rules = _Rules()
    rule, rest, made = root.rule, iter(root.parts), list[Any]()
    above = []
    while True:
        for part in rest:
            if isinstance(part, Branch):
                above.append((rule, rest, made))
                rule, rest, made = part.rule, iter(part.parts), []
                break
            made.append(part)
        else:
            node = getattr(rules, rule)(made)
            if not above:
                return node
            rule, rest, made = above.pop()
            made.append(node)


class _Rules:
    """One method for each rule of the grammar."""

    def use(self, parts: Parts) -> tree.Use:
        quoted = parts[1].type == "STRING"
        return tree.Use(_span(parts), _string(parts[1]) if quoted else str(parts[1]), quoted)

    def type_declaration(self, parts: Parts) -> tree.TypeDeclaration:
        return tree.TypeDeclaration(_span(parts), *_nodes(parts))

    def const(self, parts: Parts) -> tree.Const:
        name, *declared, value = _nodes(parts)
        return tree.Const(_span(parts), _operand(name), declared[0] if declared else None, value)

    def let(self, parts: Parts) -> tree.Let:
        name = _unreserved(parts[1], "a process")
        generic = [part for part in parts if isinstance(part, tuple)]
        types = next((names for kind, names in generic if kind == "<"), ())
        parameters = next((names for kind, names in generic if kind == "("), ())
        takes, gives, body = _nodes(parts[2:])
        return tree.Let(_span(parts), name, takes, gives, body, types, parameters, bool(generic))

    def type_parameters(self, parts: Parts) -> tuple[str, tuple[Any, ...]]:
        return parts[0], _nodes(parts)

    parameters = type_parameters

    def parameter(self, parts: Parts) -> tree.Parameter:
        name, type, *outputs = _nodes(parts)
        name = _unreserved(name, "a parameter") if outputs else _operand(name)
        return tree.Parameter(_span(parts), name, type, outputs[0] if outputs else None)

    def configured(self, parts: Parts) -> tree.Configured:
        return tree.Configured(_span(parts), str(parts[0]), _nodes(parts))

    def plumb(self, parts: Parts) -> tree.Plumb:
        brace = parts.index("{")
        parameters = tuple(_unreserved(name, "a parameter") for name in _nodes(parts[:brace]))
        return tree.Plumb(_span(parts), parameters, _nodes(parts[brace:]))

    def name(self, parts: Parts) -> tree.Name:
        return tree.Name(parts[0].span, str(parts[0]))

    def key(self, parts: Parts) -> tree.Name:
        return tree.Name(parts[0].span, _string(parts[0]))

    quoted = key

    # Protocols

    def protocol(self, parts: Parts) -> tree.Protocol:
        return tree.Protocol(_span(parts), _unreserved(parts[1], "a protocol"), parts[3])

    def session(self, parts: Parts) -> tree.Session:
        last = parts[-1]
        ending = last if isinstance(last, tree.Choice) else self.name([last])
        return tree.Session(_span(parts), _nodes(parts[:-1]), ending)

    def step(self, parts: Parts) -> tree.Step:
        return tree.Step(_span(parts), str(parts[0]), parts[1], parts[3] if parts[2:] else None)

    def choice(self, parts: Parts) -> tree.Choice:
        return tree.Choice(_span(parts), _nodes(parts))

    def branch(self, parts: Parts) -> tree.Branch:
        return tree.Branch(_span(parts), *_nodes(parts))

    # Wiring

    def spawn(self, parts: Parts) -> tree.Spawn:
        return tree.Spawn(_span(parts), parts[1], _nodes(parts[2:]))

    def chain(self, parts: Parts) -> tree.Chain:
        return tree.Chain(_span(parts), _nodes(parts))

    def selection(self, parts: Parts) -> tree.Chain:
        return tree.Chain(_span(parts), (parts[0], *map(select, _nodes(parts[1:]))))

    def tensor(self, parts: Parts) -> tree.Element:
        branches: tuple[tree.Element, ...] = _nodes(parts)
        return branches[0] if len(branches) == 1 else tree.Tensor(_span(parts), branches)

    def path(self, parts: Parts) -> tree.Reference:
        return tree.Reference(_span(parts), _nodes(parts), None)

    def port(self, parts: Parts) -> tree.Reference:
        return tree.Reference(_span(parts), parts[0].parts, parts[2])

    def stage(self, parts: Parts) -> tree.Stage:
        return tree.Stage(_span(parts), str(parts[0]), _nodes(parts))

    def argument(self, parts: Parts) -> tree.Argument:
        return tree.Argument(_span(parts), parts[0] if parts[1:] else None, parts[-1])

    def application(self, parts: Parts) -> tree.Call:
        bracket = parts.index("(")
        names = self.name(parts), *_nodes(parts[:bracket])
        return _nest(tree.Call, parts, joined(names), _nodes(parts[bracket:]))

    # Types

    def where_type(self, parts: Parts) -> tree.WhereType:
        return _nest(tree.WhereType, parts, *_nodes(parts))

    def map_type(self, parts: Parts) -> tree.MapType:
        return _nest(tree.MapType, parts, *_nodes(parts))

    def streams(self, parts: Parts) -> tree.TupleType:
        return _nest(tree.TupleType, parts, _nodes(parts))

    def stream(self, parts: Parts) -> tree.StreamType:
        return tree.StreamType(_span(parts), parts[1], depth=parts[1].depth)

    def sum_type(self, parts: Parts) -> tree.SumType:
        return _nest(tree.SumType, parts, _nodes(parts))

    def named_type(self, parts: Parts) -> tree.NamedType:
        return tree.NamedType(_span(parts), _nodes(parts))

    def text_type(self, parts: Parts) -> tree.TextType:
        return tree.TextType(_span(parts), _string(parts[0]))

    def list_type(self, parts: Parts) -> tree.ListType:
        return _nest(tree.ListType, parts, parts[1])

    def tuple_type(self, parts: Parts) -> tree.Syntax:
        return _parenthesised(tree.TupleType, parts)

    def record_type(self, parts: Parts) -> tree.RecordType:
        return _nest(tree.RecordType, parts, _nodes(parts))

    def field(self, parts: Parts) -> tree.FieldType:
        name, type = _nodes(parts)
        optional, said = parts[1] == "?", "" if parts[-1] is type else _string(parts[-1])
        return tree.FieldType(_span(parts), name, type, optional, said, depth=type.depth)

    # Expressions

    def conditional(self, parts: Parts) -> tree.If:
        return _nest(tree.If, parts, *_nodes(parts))

    def either(self, parts: Parts) -> tree.Expr:
        return _balanced("or", _nodes(parts))

    def both(self, parts: Parts) -> tree.Expr:
        return _balanced("and", _nodes(parts))

    def default(self, parts: Parts) -> tree.Expr:
        return _balanced("??", _nodes(parts))

    def sum(self, parts: Parts) -> tree.Expr:
        # Regrouping can change how floats round, so only a row too long to nest is regrouped.
        if len(parts[::2]) > MAX_NESTING // 2 and "-" not in parts:
            return _balanced("+", _nodes(parts))
        total: tree.Expr = parts[0]
        for operator, term in zip(parts[1::2], parts[2::2], strict=True):
            total = self.binary([total, operator, term])
        return total

    def unary(self, parts: Parts) -> tree.Unary:
        return _nest(tree.Unary, parts, str(parts[0]), parts[1])

    def binary(self, parts: Parts) -> tree.Binary:
        return _nest(tree.Binary, parts, parts[1].replace("==", "="), *_nodes(parts))

    def type_test(self, parts: Parts) -> tree.Is:
        return _nest(tree.Is, parts, *_nodes(parts))

    def this(self, parts: Parts) -> tree.This:
        return tree.This(_span(parts))

    def own_field(self, parts: Parts) -> tree.Access:
        dot, name = parts
        if dot.span.end != name.span.start:
            message = f"expected an operator, found `{name.text}`"
            raise error("syntax", message, name.span, f"a field is written `.{name.text}`")
        return _nest(tree.Access, parts, tree.This(dot.span), name)

    def variable(self, parts: Parts) -> tree.Variable:
        return tree.Variable(parts[0].span, _operand(parts[0], "stand for a field").text)

    def number(self, parts: Parts) -> tree.Literal:
        (token,) = parts
        if math.isinf(float(token)):
            raise error("syntax", "this number is too large", token.span, "stay under 1e308")
        value = int(token.lstrip("0") or "0") if token.isdigit() else float(token)
        return tree.Literal(token.span, value)

    def string(self, parts: Parts) -> tree.Literal:
        return tree.Literal(_span(parts), _string(parts[0]))

    def interpolation(self, parts: Parts) -> tree.Interpolation:
        pieces: list[str | tree.Expr] = []
        for part in parts:
            if isinstance(part, tree.Syntax):
                pieces.append(cast(tree.Expr, part))
            elif part.type == "F_TEXT":
                raw = parts[0] == 'f"""'
                pieces.append(part[0] if part in ("{{", "}}") else _decoded(part, 0, raw=raw))
        return _nest(tree.Interpolation, parts, tuple(pieces))

    def constant(self, parts: Parts) -> tree.Literal:
        return tree.Literal(_span(parts), _CONSTANTS[parts[0]])

    def access(self, parts: Parts) -> tree.Access:
        return _nest(tree.Access, parts, *_nodes(parts))

    def index(self, parts: Parts) -> tree.Index:
        return _nest(tree.Index, parts, *_nodes(parts))

    def call(self, parts: Parts) -> tree.Call:
        return _nest(tree.Call, parts, parts[0], _nodes(parts[1:]))

    def module_call(self, parts: Parts) -> tree.Call:
        module, name, *arguments = _nodes(parts)
        if not isinstance(module, tree.Variable):
            hint = f"a function comes before its arguments: `{name.text}(x)`"
            raise error("syntax", "a value has no methods", name.span, hint)
        names = tree.Name(module.span, module.name), name
        return _nest(tree.Call, parts, joined(names), tuple(arguments))

    def tuple_expr(self, parts: Parts) -> tree.Syntax:
        return _parenthesised(tree.TupleExpr, parts)

    def list_expr(self, parts: Parts) -> tree.ListExpr:
        return _nest(tree.ListExpr, parts, _nodes(parts))

    def comprehension(self, parts: Parts) -> tree.Comprehension:
        return _nest(tree.Comprehension, parts, *(*_nodes(parts), None)[:4])

    def record_expr(self, parts: Parts) -> tree.RecordExpr:
        return _nest(tree.RecordExpr, parts, _nodes(parts))

    def entry(self, parts: Parts) -> tree.Entry:
        value = parts[2] if parts[1:] else self.variable(parts)
        return tree.Entry(_span(parts), parts[0], value, depth=value.depth)


def select(field: tree.Name) -> tree.Stage:
    """The `map(.field)` that `.field` stands for."""
    argument = tree.Argument(
        field.span, None, tree.Access(field.span, tree.This(field.span), field)
    )
    return tree.Stage(field.span, "map", (argument,))


def _span(parts: Parts) -> Span:
    first: Span = parts[0].span
    return first.to(parts[-1].span)


def _nodes(parts: Parts) -> tuple[Any, ...]:
    return tuple(part for part in parts if isinstance(part, tree.Syntax))


def _nest(node: Callable[..., NodeT], parts: Parts, *fields: object) -> NodeT:
    depth = 1 + max((child.depth for child in _nodes(parts)), default=0)
    if depth > MAX_NESTING:
        raise too_deep(_span(parts), "each bracket or operator is a level: split it into parts")
    return node(_span(parts), *fields, depth=depth)


def _parenthesised(node: Callable[..., tree.Syntax], parts: Parts) -> tree.Syntax:
    items: tuple[tree.Syntax, ...] = _nodes(parts)
    if len(items) == 1:
        return attrs.evolve(items[0], span=_span(parts))
    return _nest(node, parts, items)


def _balanced(operator: str, operands: tuple[tree.Expr, ...]) -> tree.Expr:
    """The operator is associative, so a long row of it need not count as deep nesting."""
    if len(operands) == 1:
        return operands[0]
    middle = (len(operands) + 1) // 2
    sides = [_balanced(operator, operands[:middle]), _balanced(operator, operands[middle:])]
    return _nest(tree.Binary, sides, operator, *sides)


def _unreserved(name: tree.Name, what: str) -> tree.Name:
    if name.text in RESERVED:
        message = f"`{name.text}` is a word of the language, and cannot name {what}"
        raise error("syntax", message, name.span, "choose another name")
    return name


def _operand(name: tree.Name, role: str = "name a constant") -> tree.Name:
    if name.text in EXPRESSION_WORDS:
        hint = f"in an expression, `{name.text}` cannot {role}"
        raise error("syntax", f"expected an expression, found `{name.text}`", name.span, hint)
    return name


def joined(names: Sequence[tree.Name]) -> tree.Name:
    """`module.name` as one name, whatever stands between its parts in the source."""
    return tree.Name(_span(list(names)), ".".join(name.text for name in names))


def _string(token: Lexeme) -> str:
    raw = token.startswith('"""')
    return _decoded(token, 3 if raw else 1, raw=raw)


def _decoded(token: Lexeme, quotes: int, *, raw: bool) -> str:
    try:
        text = token[quotes : len(token) - quotes]
        value: str = text if raw else json.loads(f'"{text}"')
        value.encode()
    except json.JSONDecodeError as problem:
        at = token.span.start + quotes - 1 + problem.pos
        raise error(
            "syntax",
            "this string has an escape or a control character that JSON does not allow",
            Span(token.span.source, at, at + 1),
            'write `\\\\` for a backslash and `\\t` for a tab, or use a raw `"""` string',
        ) from None
    except UnicodeEncodeError:
        message = "this string holds half of a surrogate pair"
        raise error("syntax", message, token.span, "write the character itself") from None
    return value
