"""A program that has passed its checks."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from weakref import WeakSet

import attrs

from kernel._doors import MADE_UP, Script, variables_of
from kernel._providers import Prices, require
from kernel._types import JSON, Misfit, checker
from kernel.errors import InputError, SettingsError

from .._compiler import Diagnostic, Files, compile_graph, ir
from .lower import Lowered, Override, lower, lowering_key
from .names import Names
from .python import Finder, Imports
from .settings import RunSettings

_VARIANTS_KEPT = 16


@attrs.frozen(eq=False, repr=False)
class _Kept:
    """The last network, and what it was made from."""

    lowered: Lowered
    key: object
    imports: Imports
    bound: object  # the key holds the addresses of these functions, so they must stay alive


@attrs.frozen(eq=False, repr=False)
class Compiled:
    """A typed graph with its sources. It holds nothing of any run, so all runs can share it."""

    name: str  # of the main file
    files: Files
    graph: ir.Graph
    warnings: tuple[Diagnostic, ...]
    _cache: list[_Kept] = attrs.field(factory=list, init=False)  # at most one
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
        bound = self._names.resolve(settings.bind) if settings.bind else {}
        return lower(self.graph, settings, self.files, bound, override, find_tool)

    @cached_property
    def _names(self) -> Names:
        return Names.of(self.graph)

    def can_bind(self, name: str) -> bool:
        return name in self._names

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
        key = lowering_key(settings)
        kept = next((k for k in self._cache if k.key == key and k.imports.are_current), None)
        if kept is None:
            imports = Imports()
            kept = _Kept(self.lower(settings, find_tool=imports.find), key, imports, settings.bind)
            self._cache[:] = [kept]
        lowered = kept.lowered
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
