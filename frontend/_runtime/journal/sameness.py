"""Whether two graphs are the same, but for where their parts were written."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import attrs

from kernel._types import Condition

from ..._compiler import Span, ir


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
        case Condition():
            return [thing.key, thing.legend]
        case list() | tuple():
            return [*thing]
        case Mapping():
            return [*thing.items()]
        case FunctionType():  # an expression's holds the constants and types that it names
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            return [_code(thing.__code__, thing.__globals__), cells, thing.__defaults__]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case partial():
            return [thing.func, thing.args, thing.keywords]
    return [*attrs.astuple(thing, recurse=False)] if attrs.has(type(thing)) else None


def _code(code: CodeType, globals: dict[str, Any]) -> list[Any]:
    constants = [_code(c, globals) if isinstance(c, CodeType) else c for c in code.co_consts]
    return [code.co_code, constants, [globals.get(name, name) for name in code.co_names]]
