"""The syntax tree. Every node starts with its span, and compares by identity.

A node's span covers its tokens, with any parentheses around them, so the formatter needs no other
tree. No tree is deeper than the nesting limit, so recursion over one is safe.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import attrs

from ..diagnostics import CompileError, Span

NodeT = TypeVar("NodeT", bound="Syntax")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(attrs.field,))
@attrs.define(eq=False, repr=False)
class _Frozen:
    """Each subclass is a frozen attrs class."""

    def __init_subclass__(cls) -> None:
        attrs.frozen(cls, eq=False, repr=False, slots=False)


class Syntax(_Frozen):
    span: Span
    depth: int = attrs.field(default=0, kw_only=True)  # of a type or an expression


class Name(Syntax):
    text: str


# Types


class NamedType(Syntax):
    """`int`, `Verdict` or `module.Verdict`."""

    parts: tuple[Name, ...]


class TextType(Syntax):
    value: str


class ListType(Syntax):
    item: TypeSyntax


class TupleType(Syntax):
    """`(A, B)`. As a side of a signature it may also be `()`, `(!A, !B)` or `!A ⊗ !B`."""

    items: tuple[TypeSyntax, ...]


class FieldType(Syntax):
    name: Name
    type: TypeSyntax
    optional: bool
    description: str


class SpreadType(Syntax):
    type: TypeSyntax


class RecordType(Syntax):
    fields: tuple[FieldType | SpreadType, ...]

    @property
    def names(self) -> list[Name]:
        return [field.name for field in self.fields if isinstance(field, FieldType)]


class SumType(Syntax):
    options: tuple[TypeSyntax, ...]


class StreamType(Syntax):
    item: TypeSyntax


class WhereType(Syntax):
    """`base where condition`. The condition's words are `condition.span.text`."""

    base: TypeSyntax
    condition: Expr


class MapType(Syntax):
    """`{[key]: value}`"""

    key: TypeSyntax
    value: TypeSyntax


TypeSyntax: TypeAlias = (
    NamedType
    | TextType
    | ListType
    | TupleType
    | RecordType
    | SumType
    | StreamType
    | WhereType
    | MapType
)


# Expressions


class This(Syntax):
    """`.`"""


class Literal(Syntax):
    """Numbers are finite and unsigned: `-1` is a `Unary`."""

    value: str | int | float | bool | None


class Variable(Syntax):
    """A bare name: a comprehension's variable, a constant, or a field of the value."""

    name: str


class Access(Syntax):
    """`e.field`; `.field` has `This` as its target."""

    target: Expr
    field: Name
    may_lack: bool = False  # `e?.field`


class BareField(Access):
    """What a `Variable` becomes once it is known to name a field of the value."""

    @property
    def name(self) -> str:
        return self.field.text


class Index(Syntax):
    target: Expr
    index: Expr


class ForwardIndex(Index):
    """In a stored program of an edition in which a negative index fails."""


class Slice(Syntax):
    target: Expr
    start: Expr | None
    stop: Expr | None
    step: Expr | None


class Spread(Syntax):
    """`...value`, in a record or a list. A bare `...` has `This` as its value."""

    value: Expr


class Entry(Syntax):
    """`name: value`. A lone `name` has a `Variable` as its value. Names may repeat."""

    name: Name
    value: Expr


class RecordExpr(Syntax):
    entries: tuple[Entry | Spread, ...]


class ListExpr(Syntax):
    items: tuple[Expr, ...]


class TupleExpr(Syntax):
    items: tuple[Expr, ...]


class Comprehension(Syntax):
    """`[item for variables in source if condition]`. Several variables take each item apart."""

    item: Expr
    variables: tuple[Name, ...]
    source: Expr
    condition: Expr | None


class If(Syntax):
    condition: Expr
    then: Expr
    otherwise: Expr


class Unary(Syntax):
    operator: str  # not -
    operand: Expr


class Binary(Syntax):
    operator: str  # one spelling each: or and = != < <= > >= in, not in, ?? + - * / %
    left: Expr
    right: Expr


class Is(Syntax):
    operand: Expr
    type: TypeSyntax


class Call(Syntax):
    """A call of a function, or a use of a generic process, which may be `module.name`."""

    function: Name
    arguments: tuple[Expr, ...]


class Interpolation(Syntax):
    """An f-string: its decoded text, and the expressions of its holes."""

    parts: tuple[str | Expr, ...]


Expr: TypeAlias = (
    This
    | Literal
    | Variable
    | Access
    | Index
    | Slice
    | Spread
    | RecordExpr
    | ListExpr
    | TupleExpr
    | Comprehension
    | If
    | Unary
    | Binary
    | Is
    | Call
    | Interpolation
)


# Wiring


