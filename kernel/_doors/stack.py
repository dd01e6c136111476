"""Stacks the doors of a run. From the front: budget, `watch`, trace, spans, the outside."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any, TypeAlias

import trio

from .._providers import Prices, Providers
from ..door import Door
from ..errors import SettingsError
from .budget import Budget
from .mcp import open_servers
from .output_file import open_output
from .outside import Outside
from .script import Script
from .spans import with_spans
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
    _has_servers: bool = True,  # a run that has no MCP server saves their nursery
    _shares: bool = False,  # keep the connections for other runs on this event loop
) -> AsyncIterator[Budget]:
    """Open a door to real models, or to a script. Use it with `async with`.

    - `script`, `prices`: JSON files, or what those would hold.
    - `trace`: a file that gets a line of JSON for each event. It replaces only an earlier trace.
    - `max_calls`, `max_tokens`, `max_cost`: the budget, with the cost in US dollars. Without
      `max_calls`, a network has 100 model calls for each input. A call with no room raises
      `BudgetSpent`.
    - `max_in_flight`: the most requests at once to one endpoint, by default 16.
    - `seed`: fixes the replies of the provider "random".
    - `span_content`: whether OpenTelemetry spans carry prompts, replies and tools' values.
    - `watch`: puts a door of your own behind the budget, where it sees each call that really
      starts.

    Entering connects to nothing. It raises `SettingsError` for a limit out of range, or a file that
    cannot be used. Leaving blocks until every connection and MCP server is closed.
    """
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError("a door needs trio: use `trio.run`, or a program's `call_asyncio`")
    if max_in_flight is not None and max_in_flight < 1:
        raise SettingsError(f"--max-in-flight must be 1 or more, not {max_in_flight}")
    replies = None if script is None else Script.load(script)
    async with (
        Providers(max_in_flight or 16, shares=_shares) as providers,
        open_servers() if _has_servers else nullcontext(None) as servers,
    ):
        door = with_spans(Outside(replies, seed, providers, servers), span_content)
        with nullcontext() if trace is None else open_output(trace, "trace") as file:
            if file is not None:
                door = Trace(door, file)
            if watch is not None:
                door = watch(door)
            yield Budget(door, max_calls, max_tokens, max_cost, Prices.load(prices))
