"""From a graph to a plan: which nodes get queues, and what a delivery does between them.

A plan holds no state, so every instance of a network shares one.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property, partial
from typing import Any, Final

import attrs

from .._buffers import find_cuts, sides_in_step, spread_policies, spread_seeds
from .._steps import PLACE, States
from ..errors import SettingsError
from ..policies import Latest, Linear, Policy
from ._graph import (
    Barrier,
    Buffer,
    Filter,
    Graph,
    Initial,
    Map,
    Node,
    Pass,
    Port,
    Protocol,
    Queued,
    Wire,
)
from ._host import START, Origin, Sends

MAP: Final = "map"
FILTER: Final = "filter"
COPY: Final = "copy"
ENQUEUE: Final = "enqueue"
OUTPUT: Final = "output"


@attrs.define(eq=False, repr=False)
class Hop:
    """One move of a value. `None` in a hop's place discards the value."""

    kind: str
    what: Any  # a function; a copy's hops but the last, which is `next`; the index of a queue
    next: Hop | None = None
    node: Node | None = None


@attrs.define(eq=False, repr=False)
class Join:
    """A barrier."""

    node: Node
    by_input: bool  # or else it pairs values in order of arrival
    rank: int  # barriers upstream have lower ranks
    sides: list[int]
    samples: bool  # it fires at the end of a delivery, as one of its sides is `Latest`
    next: Hop | None
    drops: bool = attrs.field(default=False, kw_only=True)  # a value with no partner is not stuck


@attrs.define(eq=False, repr=False)
class Exchange(Join):
    """A protocol. It too has queues with no task behind them, and it fires as a sampler does."""

    states: States
    queues: dict[str, int]  # by input port, and `PLACE`
    routes: dict[str, Hop | None]  # by output port

    @property
    def start(self) -> str:
        return next(iter(self.states))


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
        samples = self.join is not None and self.join.samples
        if samples or self.keeps:
            return samples
        return self.has_siblings or self.kept_by != Linear()


@attrs.frozen(eq=False, repr=False)
class NodePlan:
    node: Node
    stage: Queued
    inputs: dict[str, int]  # only the ports that are wired
    outputs: dict[str, Hop | None]
    has_one_plain_queue: bool  # its only wired port is the main one, and that is linear

    @cached_property
    def status(self) -> str:
        """The name of its variable."""
        return f"{self.node.path}.status"

    def first_state(self) -> Any:
        return self.stage._start()


@attrs.frozen(eq=False, repr=False)
class _Relay(Queued):
    """The node at a cut. Without it, a value would go round its loop in one endless transaction."""

    async def _step(self, host: Any, value: Any) -> Sends:
        return (("out", value),)