class Reference(Syntax):
    """`a.b.c` or `a.b@port`. Which parts are modules, and which fields, the checker decides."""

    parts: tuple[Name, ...]
    port: Name | None


class Argument(Syntax):
    label: Name | None
    value: Expr


class Stage(Syntax):
    """A stage's word and its arguments. A policy, or a process's name, is an expression."""

    word: str
    arguments: tuple[Argument, ...]

    @property
    def labels(self) -> list[str | None]:
        return [argument.label.text if argument.label else None for argument in self.arguments]


class Chain(Syntax):
    """`a ; b ; c`. The parser writes `X.field` as `X ; map(field)`, except in a `Reference`."""

    elements: tuple[Element, ...]


class Tensor(Syntax):
    """`(a ⊗ b)`, or a lone chain in parentheses."""

    branches: tuple[Element, ...]


Element: TypeAlias = Reference | Stage | Chain | Tensor | Call


class Spawn(Syntax):
    process: Reference | Call
    ends: tuple[Reference, ...]


# Protocols


class Step(Syntax):
    word: str  # send recv
    type: TypeSyntax
    alias: Name | None


class Branch(Syntax):
    label: Name
    session: Session


class Choice(Syntax):
    branches: tuple[Branch, ...]


class Session(Syntax):
    steps: tuple[Step, ...]
    ending: Name | Choice  # `loop`, `end` or a choice


class Protocol(Syntax):
    name: Name
    session: Session


# Declarations


class Configured(Syntax):
    """`agent`, `python`, `human` or `tool`, with its settings."""

    word: str
    settings: tuple[Entry, ...]


class Plumb(Syntax):
    parameters: tuple[Name, ...]
    statements: tuple[Let | Spawn | Element, ...]


class Parameter(Syntax):
    """`name: type` is a constant, and `name: type -> outputs` a process."""

    name: Name
    type: TypeSyntax
    outputs: TypeSyntax | None


class Let(Syntax):
    name: Name
    inputs: TypeSyntax
    outputs: TypeSyntax
    body: Element | Configured | Plumb | Parameter | Protocol  # the checker makes the last two
    type_parameters: tuple[Name, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    is_generic: bool = False  # it has a list of either kind, even an empty one

    @property
    def signature(self) -> Span:
        return self.inputs.span.to(self.outputs.span)


class Const(Syntax):
    name: Name
    type: TypeSyntax | None
    value: Expr


class TypeDeclaration(Syntax):
    name: Name
    type: TypeSyntax


class Use(Syntax):
    """`use "path"`, or `use name`."""

    target: str
    quoted: bool

    @property
    def name(self) -> str:
        return os.path.splitext(os.path.basename(self.target))[0]

    @property
    def key(self) -> str:
        return f'"{self.target}"' if self.quoted else self.target


Declaration: TypeAlias = Let | TypeDeclaration | Const | Protocol | Use


class Module(Syntax):
    declarations: tuple[Declaration, ...]

    @property
    def uses(self) -> list[Use]:
        return [use for use in self.declarations if isinstance(use, Use)]


Used: TypeAlias = Mapping[Use, Module | CompileError]  # what each leads to, or why it does not


def nodes_in(fields: Iterable[object]) -> Iterator[Syntax]:
    for field in fields:
        if isinstance(field, Syntax):
            yield field
        elif isinstance(field, tuple):
            yield from nodes_in(field)


def children(node: Syntax) -> Iterator[Syntax]:
    return nodes_in(fields(node).values())


def inside(syntax: object) -> Iterator[Syntax]:
    """Every node of a tree, each before its parts."""
    pending = [syntax]
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            pending += reversed(node)
        elif isinstance(node, Syntax):
            yield node
            pending += reversed(fields(node).values())


def fields(node: Syntax) -> dict[str, Any]:
    """In order, without the span and the depth that every node has."""
    names: tuple[str, ...] = node.__match_args__
    return {name: getattr(node, name) for name in names[1:]}


def rebuilt(node: NodeT, span: Span, change: Callable[[Syntax], Syntax]) -> NodeT:
    """A node like this one, with each of its children changed."""
    names: tuple[str, ...] = node.__match_args__
    parts = []
    for name in names[1:]:
        if isinstance(part := getattr(node, name), Syntax):
            part = change(part)
        elif isinstance(part, tuple):
            part = tuple([each if isinstance(each, str) else change(each) for each in part])
        parts.append(part)
    return type(node)(span, *parts, depth=node.depth)


def select(field: Name) -> Stage:
    """The `map(.field)` that `.field` stands for."""
    argument = Argument(field.span, None, Access(field.span, This(field.span), field))
    return Stage(field.span, "map", (argument,))


def joined(names: Sequence[Name]) -> Name:
    """`module.name` as one name, whatever stands between its parts in the source."""
    return Name(names[0].span.to(names[-1].span), ".".join(name.text for name in names))
