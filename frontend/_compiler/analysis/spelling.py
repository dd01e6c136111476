"""Compares filters by how they are written."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from .. import ir as ir
from ..expressions import spelling
from .filters import keeps_values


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