class Plan:
    def __init__(self, graph: Graph) -> None:
        nodes, wires = list(graph._nodes.values()), list(graph._wires)
        self.name = graph._name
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
        self._leaving: dict[Port, list[Wire]] = defaultdict(list)
        for wire in wires:
            if (cut := cuts.get(wire)) is None:
                self._leaving[wire.source].append(wire)
            else:
                self._leaving[wire.source].append(Wire(wire.source, cut["in"], None))
                self._leaving[cut["out"]].append(Wire(cut["out"], wire.target, wire.via))
        buffers = {node: node.stage.policy for node in nodes if isinstance(node.stage, Buffer)}
        stops = {node for node in nodes if isinstance(node.stage, Queued | Barrier | Protocol)}
        policies = spread_policies(edges, buffers, stops)
        self._policies = {Port(*port): policy for port, policy in policies.items()}
        for wire, cut in cuts.items():
            if not isinstance(policy := self._policies.get(wire.target, Linear()), Latest):
                self._policies[cut["in"]] = policy
        self._seeded = self._straight_from_initial(order)
        self._ahead = self._sides_ahead(nodes, wires)
        self._entries: dict[Port, Hop | None] = {}
        self.queues: list[QueuePlan] = []
        self.starts: dict[str, tuple[Hop | None, Any]] = {}  # by the path of each `Initial`

        self._wired = wired = {wire.target for wires in self._leaving.values() for wire in wires}
        queued = [node for node in nodes if isinstance(node.stage, Queued)] + list(cuts.values())
        inputs = [
            {name: self._add_queue(node[name]) for name in node.stage.inputs if node[name] in wired}
            for node in queued
        ]
        for rank, node in reversed(list(enumerate(order))):
            self._fuse(node, rank, node is graph.output)
        self.input = self._entries[graph.input["in"]]
        self.straight = _straight(self.input)
        self.nodes = [
            NodePlan(node, node.stage, queues, self._routes(node), self._is_plain(queues))
            for node, queues in zip(queued, inputs, strict=True)
            if isinstance(node.stage, Queued)
        ]
        # Most networks have no queue that asks which others a delivery has entered.
        self.tracks_deliveries = any(queue.is_tracked for queue in self.queues)
        self.samples = any(queue.join and queue.join.samples for queue in self.queues)
        self.has_protocols = any(isinstance(queue.join, Exchange) for queue in self.queues)
        self.matches = any(queue.is_matched for queue in self.queues)
        self.stated_calls = sum(node.stage._stated_calls(self.cyclic) for node in self.nodes)
        self.stated_calls_in_loop = sum(node.stage._stated_calls(True) for node in self.nodes)
        self.routes: dict[object, Any] = {}  # the engine's code, by hop or node, once it is built

    def _is_plain(self, inputs: dict[str, int]) -> bool:
        return inputs.keys() == {"in"} and self.queues[inputs["in"]].policy == Linear()

    def _routes(self, node: Node) -> dict[str, Hop | None]:
        return {name: self._route(node[name]) for name in node.stage.outputs}

    def _route(self, port: Port, *also: Hop) -> Hop | None:
        hops = list(also)
        for wire in self._leaving.get(port, ()):
            if (hop := self._entries[wire.target]) is not None:
                hops.append(hop if wire.via is None else Hop(MAP, wire.via, hop, wire.target.node))
        if len(hops) > 1:
            return Hop(COPY, hops[:-1], hops[-1])
        return hops[0] if hops else None

    def _add_queue(self, port: Port, join: Join | None = None) -> int:
        policy = self._policies.get(port, Linear())
        if type(join) is not Join and isinstance(policy, Latest):
            raise SettingsError(f"a latest buffer must lead to a barrier, not to {port.node}")
        has_siblings = (
            join is None and sum(port.node[n] in self._wired for n in port.node.stage.inputs) > 1
        )
        self._entries[port] = Hop(ENQUEUE, len(self.queues))
        gives_line = not isinstance(policy, Latest) and not self._ahead.get(port)
        seeded = port in self._seeded
        self.queues.append(QueuePlan(port, policy, join, seeded, has_siblings, gives_line))
        return len(self.queues) - 1

    def _fuse(self, node: Node, rank: int, is_output: bool) -> None:
        """Plan a fused node. All that lies downstream has been planned."""
        hop = self._route(node["out"], *[Hop(OUTPUT, None)] * is_output)
        match node.stage:
            case Barrier() as barrier:
                self._add_barrier(node, barrier, rank, hop)
                return
            case Protocol() as stage:
                routes = self._routes(node)
                exchange = Exchange(node, False, rank, [], True, None, stage._states, {}, routes)
                for name in *stage.inputs, PLACE:
                    exchange.queues[name] = self._add_queue(node[name], exchange)
                return
            case Map(function):
                hop = Hop(MAP, function, hop, node)
            case Filter(test):
                hop = Hop(FILTER, test, hop, node)
            case Initial(value):
                self.starts[node.path] = hop, value
        self._entries[node["in"]] = hop

    def _add_barrier(self, node: Node, stage: Barrier, rank: int, hop: Hop | None) -> None:
        ports, awaited = [node[name] for name in stage.inputs], self._awaited(node)
        if not awaited:
            raise SettingsError(f"{node} needs a side that is not a latest buffer")
        own = [node[name] for name in awaited if node[name] not in self._ahead]
        by_input = stage.matched or (len(own) > 1 and not stage.arrival)
        samples = len(awaited) < len(ports)
        if by_input and len(own) < len(awaited):
            # The values of one input are joined first, and then wait as one for the other sides.
            together = node["+".join(port.name for port in own)]
            rest = [port for port in ports if port not in own]
            spread = partial(_spread, [*map([*own, *rest].index, ports)])
            last = Join(node, False, rank, [], samples, Hop(MAP, spread, hop, node))
            last.sides += [self._add_queue(port, last) for port in (together, *rest)]
            ports, samples, hop = own, False, self._entries[together]
        join = Join(node, by_input, rank, [], samples, hop, drops=stage.matched)
        join.sides += [self._add_queue(port, join) for port in ports]

    def _awaited(self, barrier: Node) -> list[str]:
        names = barrier.stage.inputs
        return [name for name in names if not isinstance(self._policies.get(barrier[name]), Latest)]

    def _sides_ahead(self, nodes: list[Node], wires: list[Wire]) -> dict[Port, bool]:
        """The plain barriers' sides that seeds put ahead, and whether another side is in step."""
        if not (initials := [node for node in nodes if isinstance(node.stage, Initial)]):
            return {}
        sides = {node: self._awaited(node) for node in nodes if isinstance(node.stage, Barrier)}
        ends = [(w.source.node, w.source.name, w.target.node, w.target.name) for w in wires]
        seeds = spread_seeds(ends, initials, sides)
        ahead: dict[Port, bool] = {}
        for node, names in sides.items():
            if node.stage == Barrier(len(node.stage.inputs)):
                own = sides_in_step({name: seeds[node, name] for name in names})
                ahead |= {node[name]: bool(own) for name in names if name not in own}
        return ahead

    def _straight_from_initial(self, order: list[Node]) -> set[Port]:
        seeded: set[Port] = set()
        pending = [node for node in order if isinstance(node.stage, Initial)]
        while pending:
            for wire in self._leaving.get(pending.pop()["out"], ()):
                if wire.target not in seeded:
                    seeded.add(wire.target)
                    if isinstance(wire.target.node.stage, Pass | Buffer | _Relay):
                        pending.append(wire.target.node)
        return seeded


def _spread(places: list[int], pair: list[Any]) -> list[Any]:
    """Put the values that were joined first among the others, in the order of the sides."""
    values = [*pair[0], *pair[1:]]
    return [values[place] for place in places]


def _is_to_a_fused_peer(wire: Wire) -> bool:
    source, target = wire.source, wire.target.node.stage
    is_message = isinstance(source.node.stage, Protocol) and source.name == "out"
    return is_message and not isinstance(target, Queued)


def _straight(hop: Hop | None) -> list[Hop] | None:
    """The maps and filters from `hop` to the output, if there is nothing else on the way."""
    hops = []
    while hop is not None and hop.kind in (MAP, FILTER):
        hops.append(hop)
        hop = hop.next
    return hops if hop is not None and hop.kind is OUTPUT else None
