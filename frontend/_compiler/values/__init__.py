"""Finds values that meet a condition: for warnings, for `where` types, and for `explore`.

`terms` reads an expression, `solve` works one back to the values that it needs, and `search`
tries one value of each class that the terms can tell apart. Only `search` proves anything, and only
for a `Test` that `is_exact`. An operation that none of them knows is left to chance, and not exact.
"""

from __future__ import annotations

import re
from functools import cache
from random import Random

from kernel._types import Condition, Json, Pins, Type, nesting, show

from ..expressions import Context, compile_filter
from ..expressions.names import Named, TypeTest, has_value, spelling
from ..expressions.operations import to_json
from ..syntax import tree
from .terms import Origin, Reader, Slot

_STRING_OR_GAP = r'(?s)(""".*?"""|"(?:\\.|[^"\\])*")|(?:\s|#[^\n]*|\(\*.*?\*\))+'


def compile_condition(expr: tree.Expr, base: Type, context: Context) -> Condition:
    """The condition of `base where expr`. A value on which it fails does not meet it."""
    typed = compile_filter(expr, base, context)
    test = typed.function if has_value(typed.expression) else lambda _: True

    def holds(value: Json) -> bool:
        try:
            return bool(test(value))
        except ArithmeticError:
            return False

    origin = Origin("input", "", base)
    term = cache(lambda: Reader().read(typed.expression, {".": Slot(origin)}))

    def guess(rng: Random) -> Pins:
        from .solve import Solver  # most programs are checked without it

        return Solver(rng).guess(term(), origin)

    meanings, depth = {}, 1
    for node in tree.inside(typed.expression):
        if isinstance(node, Named) and has_value(node):
            meanings[node.name] = to_json(node.value)
        elif isinstance(node, TypeTest):
            meanings[_one_line(node.type)] = show(node.tested)
            depth = max(depth, 1 + expr.depth + nesting(node.tested))
    legend = ", ".join(f"{name} = {text}" for name, text in meanings.items() if name != text)
    key = spelling(typed.expression)
    return Condition(key, _one_line(expr), legend, depth, holds, guess, typed.expression)


def _one_line(syntax: tree.Syntax) -> str:
    return re.sub(_STRING_OR_GAP, lambda found: found[1] or " ", syntax.span.text)
