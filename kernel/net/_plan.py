"""From a graph to a plan: which nodes get queues, and the function that delivers between them.

A plan holds no state, so every instance of a network shares one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from inspect import isgeneratorfunction
from typing import Any, TypeAlias

import attrs

from .._buffers import find_cuts, sides_in_step, spread_policies, spread_seeds
from .._steps import PLACE, States
from ..errors import SettingsError
from ..policies import Latest, Linear, Policy
from ..stm import Tx
from . import _graph as stages
from ._context import START, ExpressionFailed, Origin, Sends
from ._graph import Barrier, Node, Port, Queued, Stage, Wire

# Takes a value from an output port, through every fused stage, to the queues beyond. It retries if
# one is full. Its arguments are (tx, instance, value, origin, the nodes that have become ready).
Route: TypeAlias = Callable[[Tx, Any, Any, Origin, list[Any]], Any]

_MOST_MOVES = 50  # in one function. Paths that split and meet again would else double its length


def nowhere(*_: object) -> None:
    """The route from a port whose values nothing would see."""


@attrs.define(eq=False, repr=False)
class Join:
    """A barrier."""

    out: Port
    rank: int  # barriers upstream have lower ranks
    # Those of its output ports, if it fires at the end of a delivery, as a `Latest` side demands.
    routes: dict[str, Route]
    by_input: bool = False  # or else it pairs values in order of arrival
    drops: bool = False  # a value with no partner is not stuck
    sides: dict[str, int] = attrs.Factory(dict)  # the index of the queue at each input port

    def __str__(self) -> str:
        kind, node = type(self.out.node.stage).__name__.lower(), self.out.node
        return str(node) if node.name == kind else f"{kind} {node}"


@attrs.define(eq=False, repr=False)
class Exchange(Join):
    """A protocol. It too has queues with no task behind them, one of which is `PLACE`."""

    states: States = attrs.field(kw_only=True)


@attrs.frozen(eq=False, repr=False)
class QueuePlan:
    port: Port
    policy: Policy
    join: Join | None
    seeded: bool  # wired straight from `Initial`
    has_siblings: bool  # its node has another input, and may ask whether a delivery reached both
    gives_line: bool  # false for a barrier's side whose values serve other inputs than their own

    @cached_property
    def name(self) -> str:
        return f"{self.port.node.path}@{self.port.name}"

    @cached_property
    def kept_by(self) -> Policy:
        """The policy for its entries."""
        if isinstance(self.policy, Latest):
            return Latest((self.policy.seed, Origin(START, START, (), [])))
        # To wait for a partner that never comes would hold up later inputs behind the writer.
        return Linear() if self.can_be_stuck and not self.keeps else self.policy

    @property
    def keeps(self) -> int | None:
        """How many values it keeps, if it drops older ones."""
        return self.policy._capacity if self.policy._drops else None

    @property
    def can_be_stuck(self) -> bool:
        """Whether it is a side of a plain barrier that is paired by input."""
        return self.is_matched and self.join is not None and not self.join.drops

    @cached_property
    def is_matched(self) -> bool:
        """Whether it is a side that is paired by input, and so a queue for each input."""
        return self.join is not None and self.join.by_input and not isinstance(self.policy, Latest)

    @cached_property
    def is_tracked(self) -> bool:
        """Whether it notes itself in the `reached` of each delivery that enters it."""
        if self.join is not None and self.join.routes:
            return True
        return not self.keeps and (self.has_siblings or self.kept_by != Linear())


@attrs.frozen(eq=False, repr=False)
class NodePlan:
    node: Node
    stage: Queued
    inputs: dict[str, int]  # only the ports that are wired
    routes: dict[str, Route]
    has_one_plain_queue: bool  # its only wired port is the main one, and that is linear

    def first_state(self) -> Any:
        return self.stage._start()


@attrs.frozen(eq=False, repr=False)
class _Relay(Queued):
    """The node at a cut. Without it, a value would go round its loop in one endless transaction."""

    async def _step(self, host: Any, value: Any) -> Sends:
        return (("out", value),)


class Plan:
    """That of a graph whose first two nodes are its input and its output."""

    def __init__(self, name: str, nodes: list[Node], wires: list[Wire]) -> None:
        self.name, (input, output, *_) = name, nodes
        edges = [(wire.source.node, wire.target.node, wire.target.name) for wire in wires]
        self.cyclic = bool(find_cuts(nodes, edges)[1])
        fused = [node for node in nodes if not isinstance(node.stage, Queued)]
        # A protocol may release a later input's message as it takes an earlier one's answer. With a
        # queue before the peer, a failure there is the later input's.
        to_peers = [index for index, wire in enumerate(wires) if _is_to_a_fused_peer(wire)]
        rest = sorted({*range(len(wires))} - {*to_peers})
        order, found = find_cuts(fused, [edges[index] for index in rest])
        back = [rest[index] for index in found] + to_peers
        cuts = {  # journals hold these paths
            wire: Node(_Relay(), wire.target.node.name, f"<cut {n}>", wire.target.node.where)
            for n, wire in enumerate(wires[index] for index in back)
        }
        self._exit = output["<exit>"]
        self._leaving: dict[Port, list[Wire]] = defaultdict(list)
        self._connect(output["out"], self._exit)
        for wire in wires:
            if (cut := cuts.get(wire)) is not None:
                self._connect(wire.source, cut["in"])
            self._connect(wire.source if cut is None else cut["out"], wire.target, wire.via)
        buffers = {n: n.stage.policy for n in nodes if isinstance(n.stage, stages.Buffer)}
        stops = {n for n in nodes if isinstance(n.stage, Queued | Barrier | stages.Protocol)}
        policies = spread_policies(edges, buffers, stops)
        self._policies = {Port(*port): policy for port, policy in policies.items()}
        for wire, cut in cuts.items():
            if not isinstance(policy := self._policies.get(wire.target, Linear()), Latest):
                self._policies[cut["in"]] = policy
        initials = [node for node in nodes if isinstance(node.stage, stages.Initial)]
        self._seeded = self._straight_from(initials)
        self._ahead = self._sides_ahead(initials, nodes, wires) if initials else {}
        wired = {wire.target for wires in self._leaving.values() for wire in wires}
        self._dead_ends: set[Node] = set()
        self._places: dict[Port, int] = {}  # in `queues`
        self._rests: dict[Wire, Route] = {}  # of long routes
        self.queues: list[QueuePlan] = []
        self.starts: dict[str, tuple[Route, Any]] = {}  # by the path of each `Initial`

        queued = [node for node in nodes if isinstance(node.stage, Queued)] + list(cuts.values())
        inputs = [
            self._add_queues([node[name] for name in node.stage.inputs if node[name] in wired])
            for node in queued
        ]
        for rank, node in reversed(list(enumerate(order))):
            self._fuse(node, rank)
        self.input = self._route(input["out"])
        self.straight = self._straight_to_exit(input)
        self.nodes = [
            NodePlan(node, node.stage, queues, self._routes(node), self._is_plain(queues))
            for node, queues in zip(queued, inputs, strict=True)
            if isinstance(node.stage, Queued)
        ]
        # Most networks have no queue that asks which others a delivery has entered.
        self.tracks_deliveries = any(queue.is_tracked for queue in self.queues)
        self.samples = any(queue.join and queue.join.routes for queue in self.queues)
        self.has_joins = any(queue.join for queue in self.queues)
        self.runs_users_code = any(node.stage._runs_users_code for node in self.nodes)
        self.stated_calls = sum(node.stage._stated_calls(self.cyclic) for node in self.nodes)
        self.stated_calls_in_loop = sum(node.stage._stated_calls(True) for node in self.nodes)

    def _connect(self, source: Port, target: Port, via: Callable[[Any], Any] | None = None) -> None:
        self._leaving[source].append(Wire(source, target, via))

    def _wires_from(self, port: Port) -> list[Wire]:
        return [wire for wire in self._leaving[port] if wire.target.node not in self._dead_ends]

    def _is_plain(self, inputs: dict[str, int]) -> bool:
        return inputs.keys() == {"in"} and self.queues[inputs["in"]].policy == Linear()

    def _add_queues(self, ports: list[Port], join: Join | None = None) -> dict[str, int]:
        """Plan the queues of one node, or of one join, and return their places."""
        for port in ports:
            policy = self._policies.get(port, Linear())
            if type(join) is not Join and isinstance(policy, Latest):
                raise SettingsError(f"a latest buffer must lead to a barrier, not to {port.node}")
            seeded, has_siblings = port in self._seeded, join is None and len(ports) > 1
            gives_line = not isinstance(policy, Latest) and not self._ahead.get(port)
            self._places[port] = len(self.queues)
            self.queues.append(QueuePlan(port, policy, join, seeded, has_siblings, gives_line))
        return {port.name: self._places[port] for port in ports}

    def _fuse(self, node: Node, rank: int) -> None:
        """Plan a fused node. All that lies downstream has been planned."""
        match stage := node.stage:
            case Barrier():
                self._add_barrier(node, stage, rank)
            case stages.Protocol():
                join = Exchange(node["out"], rank, self._routes(node), states=stage._states)
                join.sides = self._add_queues([node[name] for name in (*stage.inputs, PLACE)], join)
            case stages.Map() | stages.Filter():
                pass
            case _ if not self._wires_from(node["out"]):
                self._dead_ends.add(node)
        if isinstance(stage, stages.Initial):
            self.starts[node.path] = self._route(node["out"]), stage.value

    def _add_barrier(self, node: Node, stage: Barrier, rank: int) -> None:
        ports, awaited = [node[name] for name in stage.inputs], self._awaited(node)
        if not awaited:
            raise SettingsError(f"{node} needs a side that is not a latest buffer")
        own = [node[name] for name in awaited if node[name] not in self._ahead]
        by_input = stage.matched or (len(own) > 1 and not stage.arrival)

        def add(ports: list[Port], out: Port, samples: bool, by_input: bool) -> None:
            routes = {"out": self._route(out)} if samples else {}
            join = Join(out, rank, routes, by_input, stage.matched)
            join.sides = self._add_queues(ports, join)

        if not by_input or len(own) == len(awaited):
            return add(ports, node["out"], len(awaited) < len(ports), by_input)
        # The values of one input are joined first, and then wait as one for the other sides.
        together = node["+".join(port.name for port in own)]
        rest = [port for port in ports if port not in own]
        spread = partial(_spread, [*map([*own, *rest].index, ports)])
        self._connect(node["<own>"], together)
        self._connect(node["<all>"], node["<spread>"], spread)
        add([together, *rest], node["<all>"], len(awaited) < len(ports), False)
        return add(own, node["<own>"], False, True)

    def _awaited(self, barrier: Node) -> list[str]:
        names = barrier.stage.inputs
        return [name for name in names if not isinstance(self._policies.get(barrier[name]), Latest)]

    def _sides_ahead(
        self, initials: list[Node], nodes: list[Node], wires: list[Wire]
    ) -> dict[Port, bool]:
        """The plain barriers' sides that seeds put ahead, and whether another side is in step."""
        sides = {node: self._awaited(node) for node in nodes if isinstance(node.stage, Barrier)}
        ends = [(w.source.node, w.source.name, w.target.node, w.target.name) for w in wires]
        seeds = spread_seeds(ends, initials, sides)
        ahead: dict[Port, bool] = {}
        for node, names in sides.items():
            if node.stage == Barrier(len(node.stage.inputs)):
                own = sides_in_step({name: seeds[node, name] for name in names})
                ahead |= {node[name]: bool(own) for name in names if name not in own}
        return ahead

    def _straight_from(self, initials: list[Node]) -> set[Port]:
        seeded: set[Port] = set()
        pending = [*initials]
        while pending:
            for wire in self._leaving[pending.pop()["out"]]:
                if wire.target not in seeded:
                    seeded.add(wire.target)
                    if isinstance(wire.target.node.stage, stages.Pass | stages.Buffer | _Relay):
                        pending.append(wire.target.node)
        return seeded

    def _straight_to_exit(self, node: Node) -> list[Stage] | None:
        """The stages from `node` to the output, if there is no fork and no queue on the way."""
        passed: list[Stage] = []
        while len(wires := self._wires_from(node["out"])) == 1:
            target, via = wires[0].target, wires[0].via
            if target is self._exit or target in self._places:
                return passed if target is self._exit else None
            node = target.node
            passed += [node.stage] if via is None else [stages.Map(via), node.stage]
        return None

    def _routes(self, node: Node) -> dict[str, Route]:
        return {name: self._route(node[name]) for name in node.stage.outputs}

    def _route(self, port: Port) -> Route:
        first = _Writer(self).write(wires) if (wires := self._wires_from(port)) else nowhere
        return partial(self._follow, first) if isgeneratorfunction(first) else first

    def _follow(
        self, first: Route, tx: Tx, instance: Any, value: Any, origin: Origin, woken: list[Any]
    ) -> None:
        """Take a long route, depth first. Python's own stack could not grow as far."""
        stack = [first(tx, instance, value, origin, woken)]
        while stack:
            if (move := next(stack[-1], None)) is None:
                stack.pop()
                continue
            wire, value, origin = move
            if (route := self._rests.get(wire)) is None:
                route = self._rests[wire] = _Writer(self).write([wire])
            if rest := route(tx, instance, value, origin, woken):
                stack.append(rest)


