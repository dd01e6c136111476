"""Python functions made from syntax trees, so that no text of a program is ever read as code."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import attrs

from kernel._types import Json


@attrs.frozen(eq=False, repr=False)
class Code:
    """The globals of one generated function: only what it is given to call."""

    _globals: dict[str, Any] = attrs.field(factory=lambda: {"__builtins__": {}})

    def call(self, function: Callable[..., Json], *arguments: ast.expr) -> ast.expr:
        name = f"f{id(function)}"
        self._globals[name] = function
        return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])

    def function(self, parameter: str, body: ast.expr) -> Callable[[Json], Json]:
        tree = ast.fix_missing_locations(ast.Expression(_lambda(parameter, body)))
        made: Callable[[Json], Json] = eval(compile(tree, "<expression>", "eval"), self._globals)
        return made


def variable(name: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    """The prefix keeps a program's names apart from Python's and from the globals."""
    return ast.Name(f"${name}", context())


def field(target: ast.expr, name: str, optional: bool) -> ast.expr:
    if optional:
        return ast.Call(ast.Attribute(target, "get", ast.Load()), [ast.Constant(name)], [])
    return ast.Subscript(target, ast.Constant(name), ast.Load())


def default(value: ast.expr, fallback: ast.expr) -> ast.expr:
    # Not `:=`, which Python forbids in the source of a comprehension.
    held = variable("?")
    is_null = ast.Compare(held, [ast.Is()], [ast.Constant(None)])
    return ast.Call(_lambda("?", ast.IfExp(is_null, fallback, held)), [value], [])


def comprehension(item: ast.expr, name: str, source: ast.expr, tests: list[ast.expr]) -> ast.expr:
    # In a function of its own: Python 3.13 inlines comprehensions, and crashes on a deep nest.
    loop = ast.comprehension(variable(name, ast.Store), variable("?"), tests, is_async=0)
    return ast.Call(_lambda("?", ast.ListComp(item, [loop])), [source], [])


def bind(name: str, value: ast.expr, body: ast.expr) -> ast.expr:
    return ast.Call(_lambda(name, body), [value], [])


def _lambda(parameter: str, body: ast.expr) -> ast.Lambda:
    parameters = [ast.arg(variable(parameter).id)]
    return ast.Lambda(ast.arguments([], parameters, None, [], [], None, []), body)
