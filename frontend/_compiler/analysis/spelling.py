"""Compares filters by how they are written."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from .. import ir as ir
from ..expressions import spelling
from ..syntax import tree
from .filters import keeps_values

_OPPOSITES = [{"=", "!="}, {"<", ">="}, {">", "<="}]


def are_opposite(one: tree.Expr, other: tree.Expr) -> bool:
    """Whether each condition is plainly the negation of the other."""
    for a, b in (one, other), (other, one):
        if isinstance(a, tree.Unary) and spelling(a.operand) == spelling(b):
            return True
    if not isinstance(one, tree.Binary) or not isinstance(other, tree.Binary):
        return False
    operators = {one.operator, other.operator}
    if operators == {"and", "or"}:
        return are_opposite(one.left, other.left) and are_opposite(one.right, other.right)
    alike = spelling((one.left, one.right)) == spelling((other.left, other.right))
    return alike and operators in _OPPOSITES


def filters_on(way: Sequence[ir.Wire]) -> list[ir.Node]:
    return [wire.target.node for wire in way if isinstance(wire.target.node.stage, ir.Filter)]


def conditions_on(way: Sequence[ir.Wire]) -> set[Hashable]:
    """Each filter, with whoever made the values that it judges: two agents may answer apart."""
    found: set[Hashable] = set()
    maker = None
    for node in (wire.target.node for wire in way):
        if isinstance(node.stage, ir.Filter):
            found.add((spelling(node.stage.expression), maker))
        elif not keeps_values(node) and not isinstance(node.stage, ir.Map | ir.Barrier):
            maker = node
    return found
