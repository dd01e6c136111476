"""The syntax tree. Every node starts with its span, and compares by identity.

No tree is deeper than the nesting limit, so recursion over one is safe.
"""

from __future__ import annotations

from typing import TypeAlias

import attrs

from .._diagnostics import Span

_node = attrs.frozen(eq=False, repr=False, getstate_setstate=False)


@_node
class Syntax:
    span: Span
    depth: int = attrs.field(default=0, kw_only=True)  # of a type or an expression


@_node
class Name(Syntax):
    text: str


# Types


@_node
class NamedType(Syntax):
    """`int`, `Verdict` or `module.Verdict`."""

    parts: tuple[Name, ...]


@_node
class TextType(Syntax):
    value: str


@_node
class ListType(Syntax):
    item: TypeSyntax


@_node
class TupleType(Syntax):
    """`(A, B)`. As a side of a signature it may also be `()`, `(!A, !B)` or `!A ⊗ !B`."""

    items: tuple[TypeSyntax, ...]


@_node
class FieldType(Syntax):
    name: Name
    type: TypeSyntax
    optional: bool


@_node
class RecordType(Syntax):
    fields: tuple[FieldType, ...]


@_node
class SumType(Syntax):
    options: tuple[TypeSyntax, ...]


@_node
class StreamType(Syntax):
    item: TypeSyntax


TypeSyntax: TypeAlias = (
    NamedType | TextType | ListType | TupleType | RecordType | SumType | StreamType
)


# Expressions


@_node
class This(Syntax):
    """`.`"""


@_node
class Literal(Syntax):
    """Numbers are finite and unsigned: `-1` is a `Unary`."""

    value: str | int | float | bool | None


@_node
class Variable(Syntax):
    """A bare name: a comprehension's variable, or else a field of the value."""

    name: str


@_node
class Access(Syntax):
    """`e.field`; `.field` has `This` as its target."""

    target: Expr
    field: Name


@_node
class Index(Syntax):
    target: Expr
    index: Expr


@_node
class Entry(Syntax):
    """`name: value`. A lone `name` has a `Variable` as its value. Names may repeat."""

    name: Name
    value: Expr


@_node
class RecordExpr(Syntax):
    entries: tuple[Entry, ...]


@_node
class ListExpr(Syntax):
    items: tuple[Expr, ...]


@_node
class TupleExpr(Syntax):
    items: tuple[Expr, ...]


@_node
class Comprehension(Syntax):
    """`[item for variable in source if condition]`"""

    item: Expr
    variable: Name
    source: Expr
    condition: Expr | None


@_node
class If(Syntax):
    condition: Expr
    then: Expr
    otherwise: Expr


@_node
class Unary(Syntax):
    operator: str  # not -
    operand: Expr


@_node
class Binary(Syntax):
    operator: str  # one spelling each: or and = != < <= > >= ?? + - * / %
    left: Expr
    right: Expr


@_node
class Is(Syntax):
    operand: Expr
    type: TypeSyntax


@_node
class Call(Syntax):
    function: Name
    arguments: tuple[Expr, ...]


Expr: TypeAlias = (
    This
    | Literal
    | Variable
    | Access
    | Index
    | RecordExpr
    | ListExpr
    | TupleExpr
    | Comprehension
    | If
    | Unary
    | Binary
    | Is
    | Call
)


# Wiring


@_node
class Reference(Syntax):
    """`a.b.c` or `a.b@port`. Which parts are modules, and which fields, the checker decides."""

    parts: tuple[Name, ...]
    port: Name | None


@_node
class Argument(Syntax):
    label: Name | None
    value: Expr


@_node
class Stage(Syntax):
    """A stage's word and its arguments. A process or a policy is named by an expression."""

    word: str
    arguments: tuple[Argument, ...]


@_node
class Chain(Syntax):
    """`a ; b ; c`. The parser writes `X.field` as `X ; map(field)`, except in a `Reference`."""

    elements: tuple[Element, ...]


@_node
class Tensor(Syntax):
    branches: tuple[Element, ...]


Element: TypeAlias = Reference | Stage | Chain | Tensor


@_node
class Spawn(Syntax):
    process: Reference
    ends: tuple[Reference, ...]


# Declarations


@_node
class Configured(Syntax):
    """`agent`, `python`, `human` or `tool`, with its settings."""

    word: str
    settings: tuple[Entry, ...]


@_node
class Plumb(Syntax):
    parameters: tuple[Name, ...]
    statements: tuple[Let | Spawn | Element, ...]


@_node
class Let(Syntax):
    name: Name
    inputs: TypeSyntax
    outputs: TypeSyntax
    body: Stage | Configured | Plumb


@_node
class TypeDeclaration(Syntax):
    name: Name
    type: TypeSyntax


@_node
class Use(Syntax):
    """`use "path"`, or `use name`."""

    target: str
    quoted: bool


@_node
class Module(Syntax):
    declarations: tuple[Let | TypeDeclaration | Use, ...]
