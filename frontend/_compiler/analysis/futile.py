"""`warning[futile]`: a test whose outcome is fixed, or makes no difference."""

from __future__ import annotations

from collections.abc import Iterator

from .. import ir as ir
from ..diagnostics import Diagnostic
from ..expressions import inside, spelling
from ..syntax import tree
from .flow import Flow

_OUTCOMES = {"=": "true", "<=": "true", ">=": "true", "!=": "false", "<": "false", ">": "false"}
_HINT = "one of them may be meant to name another field"


def futile_tests(flow: Flow) -> Iterator[Diagnostic]:
    stages = (node.stage for node in flow.graph.nodes)
    expressions = (stage.expression for stage in stages if isinstance(stage, ir.Map | ir.Filter))
    for expression in dict.fromkeys(expressions):  # instances of one `let` share theirs
        for node in inside(expression):
            match node:
                case tree.Binary(_, sign, left, right) if sign in _OUTCOMES and _alike(left, right):
                    message = f"both sides are the same, so this is always {_OUTCOMES[sign]}"
                    yield Diagnostic("futile", message, node.span, _HINT, "warning")
                case tree.If(_, _, then, otherwise) if _alike(then, otherwise):
                    message = "both branches are the same, so the condition makes no difference"
                    yield Diagnostic("futile", message, node.span, _HINT, "warning")


def _alike(one: tree.Expr, other: tree.Expr) -> bool:
    """Constants are left out: two of them may be equal only under today's `--set`."""
    if one.depth != other.depth or any(isinstance(n, tree.Literal) for n in (one, other)):
        return False
    return one.span.text.split() == other.span.text.split() and spelling(one) == spelling(other)
