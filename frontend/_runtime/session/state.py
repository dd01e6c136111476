"""What a quiet graph holds, as data that outlives the program that left it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, TypeAlias

import attrs

from kernel import _types, net
from kernel._steps import PLACE
from kernel._types import Misfit, Tuple, Type, checker, preview
from kernel._util import History
from kernel.agents.llm import ModelNode, ModelState, detached, most_recent
from kernel.door import Attached, Message, Reply, Server, Tool, ToolResult
from kernel.journal import JournalError, Store, Turn, convert, from_json
from kernel.net import START, Carry, Entry, Exchange, NodePlan, Origin, Plan, QueuePlan, Snapshot
from kernel.policies import Latest

from ..._compiler import ir, private_graphs
from .places import Place, follow, places_in

_Exchange: TypeAlias = tuple[Message, ...]
_STORED_EXCHANGE = tuple[str | Reply | tuple[ToolResult, ...], ...]
_CONTROLLED = "model", "temperature", "effort"
_AMBIGUOUS = (
    "the turn is refused, as the session cannot tell which use in the edited program owns {}. "
    "Undo the edit, and change a use's arguments and its chain in separate turns. "
    "Or give each new use a name of its own with `let`, so that it starts afresh"
)
# Sessions store the hash of a text with these words, so they stay, whatever the classes are called.
_SPELLINGS = {
    Tool: "Tool name description input",
    Server: "Server url command args folder env api_key_env",
    _types.Atom: "Atom name",
    _types.Text: "Text value",
    _types.List: "List item",
    _types.Tuple: "Tuple items",
    _types.Field: "Field name type optional description",
    _types.Record: "Record fields open",
    _types.Map: "Map value",
    _types.Union: "Union options",
    _types.Where: "Where base condition",
}


# These three are stored as JSON, under the names of their fields.
@attrs.frozen
class _Agent:
    exchanges: tuple[int, int] = (0, 0)  # the range of their numbers
    binding: str = ""  # a hash of all else that the thinking in them is signed with
    settings: dict[str, Any] = attrs.Factory(dict)  # those that control has changed
    paused: bool = False
    answered: int = 0
    amnesiac: bool = False
    log: str = ""  # the name that its exchanges are stored under, which no edit changes


@attrs.frozen
class _Held:
    """What nodes hold, by their paths. A queue's path ends in `@` and its port."""

    queues: dict[str, list[tuple[int, Any]]] = attrs.Factory(dict)  # each value after its line
    agents: dict[str, _Agent] = attrs.Factory(dict)
    started: list[str] = attrs.Factory(list)  # the `initial` stages that have sent their value
    inner: dict[str, _Held] = attrs.Factory(dict)  # format 2 nests those of private instances

    def paths(self) -> set[str]:
        return {*(key.rpartition("@")[0] for key in self.queues), *self.agents, *self.started}

    def take(self, other: _Held, rename: Callable[[str], str | None]) -> _Held:
        """Add what `other` holds, under new paths. Leave out what gets none."""
        for key, entries in other.queues.items():
            path, _, port = key.rpartition("@")
            if (new := rename(path)) is not None:
                self.queues[f"{new}@{port}"] = entries
        for path, agent in other.agents.items():
            if (new := rename(path)) is not None:
                self.agents[new] = agent if agent.log else attrs.evolve(agent, log=new)
        self.started.extend(new for new in map(rename, other.started) if new is not None)
        for key, inner in other.inner.items():
            self.take(inner, lambda path, key=key: rename(f"{key}/{path}"))  # type: ignore[misc]
        return self


@attrs.frozen
class _Saved(_Held):
    unused: list[tuple[Place, _Held]] = attrs.Factory(list)  # of nodes that are gone, under ""
    start: _Saved | None = None  # what the turn began with, if that is not what its base left


def _read(store: Store, turn: Turn) -> _Saved:
    return store.load(turn.state, _Saved) if turn.state else _Saved()


def _start_of(store: Store, turn: Turn) -> _Saved | None:
    if (start := _read(store, turn).start) is None and turn.base is not None:
        return _read(store, store.turn(turn.base))
    return start


async def next_start(
    store: Store,
    last: Turn,
    remembered: dict[str, list[_Exchange]],
    edit: tuple[ir.Graph, ir.Graph] | None,
    warn: Callable[[str], object],
) -> str:
    """The `state` to begin a turn with, if the `last` one is unfinished or had another graph."""
    read = _read if last.status == "done" else _start_of
    saved = await store.apart(read, store, last) or _Saved()
    start = _Saved(unused=saved.unused)
    start.take(saved, str)
    for path, exchanges in remembered.items():
        agent = start.agents.get(path) or _Agent(log=f"{path}@{last.run}")
        first, end = agent.exchanges
        for number, exchange in enumerate(exchanges, end):
            store.put_exchange(agent.log, number, exchange)
        start.agents[path] = attrs.evolve(agent, exchanges=(first, end + len(exchanges)))
    return store.dump(_Saved(start=_moved(start, *edit, warn) if edit else start))


