"""Filters as tests of a stream's values: what they read, and which constants they know."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import assert_never

import attrs

from kernel._types import (
    Atom,
    Json,
    Known,
    List,
    Map,
    Record,
    Text,
    Tuple,
    Type,
    Union,
    Variable,
    Where,
    parts,
)

from .. import ir as ir
from ..diagnostics import CompileError
from ..expressions import Context, TypeTest, compile_constant
from ..syntax import tree
from .flow import Flow, is_relay

_COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")
_LOOK_BACK = 64
_LONGEST = 10_000  # of a string or list that is made up to have a length
_MOST_PARTS = 2_000  # of the type in an `is`, which may be exponentially large as a tree


@attrs.frozen
class Test:
    """A filter, and what the ports on the way to it do to a value."""

    filter: ir.Filter
    vias: tuple[ir.Function, ...]

    def passes(self, value: Json) -> bool:
        for via in self.vias:
            value = via(value)
        return bool(self.filter.function(value))


@attrs.frozen
class Stream:
    """The values of `type` that pass every guard, and then go through `vias`."""

    type: Type
    guards: tuple[Test, ...] = ()
    vias: tuple[ir.Function, ...] = ()

    def along(self, wires: Sequence[ir.Wire]) -> Stream:
        """What is left after these wires, and the relays and filters that they lead to."""
        guards, vias = self.guards, self.vias
        for wire in wires:
            vias += (wire.via,) if wire.via else ()
            if isinstance(stage := wire.target.node.stage, ir.Filter):
                guards += (Test(stage, vias),)
        return Stream(self.type, guards, vias)


def stream_at(flow: Flow, port: ir.Port) -> Stream | None:
    """What leaves the port, given the filters before it. None if that is too far to look."""
    wires: list[ir.Wire] = []
    while keeps_values(node := port.node) and len(flow.entering[node]) == 1:
        if len(wires) == _LOOK_BACK:
            return None
        wires += flow.entering[node]
        port = wires[-1].source
    if isinstance(node.stage, ir.Filter):
        return Stream(node.stage.input_type, (Test(node.stage, ()),)).along(wires[::-1])
    return Stream(node.outputs[port.name]).along(wires[::-1])


def keeps_values(node: ir.Node) -> bool:
    return is_relay(node) or isinstance(node.stage, ir.Filter)


@attrs.define(eq=False, repr=False)
class Probe:
    """What tests ask about one place in a value."""

    constants: list[Json] = attrs.Factory(list)
    parts: dict[str | int, Probe] = attrs.Factory(dict)
    whole: bool = False  # all that lies inside it matters too
    lengths: list[int] = attrs.Factory(list)  # those that are worth trying

    def at(self, step: str | int) -> Probe:
        return self.parts.setdefault(step, Probe())

    def note(self, expr: tree.Expr) -> bool:
        """Take in a condition. False if it does more than compare fields with constants."""
        match expr:
            case tree.Unary(operator="not"):
                return self.note(expr.operand)
            case tree.Binary(operator="and" | "or"):
                return self.note(expr.left) & self.note(expr.right)
            case tree.If():
                return self.note(expr.condition) & self.note(expr.then) & self.note(expr.otherwise)
            case tree.Binary(operator=operator) if operator in _COMPARISONS:
                for field, other in (expr.left, expr.right), (expr.right, expr.left):
                    if (constant := _constant(other)) and (place := self._place(field)):
                        place.add_constant(*constant)
                        return True
                    if constant and (place := self._measured(field)):
                        place.lengths += _lengths_near(*constant)
                        return True
            case TypeTest() if place := self._place(expr.operand):
                place.add_type(expr.tested)
                return True
            case _ if place := self._place(expr):
                place.add_constant(True)
                return True
        return bool(_constant(expr))

    def add_constant(self, value: Json) -> None:
        self.constants.append(value)
        if isinstance(value, dict | list):
            self.whole = True
            for step, part in value.items() if isinstance(value, dict) else enumerate(value):
                self.at(step).add_constant(part)

    def add_type(self, type: Type) -> None:
        pending = [(self, type)]
        for probe, type in islice(pending, _MOST_PARTS):
            probe.whole = True
            match type:
                case Text(value):
                    probe.add_constant(value)
                case Union(options):
                    pending += [(probe, option) for option in options]
                case Record(fields):
                    pending += [(probe.at(field.name), field.type) for field in fields]
                case List() | Tuple():
                    pending += [(probe.at(n), item) for n, item in enumerate(parts(type))]
                case Where(base, condition):
                    probe.note(condition.syntax)
                    pending.append((probe, base))
                case Atom() | Map() | Known() | Variable():
                    pass
                case _:
                    assert_never(type)

    def copy(self) -> Probe:
        parts = {step: part.copy() for step, part in self.parts.items()}
        return Probe([*self.constants], parts, self.whole, [*self.lengths])

    def has_lengths(self) -> bool:
        return bool(self.lengths) or any(part.has_lengths() for part in self.parts.values())

    def _measured(self, expr: tree.Expr) -> Probe | None:
        match expr:
            case tree.Call(function=tree.Name(text="length"), arguments=[argument]):
                return self._place(argument)
        return None

    def _place(self, expr: tree.Expr) -> Probe | None:
        match expr:
            case tree.This():
                return self
            case tree.Variable():
                return self.at(expr.name)
            case tree.Access() if owner := self._place(expr.target):
                return owner.at(expr.field.text)
            case tree.Index(index=tree.Literal(value=int() | str() as i)) if owner := self._place(
                expr.target
            ):
                return owner.at(i)
            case tree.Binary(operator="??") if _constant(expr.right):
                return self._place(expr.left)
        return None


def is_searchable(test: Test) -> bool:
    return Probe().note(test.filter.expression)


def is_exact(test: Test) -> bool:
    """Whether a search that finds nothing proves that there is nothing."""
    probe = Probe()
    return probe.note(test.filter.expression) and not probe.has_lengths()


def _lengths_near(constant: Json) -> list[int]:
    middle = int(constant) if isinstance(constant, int | float) else 0
    return [0, *(n for n in (middle, middle + 1, middle - 1) if 0 < n <= _LONGEST)]


def _constant(expr: tree.Expr) -> list[Json]:
    """The value of the expression, alone in a list, or nothing if it is not a constant."""
    if isinstance(expr, tree.Literal):
        return [expr.value]
    if isinstance(expr, tree.This | tree.Variable):
        return []
    try:
        return [compile_constant(expr, Context())[1]]
    except CompileError:
        return []
