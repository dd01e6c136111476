"""From a typed graph to a network."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import msgspec

from kernel import net
from kernel._types import checker, within_limits
from kernel.agents.llm._settings import Settings
from kernel.door import Model, Server, Tool
from kernel.errors import SettingsError
from kernel.net._graph import Stage
from kernel.net._plan import Plan
from kernel.net._stages import AnyTool, Human, ModelNode, OperatorTool, ProcessTool, WiredTool

from .._compiler import CompileError, Files, did_you_mean, growing_ports, ir
from .python import find_function
from .settings import RunSettings

Override: TypeAlias = Callable[[ir.Node], Stage | None]


@attrs.frozen(eq=False, repr=False)
class Lowered:
    network: net.Network
    models: frozenset[Model]  # those that a run will call
    servers: frozenset[Server]  # for MCP

    @property
    def plan(self) -> Plan:
        return self.network._plan


def lowering_key(settings: RunSettings) -> object:
    """The settings that `lower` reads. Settings with equal keys give the same network."""
    return settings.bind, settings.provider, settings.model, settings.endpoint, settings.scripted


def lower(
    graph: ir.Graph, settings: RunSettings, files: Files, override: Override = lambda _: None
) -> Lowered:
    """Build the network. Where `override` returns a stage, the node gets that one instead."""
    lowering = _Lowering(settings, files, override)
    network = lowering.network(graph)
    for name in settings.bind.keys() - lowering.bindable:
        hint = did_you_mean(name, lowering.bindable) or f"it has {sorted(lowering.bindable)}"
        raise SettingsError(f"bind: the program has no agent or Python stage {name!r}; {hint}")
    return Lowered(network, frozenset(lowering.models), frozenset(lowering.servers))


@attrs.define(eq=False, repr=False)
class _Lowering:
    settings: RunSettings
    files: Files
    override: Override
    bindable: set[str] = attrs.Factory(set)
    models: set[Model] = attrs.Factory(set)
    servers: set[Server] = attrs.Factory(set)
    _networks: dict[ir.Graph, net.Network] = attrs.Factory(dict)

    def network(self, graph: ir.Graph) -> net.Network:
        if graph in self._networks:
            return self._networks[graph]
        file = Path(graph.input.span.file)
        name = file.stem if file.suffix else graph.name
        network = self._networks[graph] = net.Network(name)
        nodes = {graph.input: network.input, graph.output: network.output}
        for node in graph.nodes:
            if node not in nodes:
                stage, where = self.override(node) or self._stage(node), node.span.where
                nodes[node] = network.add(stage, node.name, path=node.path, where=where)
        growing = growing_ports(graph)
        for wire in graph.wires:
            source, target = nodes[wire.source.node], nodes[wire.target.node]
            via = _limited(wire.via) if wire.source in growing else wire.via
            network.wire(source[wire.source.name], target[wire.target.name], via=via)
        network._plan  # noqa: B018  # refuses clashing buffers now, not in the middle of a run
        return network

    def _stage(self, node: ir.Node) -> Stage:
        match node.stage:
            case ir.Pass():
                return net.Pass()
            case ir.Barrier(matched=matched):
                return net.Barrier(len(node.inputs), matched=matched)
            case ir.Map(function=function):
                return net.Map(function)
            case ir.Filter(function=function):
                return net.Filter(function)
            case ir.Initial(value=value):
                return net.Initial(value)
            case ir.Buffer() as buffer:
                return net.Buffer(buffer.as_policy())
            case ir.Python(call=call):
                found = self._bound(node) or find_function(
                    call, self._folder(node), node.span.where
                )
                return net.Function(found, checker(node.outputs["out"]))
            case ir.Agent() as agent:
                return self._agent(node, agent)
            case ir.Human(prompt=prompt):
                if stand_in := self._bound(node):
                    return net.Function(stand_in, checker(node.outputs["out"]))
                return Human(prompt, node.outputs["out"])
            case ir.Each(process=process, jobs=jobs):
                return net.Each(self.network(process), jobs)
            case ir.Race(processes=processes):
                return net.Race(tuple(map(self.network, processes)))
            case ir.With(field=field, process=process):
                return net.With(field, self.network(process))
            case ir.Try(process=process):
                return net.Try(self.network(process))

    def _folder(self, node: ir.Node) -> Path:
        return (self.files.folder / node.span.file).parent

    def _bound(self, node: ir.Node) -> Callable[[Any], Any] | None:
        self.bindable.add(node.name)
        return self.settings.bind.get(node.name)

    def _agent(self, node: ir.Node, agent: ir.Agent) -> Stage:
        given, stand_in = agent.settings, self._bound(node)
        model = Model() if stand_in else self._model(node, agent)
        if not stand_in:
            self.models.add(model)
        settings = Settings(model, node.outputs["out"], **_fields(Settings, given, "model"))
        tools: list[AnyTool] = [] if stand_in else [*map(self._tool, agent.tools)]
        if given.get("operator"):
            tools.append(OperatorTool())
        folder = str(self._folder(node))
        servers = tuple(
            msgspec.convert({**server, "folder": folder}, Server) for server in given.get("mcp", ())
        )
        self.servers.update(() if stand_in else servers)
        function = net.Function(stand_in, checker(settings.output)) if stand_in else None
        return ModelNode(settings, given.get("max_messages"), function, tuple(tools), servers)

    def _tool(self, tool: ir.Tool) -> AnyTool:
        spec = Tool(tool.name, tool.description, tool.input_type)
        if tool.process is None:
            return WiredTool(spec, tool.output_type)
        return ProcessTool(spec, self.network(tool.process))

    def _model(self, node: ir.Node, agent: ir.Agent) -> Model:
        run, given = self.settings, agent.settings
        provider = given.get("provider") or run.provider or "anthropic"
        # The run's model and endpoint are defaults only for agents of the run's provider.
        defaults = run.provider in (None, provider)
        prompts = [self._prompt(node, name) for name in given.get("prompts", ())]
        return Model(
            "script" if run.scripted else provider,
            given.get("model") or (run.model if defaults else None),
            given.get("endpoint") or (run.endpoint if defaults else None),
            "\n\n".join(filter(None, [given.get("prompt"), *prompts])),
            **_fields(Model, given, "provider", "model", "endpoint", "prompt"),
            length_is_given="max_tokens" in given,
        )

    def _prompt(self, node: ir.Node, name: str) -> str:
        try:
            text = self.files.read(os.path.join(os.path.dirname(node.span.file), name))
        except (SettingsError, CompileError) as error:
            raise SettingsError(f"{node.span.where}: the prompts of {node.name}: {error}") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")


def _limited(via: ir.Function | None) -> ir.Function:
    return (lambda value: via(within_limits(value))) if via else within_limits


def _fields(record: type, given: Any, *but: str) -> dict[str, Any]:
    return {key: given[key] for key in attrs.fields_dict(record) if key in given and key not in but}
