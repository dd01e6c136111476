"""From a typed graph to a network."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import attrs
import msgspec

from kernel import net
from kernel._providers import is_foreign
from kernel._types import JSON, NO_STRINGS, Type, checker, within_limits
from kernel.agents import llm
from kernel.door import Model, Server, Tool
from kernel.errors import SettingsError
from kernel.net import Stage

from .._compiler import CompileError, Files, growing_ports, ir
from .._loops import to_asyncio
from .names import Target
from .python import Finder, Imports, Named, identity, is_async, with_call
from .settings import RunSettings

Override: TypeAlias = Callable[[ir.Node], Stage | None]

_ENSURE = "With what you are given as `input`, and your answer as `output`, this must hold: {}"


@attrs.define(eq=False, repr=False)
class Lowering:
    """`Compiled.lower` explains the arguments. Of `settings`, it may read only those in `key`."""

    settings: RunSettings
    files: Files
    bound: Mapping[Target, Callable[..., Any]]
    override: Override
    find_tool: Finder | None
    models: set[Model] = attrs.Factory(set)
    servers: set[Server] = attrs.Factory(set)
    repeatable: bool = False  # it is lowering the process of a repeatable tool
    _networks: dict[ir.Graph, net.Network] = attrs.field(factory=dict, init=False)

    @staticmethod
    def key(settings: RunSettings) -> object:
        """Settings with equal keys give the same network."""
        models = settings.provider, settings.model, settings.endpoint, settings.scripted
        bound = {name: identity(function) for name, function in settings.bind.items()}
        return bound, models, settings.loop

    def network(self, graph: ir.Graph) -> net.Network:
        if graph in self._networks:
            return self._networks[graph]
        file = Path(graph.input.span.file)
        name = file.stem if file.suffix else graph.name
        network = self._networks[graph] = net.Network(name)
        nodes = {graph.input: network.input, graph.output: network.output}
        replaced, ports = self._replace_processes(graph, network)
        for node in graph.nodes:
            if node not in nodes and node not in replaced:
                stage, where = self.override(node) or self._stage(node), node.span.where
                nodes[node] = network.add(stage, node.name, path=node.path, where=where)
        growing = growing_ports(graph)
        for wire in graph.wires:
            ends = wire.source, wire.target
            if any(end.node in replaced and end not in ports for end in ends):
                continue
            source, target = (ports.get(end) or nodes[end.node][end.name] for end in ends)
            via = _limited(wire.via) if wire.source in growing else wire.via
            if isinstance(wire.source.node.stage, ir.Protocol) and wire.source.name != "out":
                via = _as_step(wire.type, via)
            network.wire(source, target, via=via)
        net.plan_of(network)  # refuses clashing buffers now, not in the middle of a run
        return network

    def _replace_processes(
        self, graph: ir.Graph, network: net.Network
    ) -> tuple[set[ir.Node], dict[ir.Port, net.Port]]:
        """Add a node for each bound process. Returns the nodes that go, and the new ends."""
        replaced: set[ir.Node] = set()
        ports: dict[ir.Port, net.Port] = {}
        for process in reversed(graph.processes) if self.bound else ():
            ends = process.ends
            if ends and process in self.bound and ends.input.node not in replaced:
                replaced.update(graph.nodes[process.nodes])
                stage = self._function(self.bound[process], ends.output_type)
                node = network.add(stage, process.name, path=process.path, where=process.span.where)
                ports |= {ends.input: node["in"], ends.output: node["out"]}
        return replaced, ports

    def _stage(self, node: ir.Node) -> Stage:
        match node.stage:
            case ir.Pass():
                return net.Pass()
            case ir.Barrier() as barrier:
                return net.Barrier(len(node.inputs), **attrs.asdict(barrier))
            case ir.Protocol(steps=steps):
                return net.Protocol(steps)
            case ir.Map(function=function):
                return net.Map(function)
            case ir.Filter(function=function):
                return net.Filter(function)
            case ir.Initial(value=value):
                return net.Initial(value)
            case ir.Buffer() as buffer:
                return net.Buffer(buffer.as_policy())
            case ir.Python(call=call, repeatable=repeatable):
                if (found := self.bound.get(node)) is None:
                    find = self.find_tool or Imports().find
                    found = find(call, self._folder(node), node.span.where)
                return self._function(found, node.outputs["out"], repeatable, node in self.bound)
            case ir.Agent() as agent:
                return self._agent(node, agent)
            case ir.Human(prompt=prompt):
                if (stand_in := self.bound.get(node)) is not None:
                    return self._function(stand_in, node.outputs["out"])
                return net.Human(prompt, node.outputs["out"])
            case ir.Each(process=process, jobs=jobs):
                return net.Each(self.network(process), jobs)
            case ir.Race(processes=processes):
                return net.Race(tuple(map(self.network, processes)))
            case ir.With(field=field, process=process):
                return net.With(field, self.network(process))
            case ir.Try(process=process):
                return net.Try(self.network(process), _quotes=self.files.edition == 1)

    def _function(
        self,
        function: Callable[..., Any],
        output: Type,
        repeatable: bool = False,
        is_bound: bool = True,
    ) -> net.Function:
        return net.Function(
            function,
            checker(output, is_result=True),
            _repeatable=repeatable or self.repeatable,
            _with_call=with_call(function),
            _is_async=is_async(function),
            _relay=to_asyncio if self.settings.loop == "asyncio" else None,
            _is_bound=is_bound,
        )

    def _folder(self, node: ir.Node) -> Path:
        return self.files.folder_of(node.span.file)

    def _agent(self, node: ir.Node, agent: ir.Agent) -> Stage:
        _require_distinct_tools(node, agent)
        given, stand_in = agent.settings, self.bound.get(node)
        is_bound = stand_in is not None  # an object that is called may also be empty, and so false
        model = Model() if is_bound else self._model(node, agent)
        if not is_bound:
            self.models.add(model)
        message = agent.message.function if agent.message else None
        fields = _fields(llm.Settings, given, "model")
        settings = llm.Settings(
            model, node.outputs["out"], message=message, ensure=agent.ensure, **fields
        )
        repeatable = set(given.get("repeatable", ()))
        tools = [
            self._tool(node, tool, bool(repeatable & _names(tool)))
            for tool in (() if is_bound else agent.tools)
        ]
        if given.get("operator"):
            tools.append(llm.OperatorTool())
        folder = str(self._folder(node))
        of_servers = tuple(repeatable.difference(*map(_names, agent.tools)))
        servers = tuple(
            attrs.evolve(msgspec.convert(server, Server), folder=folder, repeatable=of_servers)
            for server in given.get("mcp", ())
        )
        self.servers.update(() if is_bound else servers)
        function = None if stand_in is None else self._function(stand_in, settings.output)
        calls = {tool.call: tool.name for tool in agent.tools if isinstance(tool, ir.PythonTool)}
        approve = frozenset(calls.get(name, name) for name in given.get("approve", ()))
        most = given.get("max_messages")
        return llm.ModelNode(settings, most, function, tuple(tools), servers, approve)

    def _tool(self, node: ir.Node, tool: ir.Tool | ir.PythonTool, repeatable: bool) -> llm.AnyTool:
        if isinstance(tool, ir.PythonTool):
            return self._python_tool(node, tool, repeatable)
        spec = Tool(tool.name, tool.description, tool.input_type)
        if tool in self.bound:
            return llm.FunctionTool(
                spec, self._function(self.bound[tool], tool.output_type, repeatable)
            )
        if tool.process is None:
            return llm.WiredTool(spec, tool.output_type)
        lowering = attrs.evolve(self, repeatable=True) if repeatable else self
        return llm.ProcessTool(spec, lowering.network(tool.process))

    def _python_tool(self, node: ir.Node, tool: ir.PythonTool, repeatable: bool) -> llm.AnyTool:
        if self.find_tool is None:
            spec = Tool(tool.name, "", {"type": "object"})
            return llm.FunctionTool(spec, net.Function(_not_imported))
        from .tools import function_tool

        find = partial(self.find_tool, tool.call, self._folder(node), tool.span.where)
        bound = self.bound.get(tool)
        spec, call, with_its_call = function_tool(tool, find, bound, self.settings.scripted)
        stage = self._function(call.function, JSON, repeatable, bound is not None)
        return llm.FunctionTool(spec, attrs.evolve(stage, function=call, _with_call=with_its_call))

    def _model(self, node: ir.Node, agent: ir.Agent) -> Model:
        run, given = self.settings, agent.settings
        provider = given.get("provider") or run.provider or "anthropic"
        # The run's model and endpoint are defaults only for agents of the run's provider.
        defaults = run.provider in (None, provider)
        prompts = [self._prompt(node, name) for name in given.get("prompts", ())]
        prompts += [_ENSURE.format(agent.ensure.explained)] if agent.ensure else []
        endpoint, client = run.endpoint if defaults else None, None
        if call := given.get("client"):
            find = self.find_tool or (lambda *_: _not_imported)
            endpoint, client = None, Named(call, find(call, self._folder(node), node.span.where))
        return Model(
            "script" if run.scripted else provider,
            given.get("model") or (run.model if defaults else None),
            given.get("endpoint") or endpoint,
            "\n\n".join(filter(None, [given.get("prompt"), *prompts])),
            **_fields(Model, given, "provider", "model", "endpoint", "prompt", "client"),
            client=client,
            is_length_given="max_tokens" in given,
            is_foreign=is_foreign(provider, given.get("endpoint"), endpoint),
        )

    def _prompt(self, node: ir.Node, name: str) -> str:
        try:
            text = self.files.read(os.path.join(os.path.dirname(node.span.file), name))
        except (SettingsError, CompileError) as error:
            raise SettingsError(f"{node.span.where}: the prompts of {node.name}: {error}") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")


def _names(tool: ir.Tool | ir.PythonTool) -> set[str]:
    return {tool.name, tool.call} if isinstance(tool, ir.PythonTool) else {tool.name}


def _require_distinct_tools(node: ir.Node, agent: ir.Agent) -> None:
    """The compiler has compared the declared tools, but not the functions."""
    taken = {tool.name for tool in agent.tools if isinstance(tool, ir.Tool)}
    taken.update(["ask_operator"] if agent.settings.get("operator") else [])
    for tool in agent.tools:
        if isinstance(tool, ir.PythonTool):
            if tool.name in taken:
                problem = f"{node.name} has two tools named {tool.name}"
                raise SettingsError(f"{tool.span.where}: {problem}: give one another name")
            taken.add(tool.name)


def _not_imported(*_: object) -> NoReturn:
    raise AssertionError("this network was lowered without its Python tools")


def _as_step(type: Type, via: ir.Function | None) -> ir.Function | None:
    """An answer leaves with only the fields that its step's type names."""
    if type is JSON:
        return via
    keep = checker(type, opener=NO_STRINGS)
    return (lambda answer: via(keep(answer))) if via else keep


def _limited(via: ir.Function | None) -> ir.Function:
    return (lambda value: via(within_limits(value))) if via else within_limits


def _fields(record: type, given: Any, *but: str) -> dict[str, Any]:
    return {key: given[key] for key in attrs.fields_dict(record) if key in given and key not in but}
