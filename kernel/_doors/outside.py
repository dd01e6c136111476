"""The last door: it does what is asked."""

from __future__ import annotations

from collections.abc import Awaitable
from types import CoroutineType
from typing import Any

import attrs
import msgspec
import trio

from .._providers import Providers
from ..door import Door, FunctionCall, ListTools, ModelCall, Question, Request, ServerCall, Site
from ..errors import RunError
from ..stm import _simulated
from .made_up import random_reply
from .mcp import Servers
from .script import Script
from .terminal import Terminal


@attrs.frozen(eq=False, repr=False)
class Outside(Door):
    _script: Script | None
    _seed: int | None
    _providers: Providers
    _servers: Servers
    _terminal: Terminal = attrs.Factory(Terminal)

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, FunctionCall):
            return _call_function(request)
        script = self._script
        match request:
            case ModelCall() if script is not None:
                return script.reply(site, request)
            case ModelCall() if request.model.provider == "random":
                return random_reply(site, request, self._seed)
            case ModelCall():
                return self._providers.call(request)
            # A script must answer for each `human`, and may answer for `ask_operator`.
            case Question() if script is not None and (request.about or script.key(site)):
                return script.answer(site, request)
            case Question():
                return self._terminal.ask(site, request)
            case ListTools():
                return self._servers.list_tools(request)
            case ServerCall():
                return self._servers.call(request)


class FunctionFailed(RunError):
    """The user's own code raised the error that is this one's `__cause__`."""


async def _call_function(request: FunctionCall) -> Any:
    function, argument = request.function, request.argument
    if request.check is not None and type(argument) in (dict, list):
        argument = msgspec.to_builtins(argument)  # a copy, as other nodes hold the same value
    try:
        if request.is_async or _simulated():
            result = function(argument)
        else:
            # A thread cannot be stopped. To wait for it would let a race's loser hold things up.
            result = await trio.to_thread.run_sync(
                lambda: [function(argument)], abandon_on_cancel=True
            )
            result = result[0]  # boxed, as trio refuses a thread that returns a coroutine
        if type(result) is CoroutineType:
            result = await result
    except (Exception, SystemExit) as error:
        message = f"{type(error).__name__}: {error}"
        if message == "RuntimeError: no running event loop":
            message += "\nhint: async functions run under trio; for asyncio, call `asyncio.run` in"
            message += " a plain function"
        raise FunctionFailed(message) from error
    try:
        return result if request.check is None else request.check(result)
    except ValueError as error:
        raise RunError(f"the function's result does not fit: {error}", "invalid") from None
