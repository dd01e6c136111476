"""Puts the constants and types that an expression names in their places, and removes its sugar.

What comes out means the same without a scope, so the analysis and `explore` can read it. In it,
every `Variable` is a comprehension's.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import attrs

from kernel._types import NEVER, Json, Type, bare

from ..diagnostics import CompileError, Diagnostic
from ..syntax import tree

THIS = "."  # the name of the input, beside those of variables
UNKNOWN = ...  # the value of a parameter, while its body is checked where it is written


@attrs.frozen(eq=False, repr=False)
class Constant:
    type: Type
    value: Json
    # It hides a field of its name, and is no duplicate: for a field behind a type parameter.
    shadows: bool = False


# Both may raise `CompileError`. A constant's name is `name` or `module.name`.
Resolve: TypeAlias = Callable[[tree.TypeSyntax], Type]
Constants: TypeAlias = Callable[[str], Constant | None]


class Named(tree.Literal):
    """A constant, where its name stood. Its value may be any JSON."""

    name: str
    constant: Constant


class TypeTest(tree.Is):
    tested: Type


@attrs.frozen(eq=False, repr=False)
class Resolver:
    _resolve: Resolve
    _constants: Constants
    _errors: list[Diagnostic]

    def resolved(self, node: Any, bound: frozenset[str] = frozenset()) -> Any:
        """A node with nothing to replace inside it is kept, and a new one keeps the old span."""
        match node := _desugared(node):
            case tree.Variable(span, name) if name not in bound:
                parts = tree.This(span), tree.Name(span, name)
                return self._named(node, name) or tree.BareField(span, *parts, depth=node.depth)
            case tree.Access(target=tree.Variable(name=module)) if module not in bound:
                if named := self._named(node, f"{module}.{node.field.text}"):
                    return named
            case Named() | TypeTest():
                return node
            case tree.Is():
                operand = self.resolved(node.operand, bound)
                return TypeTest(node.span, operand, node.type, self._type(node.type))
            case tuple():
                resolved = tuple([self.resolved(each, bound) for each in node])
                return node if resolved == node else resolved
        if not isinstance(node, tree.Syntax):
            return node
        changes = {}
        for name, old in tree.fields(node).items():
            names = bound
            if isinstance(node, tree.Comprehension) and name != "source":
                names |= {variable.text for variable in node.variables}
            if (new := self.resolved(old, names)) is not old:
                changes[name] = new
        return attrs.evolve(node, **changes) if changes else node

    def _named(self, node: tree.Expr, name: str) -> Named | None:
        try:
            constant = self._constants(name)
        except CompileError as failure:
            self._errors.extend(failure.diagnostics)
            constant = Constant(NEVER, None)
        if constant is None:
            return None
        value = None if constant.value is UNKNOWN else constant.value
        return Named(node.span, value, name, constant)

    def _type(self, syntax: tree.TypeSyntax) -> Type:
        try:
            return self._resolve(syntax)
        except CompileError as failure:
            self._errors.extend(failure.diagnostics)
            return NEVER


def _desugared(node: Any) -> Any:
    match node:
        case tree.Slice(span, target, start, stop, step):
            bounds = (bound or tree.Literal(span, None) for bound in (start, stop, step))
            return tree.Call(span, tree.Name(span, "[:]"), (target, *bounds), depth=node.depth)
        case tree.Binary(span, "not in"):
            return tree.Unary(span, "not", attrs.evolve(node, operator="in"), depth=node.depth)
        case tree.ListExpr(span, items) if any(isinstance(item, tree.Spread) for item in items):
            lists = [
                item.value if isinstance(item, tree.Spread) else tree.ListExpr(item.span, (item,))
                for item in items
            ]
            whole = tree.ListExpr(span, tuple(lists))
            return tree.Call(span, tree.Name(span, "flatten"), (whole,), depth=node.depth)
    return node


def place_of(expr: tree.Syntax) -> tuple[str | int, ...] | None:
    """`THIS` or a variable, and the steps to a part of it, if the expression only reads that."""
    match expr:
        case tree.This():
            return (THIS,)
        case tree.Variable(name=name):
            return (name,)
        case tree.Access(_, target, tree.Name(text=step)) | tree.Index(
            _, target, tree.Literal(value=str(step) | int(step))
        ):
            owner = place_of(target)
            return None if owner is None or (isinstance(step, int) and step < 0) else (*owner, step)
    return None


def is_constant(expr: tree.Expr) -> bool:
    """Whether a resolved expression reads nothing but the variables that it binds itself."""
    bound: set[tree.Syntax] = set()
    for node in tree.inside(expr):
        if isinstance(node, tree.Comprehension):
            scope = tree.inside((node.item, node.condition))
            names = {variable.text for variable in node.variables}
            bound.update(n for n in scope if isinstance(n, tree.Variable) and n.name in names)
        elif isinstance(node, tree.This | tree.Variable) and node not in bound:
            return False
    return True


def has_value(syntax: tree.Expr) -> bool:
    """Whether every constant in a resolved expression is known."""
    constants = (node.constant for node in tree.inside(syntax) if isinstance(node, Named))
    return all(constant.value is not UNKNOWN for constant in constants)


def spelling(syntax: object) -> Hashable:
    """Equal for resolved expressions that differ only in layout, or in the names of constants."""
    match syntax:
        case tree.Access(_, target, field):
            return spelling(target), field.text
        case Named() if not has_value(syntax):
            return Named, syntax.name
        case tree.Literal():
            return repr(syntax.value)  # Python holds that `True == 1`
        case TypeTest():
            return spelling(syntax.operand), bare(syntax.tested)
        case tree.Syntax():
            return type(syntax), *map(spelling, tree.fields(syntax).values())
        case tuple():
            return tuple(map(spelling, syntax))
    return syntax
