"""Whether two graphs are the same, but for where their parts were written."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import attrs

from kernel._types import Condition

from ..._compiler import Named, Span, ir


def is_same_graph(first: ir.Graph, second: ir.Graph) -> bool:
    """Anything that it cannot look into counts as different, unless it is equal."""
    pending: list[tuple[Any, Any]] = [(first, second)]
    seen: dict[tuple[int, int], object] = {}  # it keeps each pair alive, so that no id is reused
    while pending:
        one, other = pair = pending.pop()
        if one is other or (ids := (id(one), id(other))) in seen:
            continue
        seen[ids] = pair
        if type(one) is not type(other):
            return False
        parts, others = _parts(one), _parts(other)
        if parts is None or others is None:
            if one != other:
                return False
        elif len(parts) != len(others):
            return False
        else:
            pending += zip(parts, others, strict=True)
    return True


def _parts(thing: Any) -> list[Any] | None:
    match thing:
        case Span():
            return []
        case ir.Graph():
            return [thing.nodes, thing.wires, thing.input_type, thing.output_type]
        # A function follows from the types around it and from its expression, which holds the
        # values and types that its names stand for.
        case ir.Map() | ir.Filter():
            return [thing.expression]
        case Named():
            return [thing.value]
        case Condition():
            return [thing.syntax]
        case ir.Wire():
            return [thing.source, thing.target, thing.type, thing.via is None]
        case list() | tuple():
            return [*thing]
        case Mapping():
            return [*thing.items()]
        case partial():  # a protocol's test of a type
            return [thing.func, thing.args, thing.keywords]
    return [*attrs.astuple(thing, recurse=False)] if attrs.has(type(thing)) else None