def _spread(places: list[int], pair: list[Any]) -> list[Any]:
    """Put the values that were joined first among the others, in the order of the sides."""
    values = [*pair[0], *pair[1:]]
    return [values[place] for place in places]


def _is_to_a_fused_peer(wire: Wire) -> bool:
    source, target = wire.source, wire.target.node.stage
    is_message = isinstance(source.node.stage, stages.Protocol) and source.name == "out"
    return is_message and not isinstance(target, Queued)


@attrs.define
class _Writer:
    """Writes a route. One that is too long for a function yields the wires where it goes on.

    The text holds only this class's own words and numbers. Functions, nodes and names come in as
    constants. So no user's text becomes code, and routes of one shape share one code object.
    """

    _plan: Plan
    _lines: list[str] = attrs.Factory(list)
    _constants: list[object] = attrs.Factory(list)
    _moves: int = 0
    # Where the next line stands: the variables that hold the value and its origin, and the indent.
    _value: str = "value"
    _origin: str = "origin"
    _depth: int = 2

    def write(self, wires: list[Wire]) -> Route:
        pending = [(wire, self._value, self._origin, self._depth) for wire in reversed(wires)]
        while pending:
            wire, self._value, self._origin, self._depth = pending.pop()
            if (port := self._cross(wire)) is not None:
                wires = self._plan._wires_from(port)
                self._moves += len(wires) > 1
                pending += [(w, self._value, self._origin, self._depth) for w in reversed(wires)]
        return _compile("\n".join(self._lines))(self._constants)

    def _cross(self, wire: Wire) -> Port | None:
        """Move the value along a wire and into its node. Returns the port where it goes on."""
        node, place = wire.target.node, self._plan._places.get(wire.target)
        join = None if place is None else self._plan.queues[place].join
        if wire.target is self._plan._exit:
            self._add(f"instance.output.write(tx, {self._value}, False)")
            self._add(f"if instance.trails: instance.trails.write(tx, {self._origin}.trail)")
            return None
        if self._moves > _MOST_MOVES and (place is None or join is not None):
            self._add(f"yield {self._name(wire)}, {self._value}, {self._origin}")
            return None
        if wire.via is not None:
            self._value = self._apply(wire.via, node)
        if join is not None:
            return self._join(join, wire.target.name)
        if place is not None:
            self._add(f"queues[{self._name(place)}].put(tx, {self._value}, {self._origin}, woken)")
            return None
        if isinstance(node.stage, stages.Map):
            self._value = self._apply(node.stage.function, node)
        elif isinstance(node.stage, stages.Filter):
            post = f"post('filter', {self._origin}.trail, {self._name(node.stage.test)})"
            self._add(f"if {self._apply(node.stage.test, node, 'not ')}:")
            self._add(f"    if instance.trails: instance.context.{post}", "else:", "    pass")
            self._depth += 1
        return node["out"]

    def _join(self, join: Join, side: str) -> Port | None:
        sides, origin = self._variable(), self._origin
        if join.by_input:
            self._add(f"{sides} = instance.joins.sides(tx, {self._name(join)}, {origin}.line)")
        else:
            queues = [f"queues[{self._name(place)}]" for place in join.sides.values()]
            self._add(f"{sides} = [{', '.join(queues)}]")
        self._add(f"{sides}[{[*join.sides].index(side)}].add(tx, ({self._value}, {origin}))")
        if join.routes:
            return None
        pair = self._variable()
        self._add(f"if {pair} := instance.joins.pair(tx, {sides}, {origin}):", "    pass")
        self._value, self._origin, self._depth = f"{pair}[0]", f"{pair}[1]", self._depth + 1
        return join.out

    def _apply(self, function: object, node: Node, operator: str = "") -> str:
        """Call a function on the value, and return the variable that holds its result."""
        result, culprit = self._variable(), f"{self._value}, {self._name(node)}"
        self._add(
            "try:",
            f"    {result} = {operator}{self._name(function)}({self._value})",
            "except Exception as error:",
            f"    raise Failed.on({culprit}, error, {self._origin}.trail) from error",
        )
        return result

    def _add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    def _variable(self) -> str:
        self._moves += 1
        return f"v{self._moves}"

    def _name(self, constant: object) -> str:
        self._constants.append(constant)
        return f"c[{len(self._constants) - 1}]"


@lru_cache(maxsize=1024)
def _compile(body: str) -> Callable[[list[object]], Route]:
    text = (
        "def make(c):\n"
        "    def route(tx, instance, value, origin, woken):\n"
        "        queues = instance.queues\n"
        f"{body}\n"
        "    return route"
    )
    namespace: dict[str, Any] = {"__name__": __name__, "Failed": ExpressionFailed}
    exec(compile(text, "<route>", "exec"), namespace)
    make: Callable[[list[object]], Route] = namespace["make"]
    return make
