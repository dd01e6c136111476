"""Decides which new lists and records are measured. Most only rearrange a value, and are not."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from itertools import pairwise

from kernel._types import BOOL, INT, NUMBER, UNIT, Text, Type, any_depth, shapes, tally

from ..syntax import tree
from .code import Code, bind, variable
from .names import place_of

_TALLY = "+"


def may_grow(parts: Sequence[tree.Expr], types: Sequence[Type]) -> bool:
    """Whether a list or record of these parts can be deeper or much larger than their source."""
    if any(map(any_depth, types)):
        return True
    large = [part for part, type in zip(parts, types, strict=True) if not _is_small(type)]
    paths = sorted([*map(str, path)] for part in large if (path := place_of(part)) is not None)
    overlap = any(longer[: len(path)] == path for path, longer in pairwise(paths))
    return len(large) > 1 and (overlap or len(paths) < len(large))


def only_selects(expr: tree.Comprehension) -> bool:
    """Whether each item is a part of the item that it is made from."""
    return (place_of(expr.item) or ())[:1] == (expr.variable.text,)


def measured(
    code: Code,
    make: Callable[[list[ast.expr]], ast.expr],
    parts: Sequence[ast.expr],
    types: Sequence[Type],
) -> ast.expr:
    """What `make` builds of the parts. It fails at the first part that takes it past a limit."""
    counted: list[ast.expr] = [ast.Call(variable(_TALLY), [part], []) for part in parts]
    return bind(_TALLY, code.call(tally, ast.Constant(any(map(any_depth, types)))), make(counted))


def _is_small(type: Type) -> bool:
    return all(one in (BOOL, INT, NUMBER, UNIT) or isinstance(one, Text) for one in shapes(type))
