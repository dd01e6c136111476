"""Turns the maps, filters, copies, barriers and queues behind a port into one function.

The generated text holds only this module's own words and numbers. Functions, nodes and names come
in as constants. So no user's text becomes code, and routes of one shape share one code object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import attrs

from ...stm import Tx
from .._context import ExpressionFailed
from .._graph import Node
from .._host import Origin
from .._plan import COPY, ENQUEUE, MAP, OUTPUT, Hop, Join, NodePlan, Plan
from .barriers import pair
from .queues import Ready

# (tx, instance, value, origin, woken). A route that is too long for one function is a generator
# of the hops where it goes on, for `follow`.
Route: TypeAlias = Callable[[Tx, Any, Any, Origin, list[Ready]], "_Rest | None"]
_Rest: TypeAlias = Iterator[tuple[Hop, Any, Origin]]

_MOST_HOPS = 50  # in one function. Paths that split and meet again would else double its length


def route(plan: Plan, hop: Hop | None) -> Route:
    """The function that takes a value from `hop` to the queues. It retries if one is full."""
    if hop not in plan.routes:
        writer = _Writer(plan)
        writer.write(hop, "value", "origin", 2)
        plan.routes[hop] = _compile("\n".join(writer.lines))(writer.constants)
    found: Route = plan.routes[hop]
    return found


def routes_of(plan: Plan, node: NodePlan) -> dict[str, Route]:
    """The route behind each of the node's output ports."""
    if node not in plan.routes:
        plan.routes[node] = {port: route(plan, hop) for port, hop in node.outputs.items()}
    found: dict[str, Route] = plan.routes[node]
    return found


def follow(rest: _Rest, tx: Tx, instance: Any, woken: list[Ready]) -> None:
    """Finish a long route, depth first. Python's own stack could not grow as far."""
    stack = [rest]
    while stack:
        if (move := next(stack[-1], None)) is None:
            stack.pop()
        elif more := route(instance.plan, move[0])(tx, instance, move[1], move[2], woken):
            stack.append(more)


@attrs.define
class _Writer:
    plan: Plan
    lines: list[str] = attrs.Factory(list)
    constants: list[object] = attrs.Factory(list)
    _hops: int = 0

    def write(self, hop: Hop | None, value: str, origin: str, depth: int) -> None:
        """Add the code that moves the variables named `value` and `origin` on from `hop`."""

        def add(*lines: str) -> None:
            self.lines += ["    " * depth + line for line in lines]

        add("pass")
        while hop is not None:
            self._hops += 1
            kind, result = hop.kind, f"v{self._hops}"
            join = self.plan.queues[hop.what].join if kind is ENQUEUE else None
            if kind is OUTPUT:
                add(
                    f"instance.output.write(tx, {value}, False)",
                    f"if instance.trails: instance.trails.write(tx, {origin}.trail)",
                )
            elif kind is ENQUEUE and join is None:
                add(f"queues[{self._name(hop.what)}].put(tx, {value}, {origin}, woken)")
            elif self._hops > _MOST_HOPS:
                return add(f"yield {self._name(hop)}, {value}, {origin}")
            elif join is not None:
                sides, side = f"s{self._hops}", f"queues[{self._name(hop.what)}]"
                add(f"{sides} = {self._sides(join, origin)}")
                if join.by_input:
                    side = f"{sides}[{join.sides.index(hop.what)}]"
                add(f"{side}.add(tx, ({value}, {origin}))")
                if join.samples:  # it fires at the end of the delivery
                    return None
                add(f"if {result} := pair(tx, {sides}, {origin}, instance.context):")
                return self.write(join.next, f"{result}[0]", f"{result}[1]", depth + 1)
            elif kind is COPY:
                for branch in hop.what:
                    self.write(branch, value, origin, depth)
            else:
                call = f"{self._name(hop.what)}({value})"
                culprit = f"{self._name(hop.node)}, {value}, {origin}"
                add(
                    "try:",
                    f"    {result} = {call}" if kind is MAP else f"    {result} = not {call}",
                    "except Exception as error:",
                    f"    raise failed({culprit}, error) from error",
                )
                if kind is not MAP:
                    post = f"post('filter', {origin}.trail, {self._name(hop.what)})"
                    add(
                        f"if {result}:", f"    if instance.trails: instance.context.{post}", "else:"
                    )
                    return self.write(hop.next, value, origin, depth + 1)
                value = result
            hop = hop.next
        return None

    def _sides(self, join: Join, origin: str) -> str:
        if join.by_input:
            return f"instance.matcher.sides(tx, {self._name(join)}, {origin}.line)"
        return f"[{', '.join(f'queues[{self._name(index)}]' for index in join.sides)}]"

    def _name(self, constant: object) -> str:
        self.constants.append(constant)
        return f"c[{len(self.constants) - 1}]"


@lru_cache(maxsize=1024)
def _compile(body: str) -> Callable[[list[object]], Route]:
    text = (
        "def make(c):\n"
        "    def route(tx, instance, value, origin, woken):\n"
        "        queues = instance.queues\n"
        f"{body}\n"
        "    return route"
    )
    namespace: dict[str, Any] = {"__name__": __name__, "pair": pair, "failed": _failed}
    exec(compile(text, "<route>", "exec"), namespace)
    make: Callable[[list[object]], Route] = namespace["make"]
    return make


def _failed(node: Node, value: Any, origin: Origin, error: Exception) -> ExpressionFailed:
    return ExpressionFailed.on(value, node, error, origin.trail)
