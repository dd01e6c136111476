"""Where a graph's queues are, their policies, and their seeds. The planner and the checker ask.

A node is any hashable value, and a wire is `(source node, target node, target port)`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from .policies import Latest, Linear, Policy

N = TypeVar("N")

# What enters an agent at a port can leave only by a port of the same lane. Data has the lane "".
_LANES = {"ctrl_in": "control", "ctrl_out": "control", "tool_in": "answer", "oitl_in": "answer"}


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


def spread_seeds(
    wires: Iterable[tuple[N, str, N, str]], initials: Iterable[N], sides: Mapping[N, Sequence[str]]
) -> dict[tuple[N, str], set[N]]:
    """For each input port, the seeds whose values can reach it before any input is given.

    Here a wire names its source port too. A seed is one of `initials`, or a barrier that has a
    seed at each of the `sides` that it waits for. It stands for all the seeds before it.
    """
    targets: dict[tuple[N, str], list[tuple[N, str]]] = defaultdict(list)
    for source, name, target, port in wires:
        targets[source, _LANES.get(name, "")].append((target, port))
    seeds: dict[tuple[N, str], set[N]] = defaultdict(set)
    starts = set(initials)
    pending = [(node, "", node) for node in starts]
    while pending:
        source, lane, seed = pending.pop()
        for node, port in targets[source, lane]:
            if seed in seeds[node, port]:
                continue
            seeds[node, port].add(seed)
            if node not in sides and node not in starts:
                pending.append((node, _LANES.get(port, ""), seed))
            elif all(seeds[node, side] for side in sides.get(node, ())):
                pending.append((node, "", node))
    return seeds


def sides_in_step(seeds: Mapping[str, set[N]]) -> list[str]:
    """The sides of a plain barrier that are paired by input. Seeds have put the others ahead.

    They are the sides with no seed. If there is none, they are the most sides that share their
    seeds, as after a fork: to those a seed is only one more input.
    """
    shared: frozenset[N] = frozenset()
    if seeds and all(seeds.values()):
        ((shared, count),) = Counter(map(frozenset, seeds.values())).most_common(1)
        if count == 1 < len(seeds):
            return []
    return [side for side, own in seeds.items() if own == shared]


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
