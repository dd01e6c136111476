"""Where a graph's queues are, and which policy each gets. The planner and the checker both ask.

A node is any hashable value, and a wire is `(source node, target node, target port)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TypeVar

from .policies import Latest, Linear, Policy

N = TypeVar("N")


def spread_policies(
    wires: Sequence[tuple[N, N, str]], buffers: Mapping[N, Policy], queued: Container[N]
) -> dict[tuple[N, str], Policy]:
    """Carry each buffer's policy downstream, as far as the next buffer or `queued` node.

    The result is keyed by node and input port. A port that it leaves out is `Linear`.
    """
    targets: dict[N, list[tuple[N, str]]] = defaultdict(list)
    for source, target, name in wires:
        targets[source].append((target, name))
    policies: dict[tuple[N, str], Policy] = {}
    pending = [(node, buffers[node]) for node in targets if node in buffers]
    while pending:
        node, policy = pending.pop()
        for port in targets.get(node, ()) if policy != Linear() else ():
            if port not in policies or _leniency(policy) > _leniency(policies[port]):
                policies[port] = policy
                if port[0] not in queued and port[0] not in buffers:
                    pending.append((port[0], policy))
    return policies


def _leniency(policy: Policy) -> tuple[bool, bool, int]:
    """Where different buffers lead to one queue, the one that keeps most wins."""
    return isinstance(policy, Latest), not policy._drops, policy._capacity or 0


def find_cuts(nodes: Sequence[N], wires: Sequence[tuple[N, N, str]]) -> tuple[list[N], list[int]]:
    """Return `nodes` with upstream ones first, and the indexes of the wires that close a loop.

    Only wires between two of `nodes` count. A loop of nodes that have no queue gets one there.
    """
    leaving: dict[N, list[int]] = {node: [] for node in nodes}
    for index, (source, target, _) in enumerate(wires):
        if source in leaving and target in leaving:
            leaving[source].append(index)
    finished: dict[N, None] = {}
    cuts = []
    for root in nodes:
        # The path from the root, as a stack: a chain may be longer than Python's own can grow.
        path: dict[N, Iterator[int]] = {} if root in finished else {root: iter(leaving[root])}
        while path:
            for index in path[next(reversed(path))]:
                target = wires[index][1]
                if target in path:
                    cuts.append(index)
                elif target not in finished:
                    path[target] = iter(leaving[target])
                    break
            else:
                finished[path.popitem()[0]] = None
    return list(reversed(finished)), cuts
