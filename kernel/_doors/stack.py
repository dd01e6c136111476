"""The doors of a run. From the front: the budget, `watch`, and the outside."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any, TypeAlias

import attrs
import trio

from .._events import Events, Output, Work
from .._providers import Prices, Providers
from ..door import (
    CallWork,
    Door,
    FunctionCall,
    ListTools,
    ModelCall,
    ModelWork,
    Question,
    Request,
    Site,
    subscribe,
)
from ..errors import SettingsError
from ..stm import in_simulation
from .budget import Budget
from .mcp import Servers, open_servers
from .output_file import open_output
from .python import call_function
from .script import Script, random_reply
from .terminal import ask_at_terminal
from .trace import Trace

Watch: TypeAlias = Callable[[Door], Door]
_JsonFile: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


@asynccontextmanager
async def open_door(
    *,
    script: _JsonFile | Script | None = None,
    trace: str | os.PathLike[str] | None = None,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    prices: _JsonFile | None = None,
    max_in_flight: int | None = None,
    seed: int | None = None,
    span_content: bool | None = None,
    watch: Watch | None = None,
    _jobs: int = 0,  # inputs at once, each of which may have a request open by default
    _has_servers: bool = True,  # a run that has no MCP server saves their nursery
    _shares: bool = False,  # keep the connections for other runs on this event loop
) -> AsyncIterator[Budget]:
    """Open a door to real models, or to a script. Use it with `async with`.

    - `script`, `prices`: JSON files, or what those would hold.
    - `trace`: a file that gets a line of JSON for each event. It replaces only an earlier trace.
    - `max_calls`, `max_tokens`, `max_cost`: the budget, with the cost in US dollars. Without
      `max_calls`, a network has 100 model calls for each input. A call with no room raises
      `BudgetSpent`.
    - `max_in_flight`: the most requests at once to one endpoint, by default 16, or the `jobs`
      of an `each` that has more.
    - `seed`: fixes the replies of the provider "random".
    - `span_content`: whether OpenTelemetry spans carry prompts, replies and tools' values.
    - `watch`: puts a door of your own behind the budget, where it sees each call that really
      starts.

    Entering connects to nothing. It raises `SettingsError` for a limit out of range, or a file that
    cannot be used. Leaving blocks until every connection and MCP server is closed.
    """
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError("a door needs trio: open it within `trio.run`")
    if max_in_flight is not None and max_in_flight < 1:
        raise SettingsError(f"--max-in-flight must be 1 or more, not {max_in_flight}")
    replies = None if script is None else Script.load(script)
    async with (
        Providers(max_in_flight, _jobs, shares=_shares) as providers,
        open_servers() if _has_servers else nullcontext(None) as servers,
    ):
        with nullcontext() if trace is None else open_output(trace, "trace") as file:
            door: Door = Outside(replies, seed, providers, servers)
            if file is not None:
                subscribe(Trace(file), door)
            if "opentelemetry.trace" in sys.modules and not in_simulation():  # never load it first
                from .spans import spans_if_set_up

                if spans := spans_if_set_up(span_content):
                    subscribe(spans, door)
            if watch is not None:
                door = watch(door)
            yield Budget(door, max_calls, max_tokens, max_cost, Prices.load(prices))


@attrs.frozen(eq=False, repr=False)
class Outside(Door):
    """The last door. It hands each request to whatever carries it out, and tells who watches."""

    _script: Script | None
    _seed: int | None
    _providers: Providers
    _servers: Servers | None
    _events: Events = attrs.Factory(Events)

    def admit(self, count: int) -> None:
        for instrument in self._events.instruments:
            instrument.admitted(count)

    def emitted(self, values: list[Any]) -> None:
        if self._events.follows(Output):
            for value in values:
                self._events.tell(Output(value))

    def _only_runs_functions(self) -> bool:
        return not self._events.follows(CallWork)

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        events = site.record.events or self._events
        if events.instruments or self._events.instruments:
            return self._call_in_view(site, request, events)
        return self._carry_out(site, request)

    async def _call_in_view(self, site: Site, request: Request, events: Events) -> Any:
        work: Work = (
            ModelWork(site, request) if isinstance(request, ModelCall) else CallWork(site, request)
        )
        # The run has this door's instruments too, unless a user's own `Door` has hidden them.
        with work.begin(dict.fromkeys(self._events.instruments + events.instruments)):
            with work.current():
                result = await self._carry_out(site, request)
            work.end(result)
        return result

    def _carry_out(self, site: Site, request: Request) -> Awaitable[Any]:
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
            # A script must answer for each `human`, and may answer what an agent asks.
            case Question() if script is not None and (
                (request.about and not request._is_approval) or script.key(site)
            ):
                return script.answer(site, request)
            case Question():
                return ask_at_terminal(site, request)
        assert self._servers is not None
        if isinstance(request, ListTools):
            return self._servers.list_tools(request)
        return self._servers.call(request)
