"""A program that has passed its checks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakSet

import attrs

from kernel._doors import MADE_UP, Script, variables_of
from kernel._providers import Prices, require
from kernel._types import JSON, Misfit, checker
from kernel.door import Model, Server
from kernel.errors import InputError, SettingsError
from kernel.net import Network, Plan, plan_of

from .._compiler import Diagnostic, Files, compile_graph, ir
from .lower import Lowering, Override
from .names import Names, Target
from .python import Finder, Imports
from .settings import RunSettings

_VARIANTS_KEPT = 16


@attrs.frozen(eq=False, repr=False)
class Lowered:
    network: Network
    models: set[Model]  # those that a run will call
    servers: set[Server]  # for MCP
    _bound: object  # `Lowering.key` holds the addresses of these functions, so they must stay alive

    @property
    def plan(self) -> Plan:
        return plan_of(self.network)


@attrs.frozen(eq=False, repr=False)
class Compiled:
    """A typed graph with its sources. It holds nothing of any run, so all runs can share it."""

    name: str  # of the main file
    files: Files
    graph: ir.Graph
    warnings: tuple[Diagnostic, ...]
    # The last network, with what it was made from.
    _cache: list[tuple[object, Imports, Lowered]] = attrs.field(factory=list, init=False)
    _variants: dict[str, Compiled] = attrs.field(factory=dict, init=False)  # the latest last
    _scripts_checked: WeakSet[Script] = attrs.field(factory=WeakSet, init=False)

    @classmethod
    def load(cls, name: str, files: Files | None = None) -> Compiled:
        """Compile the file `name`, from `files` or else from disk. Raises `CompileError`."""
        files = files or Files()
        graph, warnings = compile_graph(files, name)
        checked = {key: graph.constants[key] for key in files.choices.set}  # as journals keep them
        files = attrs.evolve(files, choices=attrs.evolve(files.choices, set=checked))
        return cls(name, files, graph, warnings)

    def with_constants(self, values: Mapping[str, Any] | None) -> Compiled:
        """The program with other values for its constants. The last few are kept."""
        if not values:
            return self
        choices = attrs.evolve(self.files.choices, set={**self.files.choices.set, **values})
        try:
            key = repr([checker(JSON)(choices.set), [type(each) for each in choices.set.values()]])
        except Misfit as misfit:
            raise SettingsError(f"set: {misfit}") from None
        found = self._variants.pop(key, None)
        found = found or Compiled.load(self.name, attrs.evolve(self.files, choices=choices))
        self._variants[key] = found
        for old in list(self._variants)[:-_VARIANTS_KEPT]:
            self._variants.pop(old, None)
        return found

    def as_recorded(self, bundle: Mapping[str, Any]) -> Compiled:
        """The program with the meaning that it had when the same text was stored in `bundle`."""
        files = self.files.as_recorded(bundle)
        if (files.edition, files.texts) == (self.files.edition, self.files.texts):
            return self
        return Compiled.load(self.name, files)

    def accept(self, value: Any) -> Any:
        """Return a checked copy of an input, or raise `InputError`."""
        try:
            return checker(self.graph.input_type)(value)
        except Misfit as misfit:
            raise InputError(f"the input does not fit: {misfit}") from None

    def lower(
        self,
        settings: RunSettings,
        override: Override = lambda _: None,
        find_tool: Finder | None = None,
    ) -> Lowered:
        """Build the network. Where `override` returns a stage, the node gets that one instead.

        Without `find_tool`, Python tools have only their names: enough to replay their calls.
        """
        lowering = Lowering(settings, self.files, self.bound(settings), override, find_tool)
        network = lowering.network(self.graph)
        return Lowered(network, lowering.models, lowering.servers, settings.bind)

    def bound(self, settings: RunSettings) -> dict[Target, Callable[..., Any]]:
        return self._names.resolve(settings.bind) if settings.bind else {}

    @cached_property
    def _names(self) -> Names:
        return Names(self.graph)

    def can_bind(self, name: str) -> bool:
        return name in self._names.targets

    def check_script(self, settings: RunSettings) -> None:
        """Warn of each key that no call will ask for."""
        if (script := settings.replies) is not None and script not in self._scripts_checked:
            self._scripts_checked.add(script)
            for warning in self._names.script_warnings(script.content):
                logging.getLogger("plumb").warning("%s", warning)

    def prepare(self, settings: RunSettings) -> Lowered:
        """Lower the program for this process, and check that its models can be called.

        This imports Python stages and tools. The last network is kept for the next run.
        """
        lowered = self._lower_once(settings)
        real = [model for model in lowered.models if model.provider not in MADE_UP]
        if settings.seed is not None and real:
            raise SettingsError(
                "--seed runs in the simulator, which cannot call a real model: "
                'add --script, or give every agent the provider "random"'
            )
        for model in real:
            require(model)
        for server in lowered.servers:
            variables_of(server)
        if settings.max_cost is not None:
            Prices.load(settings.prices).require(lowered.models)
        self.check_script(settings)
        return lowered

    def _lower_once(self, settings: RunSettings) -> Lowered:
        key = Lowering.key(settings)
        for made_by, imports, lowered in self._cache:
            if made_by == key and imports.are_current:
                return lowered
        imports = Imports()
        lowered = self.lower(settings, find_tool=imports.find)
        self._cache[:] = [(key, imports, lowered)]
        return lowered
