"""What a run's audience hears.

Text that has been shown cannot be taken back. So by default an agent is heard only if nothing can
drop, replace or hide its reply on the way to the output.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

import attrs
import msgspec

from kernel._events import Audience, Event, Instrument, ToolResult, Usage
from kernel._types import STRING, unconditioned
from kernel.door import ModelWork, ToolWork
from kernel.errors import SettingsError

from .._compiler import all_graphs, did_you_mean, ir
from .compiled import Compiled
from .settings import RunSettings

Agents: TypeAlias = Iterable[str] | Literal["all"]

_NUMBERS = re.compile(r"^input\[\d+\]/|\[\d+\]")  # of instances, in a path


@attrs.frozen(eq=False, repr=False)
class Speakers:
    """The agents whose replies are bound for the output, and those that were asked for."""

    paths: Collection[str]
    names: Collection[str]

    @classmethod
    def of(cls, program: Compiled, settings: RunSettings, agents: Agents = ()) -> Speakers:
        """Raises `SettingsError` for a name that no agent has."""
        nodes = (node for graph in all_graphs(program.graph) for node in graph.nodes)
        known = sorted({node.name for node in nodes if isinstance(node.stage, ir.Agent)})
        if isinstance(agents, str) and agents != "all":
            raise SettingsError(f'agents needs a list of names or "all", not {agents!r}')
        names = known if agents == "all" else list(agents or ())
        for name in names:
            if name not in known:
                hint = did_you_mean(str(name), known) or f"it has {', '.join(known) or 'none'}"
                raise SettingsError(f"agents: the program has no agent {name!r}; {hint}")
        return cls(dict(bound_for_output(program.graph, program.bound(settings))), names)

    def heard_by(self, audience: Audience) -> Audience:
        return _Hearing(audience, self)


@attrs.frozen(eq=False, repr=False)
class _Hearing:
    _audience: Audience
    _speakers: Speakers

    def hears(self, agent: str, path: str) -> bool:
        return agent in self._speakers.names or _NUMBERS.sub("", path) in self._speakers.paths

    def tell(self, event: Event) -> None:
        self._audience.tell(event)

    def wait_for_room(self) -> Awaitable[None]:
        return self._audience.wait_for_room()


def bound_for_output(
    graph: ir.Graph, replaced: Collection[object] = (), *, in_try: bool = False
) -> Iterator[tuple[str, bool]]:
    """The path of each agent whose every reply reaches the output, and whether it is that output.

    A process in `replaced` is a function, which may do anything to a value. In a `try`, any failure
    drops the outputs, so nothing may run beside the agent: no branch, and no other element.
    """
    senders = [wire.source.node for wire in graph.wires if wire.source.name != "failed"]
    if in_try and len(set(senders)) < len(senders):
        return
    seen = {
        node for each in graph.processes if each in replaced for node in graph.nodes[each.nodes]
    }
    before = defaultdict(list)
    for wire in graph.wires:
        if wire.source.name == "out" and wire.via is None:
            before[wire.target.node].append(wire.source.node)
    pending = list(before[graph.output])
    for node in pending:
        if node in seen:
            continue
        seen.add(node)
        match stage := node.stage:
            case ir.Pass() | ir.Buffer(policy="bounded" | "single" | "linear"):
                pending += before[node]
            case ir.Agent(ensure=None) if unconditioned(node.outputs["out"]) is node.outputs["out"]:
                yield node.path, node.outputs["out"] is STRING
            case ir.Each() if in_try:
                pass
            case ir.Try(process=process) | ir.With(process=process) | ir.Each(process=process):
                is_try = isinstance(stage, ir.Try)
                for path, is_whole in bound_for_output(process, replaced, in_try=in_try or is_try):
                    yield f"{node.path}/{path}", is_whole and is_try


@attrs.frozen(eq=False, repr=False)
class Reporting(Instrument):
    """Tells an audience how each tool call has ended, and what each model call has used."""

    _audience: Audience
    _is_scripted: bool  # then no call uses anything

    follows = (ModelWork, ToolWork)

    @contextmanager
    def during(self, work: ModelWork | ToolWork) -> Iterator[None]:
        yield
        if (result := work.result) is None:
            return
        if isinstance(work, ToolWork):
            if self._audience.hears(work.agent, work.path):
                what = work.call.name, msgspec.to_builtins(result.content), result.id
                self._audience.tell(ToolResult(work.agent, work.path, *what, result.is_error))
        elif not self._is_scripted:  # it holds no text, so it is told of every agent
            who, used = (work.site.name, work.site.path, result.model), result.usage
            prompt = used.input_tokens, used.cached_tokens, used.cache_write_tokens
            self._audience.tell(Usage(*who, *prompt, used.output_tokens))