def _moved(saved: _Saved, old: ir.Graph, new: ir.Graph, warn: Callable[[str], object]) -> _Saved:
    """Give each node of `new` what it held in `old`, or before an earlier edit took it away."""
    were, paths = places_in(old), {place: path for path, place in places_in(new).items()}
    moved = follow([*were.values()], [place for place, _ in saved.unused], [*paths])
    unclaimed = {_names(place) for place in paths.keys() - moved.values()}
    result = _Saved()
    result.take(saved, lambda path: paths.get(moved[were[path]]) if path in were else None)
    for place, held in saved.unused:
        if (now := paths.get(moved[place])) is None:
            result.unused.append((moved[place], held))
        else:
            result.take(held, {"": now}.get)
    for path in sorted(saved.paths() & were.keys()):
        if (place := moved[were[path]]) in paths:
            continue
        held = _Held().take(saved, {path: ""}.get)
        result.unused.append((place, held))
        if held.agents or held.queues:
            what = f"the memory of {path}" if held.agents else f"what waits at {path}"
            if _names(place) in unclaimed:
                raise JournalError(_AMBIGUOUS.format(what))
            warn(f"the session keeps {what}, which this program does not use")
    return result


def _names(place: Place) -> tuple[str, ...]:
    return tuple(use.name for use in place)


