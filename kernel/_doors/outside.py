"""The innermost door, which hands each request to whatever carries it out."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

import attrs

from .._providers import Providers
from ..door import Door, FunctionCall, ListTools, ModelCall, Question, Request, Site
from .made_up import random_reply
from .mcp import Servers
from .python import call_function
from .script import Script
from .terminal import Terminal


@attrs.frozen(eq=False, repr=False)
class Outside(Door):
    _script: Script | None
    _seed: int | None
    _providers: Providers
    _servers: Servers | None
    _terminal: Terminal = attrs.Factory(Terminal)

    def _only_runs_functions(self) -> bool:
        return True

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, FunctionCall):
            return call_function(request)
        script = self._script
        match request:
            case ModelCall() if script is not None:
                return script.reply(site, request)
            case ModelCall() if request.model.provider == "random":
                return random_reply(site, request, self._seed)
            case ModelCall():
                return self._providers.call(request, site)
            # A script must answer for each `human`, and may answer for `ask_operator`.
            case Question() if script is not None and (request.about or script.key(site)):
                return script.answer(site, request)
            case Question():
                return self._terminal.ask(site, request)
        assert self._servers is not None
        if isinstance(request, ListTools):
            return self._servers.list_tools(request)
        return self._servers.call(request)
