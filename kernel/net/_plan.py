"""From a graph to a plan: which nodes get a task, and what a delivery does between them.

A plan holds no state, so every instance of a network shares one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

import attrs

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
    Sends,
    Wire,
    Worker,
)

MAP: Final = "map"
FILTER: Final = "filter"
COPY: Final = "copy"
ENQUEUE: Final = "enqueue"
OUTPUT: Final = "output"


@attrs.define(eq=False, repr=False)
class Hop:
    """One move of a value. `None` in a hop's place discards the value."""

    kind: str
    what: Any  # a function; the other hops of a copy, last first; the index of a queue
    next: Hop | None = None
    node: Node | None = None


@attrs.define(eq=False, repr=False)
class Join:
    """A barrier."""

    rank: int  # barriers upstream have lower ranks
    sides: list[int]
    samples: bool  # one of its sides is `Latest`
    next: Hop | None


@attrs.frozen(eq=False, repr=False)
class QueuePlan:
    port: Port
    policy: Policy
    join: Join | None
    seeded: bool  # wired straight from `Initial`
    marks: bool  # its task has another input, and may ask whether a delivery reached both


@attrs.frozen(eq=False, repr=False)
class TaskPlan:
    node: Node
    stage: Worker
    inputs: dict[str, int]  # only the ports that are wired
    outputs: dict[str, Hop | None]


@attrs.frozen(eq=False, repr=False)
class _Relay(Worker):
    """The task at a cut. Without it, a value would go round its loop in one endless transaction."""

    async def _step(self, actor: Any, value: Any) -> Sends:
        return (("out", value),)


class Plan:
    def __init__(self, graph: Graph) -> None:
        nodes, wires = list(graph._nodes.values()), list(graph._wires)
        self.name = graph._name
        self.cyclic = bool(_search(nodes, wires)[1])
        fused = [node for node in nodes if not isinstance(node.stage, Worker)]
        order, back = _search(fused, wires)
        cuts = {
            wire: Node(_Relay(), wire.target.node.name, f"<cut {n}>", wire.target.node.where)
            for n, wire in enumerate(back)
        }
        self._leaving: dict[Port, list[Wire]] = defaultdict(list)
        for wire in wires:
            if (cut := cuts.get(wire)) is None:
                self._leaving[wire.source].append(wire)
            else:
                self._leaving[wire.source].append(Wire(wire.source, cut["in"], None))
                self._leaving[cut["out"]].append(Wire(cut["out"], wire.target, wire.via))
        self._policies = _spread_policies(wires)
        for wire, cut in cuts.items():
            if not isinstance(policy := self._policies.get(wire.target, Linear()), Latest):
                self._policies[cut["in"]] = policy
        self._seeded = self._spread_seeds(order)
        self._entries: dict[Port, Hop | None] = {}
        self.queues: list[QueuePlan] = []
        self.starts: list[tuple[Hop | None, Any]] = []

        self._wired = wired = {wire.target for wires in self._leaving.values() for wire in wires}
        workers = [node for node in nodes if isinstance(node.stage, Worker)] + list(cuts.values())
        inputs = [
            {name: self._add_queue(node[name]) for name in node.stage.inputs if node[name] in wired}
            for node in workers
        ]
        for rank, node in reversed(list(enumerate(order))):
            self._fuse(node, rank, node is graph.output)
        self.input = self._entries[graph.input["in"]]
        self.straight = _straight(self.input)
        self.tasks = [
            TaskPlan(node, node.stage, queues, self._routes(node))
            for node, queues in zip(workers, inputs, strict=True)
            if isinstance(node.stage, Worker)
        ]

    def _routes(self, node: Node) -> dict[str, Hop | None]:
        return {name: self._route(node[name]) for name in node.stage.outputs}

    def _route(self, port: Port, *also: Hop) -> Hop | None:
        hops = list(also)
        for wire in self._leaving.get(port, ()):
            if (hop := self._entries[wire.target]) is not None:
                hops.append(hop if wire.via is None else Hop(MAP, wire.via, hop, wire.target.node))
        if len(hops) > 1:
            return Hop(COPY, hops[:0:-1], hops[0])
        return hops[0] if hops else None

    def _add_queue(self, port: Port, join: Join | None = None) -> int:
        policy = self._policies.get(port, Linear())
        if join is None and isinstance(policy, Latest):
            raise SettingsError(f"a latest buffer must lead to a barrier, not to {port.node}")
        marks = (
            join is None and sum(port.node[n] in self._wired for n in port.node.stage.inputs) > 1
        )
        self._entries[port] = Hop(ENQUEUE, len(self.queues))
        self.queues.append(QueuePlan(port, policy, join, port in self._seeded, marks))
        return len(self.queues) - 1

    def _fuse(self, node: Node, rank: int, is_output: bool) -> None:
        """Plan a node that has no task. All that lies downstream has been planned."""
        hop = self._route(node["out"], *[Hop(OUTPUT, None)] * is_output)
        match node.stage:
            case Barrier(inputs=names):
                latest = [isinstance(self._policies.get(node[name]), Latest) for name in names]
                if all(latest):
                    raise SettingsError(f"{node} needs a side that is not a latest buffer")
                join = Join(rank, [], any(latest), hop)
                join.sides += [self._add_queue(node[name], join) for name in names]
                return
            case Map(function):
                hop = Hop(MAP, function, hop, node)
            case Filter(test):
                hop = Hop(FILTER, test, hop, node)
            case Initial(value):
                self.starts.append((hop, value))
        self._entries[node["in"]] = hop

    def _spread_seeds(self, order: list[Node]) -> set[Port]:
        seeded: set[Port] = set()
        pending = [node for node in order if isinstance(node.stage, Initial)]
        while pending:
            for wire in self._leaving.get(pending.pop()["out"], ()):
                if wire.target not in seeded:
                    seeded.add(wire.target)
                    if isinstance(wire.target.node.stage, Pass | Buffer | _Relay):
                        pending.append(wire.target.node)
        return seeded


