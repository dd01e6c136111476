"""The functions, MCP servers, endpoints and variables that a worker's flags allow a job to use."""

from __future__ import annotations

import shlex
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import attrs

from kernel._doors import MADE_UP, variables_of
from kernel._providers import address, base_url, require
from kernel.door import InFront, ListTools, Model, Request, ServerCall, Site
from kernel.errors import SettingsError
from kernel.journal import FORMAT
from kernel.net import Plan

from ..._compiler import Files, ir
from ..._loops import Library
from ..._runtime import Compiled, Imports
from .workflow import Job


@attrs.frozen
class Permits:
    functions: dict[str, Callable[[Any], Any]]
    servers: list[list[str]]  # a command and its arguments, or a URL alone
    endpoints: set[tuple[str, str]]  # the provider, and its form of the URL
    variables: frozenset[str] = frozenset()  # of the environment
    loop: Library = "asyncio"  # of the functions

    @classmethod
    def of(
        cls,
        python: Iterable[str],
        mcp: Iterable[str],
        endpoints: Iterable[str],
        variables: Iterable[str] = (),
        loop: Library = "asyncio",
    ) -> Permits:
        try:
            servers = [shlex.split(server) for server in mcp]
        except ValueError as error:
            raise SettingsError(f"--allow-mcp takes a command line or a URL: {error}") from None
        if bare := [call for call in python if ":" not in call]:
            raise SettingsError(f"--allow-python takes MODULE:FUNCTION, not {bare[0]!r}")
        return cls(
            {call: Imports().find(call, Path.cwd(), "--allow-python") for call in python},
            servers,
            {(p, base_url(p, url.strip())) for url in endpoints for p in ("anthropic", "openai")},
            frozenset(variables),
            loop,
        )

    def plan(self, job: Job) -> Plan:
        """Compile a job, or raise `SettingsError` or `CompileError`."""
        if job.format > FORMAT:
            raise SettingsError("it comes from another release of plumb-kernel: install the same")
        files = Files.from_bundle(job.header.files, Path.cwd())
        program = Compiled.load(job.header.name, files)
        settings = attrs.evolve(job.settings, loop=self.loop)
        lowered = program.lower(settings, self._check_node, self._find)
        for model in lowered.models:
            if model.provider not in MADE_UP:
                self._check_model(model)
        for server in lowered.servers:
            variables_of(server)
        return lowered.plan

    def _check_model(self, model: Model) -> None:
        require(model)
        if model.endpoint and (model.provider, address(model).url) not in self.endpoints:
            raise _lacking("--allow-endpoint", model.endpoint)

    def _find(self, call: str, *_: object) -> Callable[..., Any]:
        if (function := self.functions.get(call)) is None:
            raise _lacking("--allow-python", call)
        return function

    def _check_node(self, node: ir.Node) -> None:
        if isinstance(node.stage, ir.Agent):
            settings = node.stage.settings
            for holder in settings, *settings.get("mcp", ()):
                for name in holder.get("api_key_env"), *holder.get("env", ()):
                    if name is not None and name not in self.variables:
                        raise _lacking("--allow-env", name)
            for server in settings.get("mcp", ()):
                words = [server.get("url") or server["command"], *server.get("args", ())]
                if words not in self.servers:
                    raise _lacking("--allow-mcp", shlex.join(words))


class InWorkerFolder(InFront):
    """Starts MCP commands in the worker's folder: a job's file names could lead to any other."""

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, ListTools | ServerCall):
            request = attrs.evolve(request, server=attrs.evolve(request.server, folder=""))
        return self.inner.call(site, request)


def _lacking(flag: str, value: str) -> SettingsError:
    return SettingsError(f"it needs workers that are started with {flag} {shlex.quote(value)}")
