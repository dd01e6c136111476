"""Opens what a runner needs: the doors, the cache and the journal that the settings ask for."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
)
from itertools import count
from typing import TYPE_CHECKING, Any

import attrs
import msgspec
import trio

from kernel._doors import Budget, Watch, open_door
from kernel._events import Audience
from kernel.agents import AsyncAgent, body_of
from kernel.errors import SettingsError
from kernel.net import Carry, Notices, Plan, Progress, run_all
from kernel.stm import in_simulation

from .batches import no_progress
from .compiled import Compiled
from .running import Runner, Running
from .settings import RunSettings

# A run without a journal never imports the journal's modules, or sqlite3.
if TYPE_CHECKING:
    from kernel.journal import Store


@asynccontextmanager
async def open_local(
    program: Compiled,
    settings: RunSettings,
    watch: Watch | None = None,
    progress: Progress = no_progress,
    audience: Audience | None = None,
) -> AsyncIterator[Running]:
    """Start a program in this process, or resume it from its journal."""
    await trio.lowlevel.checkpoint()
    lowered, store = program.prepare(settings), None
    async with AsyncExitStack() as stack:
        if settings.journal is not None:
            from .journal.header import open_journal

            store, lowered = await stack.enter_async_context(open_journal(program, settings))
        opening = assemble(lowered.plan, settings, store, watch, has_servers=bool(lowered.servers))
        runner = await stack.enter_async_context(opening)
        async with attrs.evolve(runner, audience=audience).start(progress) as running:
            yield running


@asynccontextmanager
async def open_agent(
    program: Compiled, settings: RunSettings
) -> AsyncIterator[AsyncAgent[Any, Any, Any]]:
    """Each step is a turn of a conversation, whose state the caller keeps."""
    lines, counters = count(1), dict[str, int]()
    async with assemble(program.prepare(settings).plan, settings) as runner:

        async def step(state: Any, input: Any) -> tuple[Any, list[Any]]:
            value, turn = program.accept(body_of(input)), Carry(next(lines), state, counters)
            async with runner.open(0, turn.line, turn) as run:
                outputs = await run_all(run, [value])
            return turn.after, msgspec.to_builtins(outputs)

        try:
            yield AsyncAgent(step)
        finally:
            runner.notices.report_counts()


@asynccontextmanager
async def assemble(
    plan: Plan,
    settings: RunSettings,
    store: Store | None = None,
    watch: Watch | None = None,
    *,
    notices: Notices | None = None,
    has_servers: bool = True,
) -> AsyncIterator[Runner]:
    """A runner with the doors that `settings` ask for. `watch` adds one behind the budget."""
    with open_cache(settings) as settings:
        async with open_doors(settings, watch, has_servers) as budget:
            if store is None:
                yield Runner(plan, budget, settings, notices or Notices())
                return
            from .journal.durable import DurableRunner
            from .journal.usage import go_on_spending

            await go_on_spending(budget, store, settings)
            yield DurableRunner(plan, budget, settings, notices or Notices(), store=store)


@contextmanager
def open_cache(settings: RunSettings) -> Iterator[RunSettings]:
    """The settings with an open cache in place of its path, for every run that has them."""
    if not isinstance(settings.cache, str | os.PathLike):
        yield settings
        return
    from kernel._doors import Cache

    with closing(Cache(settings.cache)) as cache:
        yield attrs.evolve(settings, cache=cache, script=settings.replies)


def open_doors(
    settings: RunSettings, watch: Watch | None = None, has_servers: bool = True
) -> AbstractAsyncContextManager[Budget]:
    if settings.seed is not None and not in_simulation():
        raise SettingsError("an open run can take a seed only inside kernel.sim.simulate")
    return open_door(
        script=settings.replies,
        trace=settings.trace,
        max_calls=settings.max_calls,
        max_tokens=settings.max_tokens,
        max_cost=settings.max_cost,
        prices=settings.prices,
        max_in_flight=settings.max_in_flight,
        _jobs=settings.jobs or 0,
        seed=settings.seed,
        span_content=settings.span_content,
        watch=watch,
        _has_servers=has_servers,
        _shares=not in_simulation(),
    )