def _spread_policies(wires: list[Wire]) -> dict[Port, Policy]:
    """Carry each buffer's policy down to the next queues, as fused stages have none."""
    targets: dict[Node, list[Port]] = defaultdict(list)
    for wire in wires:
        targets[wire.source.node].append(wire.target)
    policies: dict[Port, Policy] = {}
    pending = [(node, node.stage.policy) for node in targets if isinstance(node.stage, Buffer)]
    while pending:
        node, policy = pending.pop()
        for port in targets.get(node, ()) if policy != Linear() else ():
            if port not in policies or _leniency(policy) > _leniency(policies[port]):
                policies[port] = policy
                if not isinstance(port.node.stage, Worker | Barrier | Buffer):
                    pending.append((port.node, policy))
    return policies


def _leniency(policy: Policy) -> tuple[bool, bool, int]:
    """Where different buffers lead to one queue, the one that keeps most wins."""
    return isinstance(policy, Latest), not policy._drops, policy._capacity or 0


def _straight(hop: Hop | None) -> list[Hop] | None:
    """The maps and filters from `hop` to the output, if there is nothing else on the way."""
    hops = []
    while hop is not None and hop.kind in (MAP, FILTER):
        hops.append(hop)
        hop = hop.next
    return hops if hop is not None and hop.kind is OUTPUT else None


def _search(nodes: list[Node], wires: list[Wire]) -> tuple[list[Node], list[Wire]]:
    """Return `nodes` with upstream ones first, and the wires among them that lead back."""
    leaving: dict[Node, list[Wire]] = {node: [] for node in nodes}
    for wire in wires:
        if wire.source.node in leaving and wire.target.node in leaving:
            leaving[wire.source.node].append(wire)
    finished: dict[Node, None] = {}
    back = []
    for root in nodes:
        # The path from the root, as a stack: a chain may be longer than Python's own can grow.
        path: dict[Node, Iterator[Wire]] = {} if root in finished else {root: iter(leaving[root])}
        while path:
            node = next(reversed(path))
            for wire in path[node]:
                target = wire.target.node
                if target in path:
                    back.append(wire)
                elif target not in finished:
                    path[target] = iter(leaving[target])
                    break
            else:
                finished[path.popitem()[0]] = None
    return list(reversed(finished)), back
