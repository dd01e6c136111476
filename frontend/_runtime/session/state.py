"""What a quiet graph holds, as data that is matched to a program by path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import attrs

from kernel import net
from kernel._steps import END, PLACE
from kernel._types import Misfit, Tuple, Type, checker, preview
from kernel._util import History
from kernel.agents.llm import ModelNode, ModelState, detached, most_recent
from kernel.door import Attached, Message, Reply, ToolResult
from kernel.journal import Store, Turn, convert, from_json
from kernel.net import START, Carry, Entry, Exchange, NodePlan, Origin, Plan, QueuePlan, Snapshot
from kernel.policies import Latest

from ..._compiler import ir, private_graphs
from .binding import binding

_Exchange: TypeAlias = tuple[Message, ...]
_STORED_EXCHANGE = tuple[str | Reply | tuple[ToolResult, ...], ...]
_CONTROLLED = "model", "temperature", "effort"


# These two are stored as JSON, under the names of their fields.
@attrs.frozen
class _Agent:
    exchanges: tuple[int, int]  # the range of their numbers
    binding: str  # a hash of all else that the thinking in them is signed with
    settings: dict[str, Any]  # those that control has changed
    paused: bool
    answered: int
    amnesiac: bool


@attrs.frozen
class _Instance:
    queues: dict[str, list[tuple[int, Any]]] = attrs.Factory(dict)  # each value after its line
    agents: dict[str, _Agent] = attrs.Factory(dict)
    inner: dict[str, _Instance] = attrs.Factory(dict)  # of `try`, `with` and `race`
    started: list[str] = attrs.Factory(list)  # the `initial` stages that have sent their value


@attrs.frozen(eq=False, repr=False)
class State:
    """Loads the state for one turn, and saves the state after it. `lose` is told each loss."""

    _store: Store
    _lose: Callable[[str], object] = lambda what: None
    # By path: what was loaded, oldest first, and the number of the first.
    _loaded: dict[str, tuple[list[_Exchange], int]] = attrs.Factory(dict)

    def load(self, turn: Turn, plan: Plan, graph: ir.Graph) -> Carry:
        snapshot = None
        if turn.base is not None:
            saved = self._store.load(self._store.turn(turn.base).state or "", _Instance)
            snapshot = self._load(saved, plan, graph, "")
        return Carry(turn.run + 1, snapshot, from_json(turn.counters, dict[str, int]))

    def save(self, snapshot: Snapshot, plan: Plan) -> str:
        """Put the new exchanges in the store, and return all the rest."""
        return self._store.dump(self._save(snapshot, plan, ""))

    def _load(self, saved: _Instance, plan: Plan, graph: ir.Graph | None, prefix: str) -> Snapshot:
        """It takes from `saved` what it uses."""
        typed = {node.path: node for node in graph.nodes} if graph else {}
        queues: list[Iterable[Entry]] = []
        unmatched: dict[tuple[int, int], Iterable[Entry]] = {}
        for index, queue in enumerate(plan.queues):
            entries = self._load_queue(saved, queue, typed.get(queue.port.node.path), prefix)
            if queue.is_matched:
                for line in {origin.line for _, origin in entries}:
                    unmatched[line, index] = [e for e in entries if e[1].line == line]
            queues.append([] if queue.is_matched else entries)
        states = [self._load_node(saved, n, typed.get(n.node.path), prefix) for n in plan.nodes]
        for what in _left_in(saved, prefix):
            self._lose(f"{what}, as the program has no such place now")
        starts = [start for path, start in plan.starts.items() if path not in saved.started]
        return Snapshot(queues, unmatched, states, [], (), starts)

    def _load_queue(
        self, saved: _Instance, queue: QueuePlan, typed: ir.Node | None, prefix: str
    ) -> list[Entry]:
        entries, key = [], _key(queue)
        type = _type_at(typed, queue.port.name) if typed else None
        for line, value in saved.queues.pop(key, ()):
            if queue.port.name == PLACE and not _is_a_step(value, queue):
                path, step = prefix + queue.port.node.path, "`end`" if value == END else value
                self._lose(f"the round of {path}: it has no step {step} now")
                continue
            try:
                fitting = value if type is None else checker(type)(value)
            except Misfit as misfit:
                self._lose(f"{preview(value)} at {prefix}{key}, which no longer fits: {misfit}")
            else:
                entries.append((fitting, Origin(min(line, 0), line, (), [])))
        if (kept := queue.keeps) and not queue.is_matched:
            for value, _ in entries[:-kept]:
                self._lose(f"{preview(value)} at {prefix}{key}, whose buffer is smaller now")
            entries = entries[-kept:]
        return entries

    def _load_node(
        self, saved: _Instance, node: NodePlan, typed: ir.Node | None, prefix: str
    ) -> Any:
        stage, path = node.stage, node.node.path
        if isinstance(stage, ModelNode) and path in saved.agents:
            return self._load_agent(saved.agents.pop(path), stage, prefix + path)
        graphs = iter(private_graphs(typed.stage) if typed else ())
        snapshots = []
        for key, plan in _kept_plans(node):
            inner, graph = saved.inner.pop(key, None), next(graphs, None)
            snapshots.append(inner and self._load(inner, plan, graph, f"{prefix}{key}/"))
        if isinstance(stage, net.Race):
            return tuple(snapshots)
        return snapshots[0] if snapshots else node.first_state()

    def _load_agent(self, saved: _Agent, stage: ModelNode, path: str) -> ModelState:
        first, end = saved.exchanges
        if stage.settings.amnesiac and not saved.amnesiac and end > first:
            self._lose(f"the history of {path}, which is amnesiac now")
            first = end
        exchanges = [_exchange(*messages) for messages in self._store.exchanges(path, first, end)]
        self._loaded[path] = exchanges, first
        if saved.binding != binding(stage):
            exchanges = [*map(detached, exchanges)]
        history = most_recent(History(reversed(exchanges)), stage.settings.max_history)
        model = attrs.evolve(stage.settings.model, **saved.settings)
        return ModelState(model, history, saved.paused, saved.answered)

    def _save(self, snapshot: Snapshot, plan: Plan, prefix: str) -> _Instance:
        saved = _Instance()
        for index, contents in [
            *enumerate(snapshot.queues),
            *((index, contents) for (_, index), contents in snapshot.unmatched.items()),
        ]:
            queue = plan.queues[index]
            entries = [(origin.line, value) for value, origin in contents]
            is_seed = isinstance(queue.policy, Latest) and entries == [(START, queue.policy.seed)]
            if entries and not is_seed:
                saved.queues.setdefault(_key(queue), []).extend(entries)
        for node, state in zip(plan.nodes, snapshot.states, strict=True):
            stage, path = node.stage, node.node.path
            if isinstance(stage, ModelNode) and (
                agent := self._save_agent(state, stage, prefix + path)
            ):
                saved.agents[path] = agent
            snapshots = state if isinstance(stage, net.Race) else [state]
            for (key, inner), kept in zip(_kept_plans(node), snapshots, strict=False):
                if kept is not None:
                    saved.inner[key] = self._save(kept, inner, f"{prefix}{key}/")
        unsent = set(map(id, snapshot.starts))
        saved.started.extend(path for path, start in plan.starts.items() if id(start) not in unsent)
        return saved

    def _save_agent(self, state: ModelState, stage: ModelNode, path: str) -> _Agent | None:
        written = stage.settings.model
        settings = {
            key: value
            for key in _CONTROLLED
            if (value := getattr(state.model, key)) != getattr(written, key)
        }
        if not (state.history or settings or state.paused or state.answered):
            return None
        numbers = self._save_history([*reversed(state.history)], path)
        return _Agent(
            numbers,
            binding(stage),
            settings,
            state.paused,
            state.answered,
            stage.settings.amnesiac,
        )

    def _save_history(self, exchanges: list[_Exchange], path: str) -> tuple[int, int]:
        """Where a history goes on from the one that was loaded, only its new end is stored."""
        end = self._store.count_exchanges(path)
        loaded, first = self._loaded.get(path, ([], 0))
        start = next((i for i, old in enumerate(loaded) if exchanges and old is exchanges[0]), None)
        kept = [] if start is None or first + len(loaded) != end else loaded[start:]
        if kept != exchanges[: len(kept)]:
            kept = []
        for number, exchange in enumerate(exchanges[len(kept) :], end):
            self._store.put_exchange(path, number, exchange)
        return end - len(kept), end - len(kept) + len(exchanges)


def _exchange(first: Any, *others: Any) -> _Exchange:
    """Only the first message can have files. msgspec cannot tell that one from a reply."""
    if isinstance(first, dict) and "files" in first:
        return Attached(first["text"], tuple(first["files"])), *convert(others, _STORED_EXCHANGE)
    return tuple(convert([first, *others], _STORED_EXCHANGE))


def _key(queue: QueuePlan) -> str:
    return f"{queue.port.node.path}@{queue.port.name}"


def _type_at(node: ir.Node, port: str) -> Type | None:
    """A barrier's values that wait together for a seeded side are at a port such as `in0+in1`."""
    if "+" in port:
        return Tuple(tuple(node.inputs[side] for side in port.split("+")))
    return node.inputs.get(port)


def _is_a_step(state: str, queue: QueuePlan) -> bool:
    states = queue.join.states if isinstance(queue.join, Exchange) else {}
    return any(move.next == state for moves in states.values() for move in moves)


def _kept_plans(node: NodePlan) -> list[tuple[str, Plan]]:
    """The private instances that a node keeps from value to value, by their paths."""
    match node.stage:
        case net.Try(network=network) | net.With(network=network):
            return [(node.node.path, net.plan_of(network))]
        case net.Race(networks=networks):
            return [
                (f"{node.node.path}[{i}]", net.plan_of(racer)) for i, racer in enumerate(networks)
            ]
    return []


def _left_in(saved: _Instance, prefix: str) -> Iterator[str]:
    for key, entries in saved.queues.items():
        count = f"{len(entries)} value{'s' * (len(entries) > 1)}"
        if key.endswith(f"@{PLACE}"):
            yield f"the round of {prefix}{key.rpartition('@')[0]}"
        else:
            yield f"{count} at {prefix}{key}, starting with {preview(entries[0][1])}"
    for path in saved.agents:
        yield f"the memory of {prefix}{path}"
    for key, inner in saved.inner.items():
        yield from _left_in(inner, f"{prefix}{key}/")