@attrs.define(eq=False, repr=False)
class State:
    """Loads the state for one turn, and saves the state after it, with all that it did not use."""

    _store: Store
    _turn: Turn
    _warn: Callable[[str], object] = lambda message: None
    _saved: _Saved = attrs.field(init=False)  # loading takes from it, and saving adds to it
    # By path: the record that was loaded, and its exchanges, oldest first.
    _loaded: dict[str, tuple[_Agent, list[_Exchange]]] = attrs.Factory(dict)

    def load(self, plan: Plan, graph: ir.Graph) -> Carry:
        turn, start = self._turn, _start_of(self._store, self._turn)
        own = _read(self._store, turn).start
        self._saved = _Saved(unused=start.unused if start else [], start=own)
        snapshot = self._load(self._saved.take(start, str), plan, graph, "") if start else None
        return Carry(turn.run + 1, snapshot, from_json(turn.counters, dict[str, int]))

    def save(self, snapshot: Snapshot, plan: Plan) -> str:
        """Put the new exchanges in the store, and return all the rest."""
        self._save(snapshot, plan, "")
        return self._store.dump(self._saved)

    def _load(self, saved: _Held, plan: Plan, graph: ir.Graph | None, prefix: str) -> Snapshot:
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
        starts = [s for path, s in plan.starts.items() if prefix + path not in saved.started]
        return Snapshot(queues, unmatched, states, [], (), starts)

    def _load_queue(
        self, saved: _Held, queue: QueuePlan, typed: ir.Node | None, prefix: str
    ) -> list[Entry]:
        """What has no room is set aside under `KEY>SIZE`, until the queue is larger than that."""
        entries, key = [], prefix + _key(queue)
        type = _type_at(typed, queue.port.name) if typed else None
        is_place = queue.port.name == PLACE
        kept = 1 if is_place else 0 if queue.is_matched else queue.keeps or 0
        waiting = saved.queues.pop(key, [])
        for aside in sorted(other for other in saved.queues if other.startswith(f"{key}>")):
            if not 0 < kept <= int(aside.rpartition(">")[2]):
                waiting = sorted(saved.queues.pop(aside) + waiting, key=itemgetter(0))

        def set_aside(under: str, line: int, value: Any, why: object) -> None:
            saved.queues.setdefault(under, []).append((line, value))
            what = "the round" if is_place else preview(value)
            self._warn(f"the session keeps {what} aside at {key.removesuffix(f'@{PLACE}')}: {why}")

        for line, value in waiting:
            if is_place and not _is_a_step(value, queue):
                set_aside(key, line, value, f"it has no step `{value or 'end'}` now")
                continue
            try:
                entries.append((line, value if type is None else checker(type)(value)))
            except Misfit as misfit:
                set_aside(key, line, value, misfit)
        for line, value in entries[:-kept]:
            set_aside(f"{key}>{kept}", line, value, "it has no room now")
        return [(value, Origin(min(line, 0), line, (), [])) for line, value in entries[-kept:]]

    def _load_node(self, saved: _Held, node: NodePlan, typed: ir.Node | None, prefix: str) -> Any:
        stage, path = node.stage, prefix + node.node.path
        if isinstance(stage, ModelNode) and path in saved.agents:
            return self._load_agent(saved.agents.pop(path), stage, path)
        graphs = iter(private_graphs(typed.stage) if typed else ())
        snapshots = []
        for key, plan in _kept_plans(node):
            within, graph = f"{prefix}{key}/", next(graphs, None)
            is_held = any(path.startswith(within) for path in saved.paths())
            snapshots.append(self._load(saved, plan, graph, within) if is_held else None)
        if isinstance(stage, net.Race):
            return tuple(snapshots)
        return snapshots[0] if snapshots else node.first_state()

    def _load_agent(self, saved: _Agent, stage: ModelNode, path: str) -> ModelState:
        first, end = saved.exchanges
        if stage.settings.amnesiac and not saved.amnesiac and end > first:
            self._warn(f"the session keeps the history of {path} aside, as it is amnesiac now")
            self._saved.agents[path] = _Agent(saved.exchanges, saved.binding, log=saved.log)
            first = end
        exchanges = [_exchange(*each) for each in self._store.exchanges(saved.log, first, end)]
        self._loaded[path] = saved, exchanges
        if saved.binding != _binding(stage):
            exchanges = [*map(detached, exchanges)]
        history = most_recent(History(reversed(exchanges)), stage.settings.max_history)
        model = attrs.evolve(stage.settings.model, **saved.settings)
        return ModelState(model, history, saved.paused, saved.answered)

    def _save(self, snapshot: Snapshot, plan: Plan, prefix: str) -> None:
        saved = self._saved
        for index, contents in [
            *enumerate(snapshot.queues),
            *((index, contents) for (_, index), contents in snapshot.unmatched.items()),
        ]:
            queue = plan.queues[index]
            entries = [(origin.line, value) for value, origin in contents]
            is_seed = isinstance(queue.policy, Latest) and entries == [(START, queue.policy.seed)]
            if entries and not is_seed:
                saved.queues.setdefault(prefix + _key(queue), []).extend(entries)
        for node, state in zip(plan.nodes, snapshot.states, strict=True):
            if isinstance(node.stage, ModelNode):
                self._save_agent(state, node.stage, prefix + node.node.path)
            snapshots = state if isinstance(node.stage, net.Race) else [state]
            for (key, inner), kept in zip(_kept_plans(node), snapshots, strict=False):
                if kept is not None:
                    self._save(kept, inner, f"{prefix}{key}/")
        unsent = set(map(id, snapshot.starts))
        sent = {prefix + path for path, start in plan.starts.items() if id(start) not in unsent}
        saved.started[:] = sorted({*saved.started, *sent})

    def _save_agent(self, state: ModelState, stage: ModelNode, path: str) -> None:
        written = stage.settings.model
        settings = {
            key: value
            for key in _CONTROLLED
            if (value := getattr(state.model, key)) != getattr(written, key)
        }
        if not (state.history or settings or state.paused or state.answered):
            return
        if state.history or (agent := self._saved.agents.get(path)) is None:
            log, numbers = self._save_history([*reversed(state.history)], path)
            agent = _Agent(numbers, _binding(stage), amnesiac=stage.settings.amnesiac, log=log)
        self._saved.agents[path] = attrs.evolve(
            agent, settings=settings, paused=state.paused, answered=state.answered
        )

    def _save_history(self, exchanges: list[_Exchange], path: str) -> tuple[str, tuple[int, int]]:
        """Where a history goes on from the one that was loaded, only its new end is stored."""
        agent, loaded = self._loaded.get(path) or (_Agent(log=f"{path}@{self._turn.run}"), [])
        start = next((i for i, old in enumerate(loaded) if exchanges and old is exchanges[0]), None)
        kept, end = [] if start is None else loaded[start:], agent.exchanges[1]
        if kept != exchanges[: len(kept)]:
            kept = []
        for number, exchange in enumerate(exchanges[len(kept) :], end):
            self._store.put_exchange(agent.log, number, exchange)
        return agent.log, (end - len(kept), end - len(kept) + len(exchanges))


def _binding(stage: ModelNode) -> str:
    """A hash of all that a model's thinking is signed with, besides the messages before it."""
    model, tools = stage.settings.model, [tool.spec for tool in stage.tools]
    parts = model.provider, model.model, model.prompt, stage.settings.output
    return hashlib.sha256(_spelt((parts, (tools, stage.servers))).encode()).hexdigest()[:16]


def _spelt(part: object) -> str:
    if isinstance(part, tuple):
        return f"({', '.join(map(_spelt, part))}{',' * (len(part) == 1)})"
    if isinstance(part, list):
        return f"[{', '.join(map(_spelt, part))}]"
    if type(part) in _SPELLINGS:
        word, *names = _SPELLINGS[type(part)].split()
        return f"{word}({', '.join(f'{name}={_spelt(getattr(part, name))}' for name in names)})"
    return repr(part.explained if isinstance(part, _types.Condition) else part)  # plain JSON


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
