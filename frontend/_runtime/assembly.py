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
from functools import partial
from itertools import count
from typing import Any

import attrs
import msgspec
import trio

from kernel._doors import Budget, Watch, open_door
from kernel._events import Audience
from kernel.agents import AsyncAgent, body_of
from kernel.errors import SettingsError
from kernel.net import Carry, Progress, run_all
from kernel.stm import in_simulation

from .batches import no_progress
from .compiled import Compiled
from .running import Runner, Running
from .settings import RunSettings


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
        if settings.journal is not None:  # no other run imports its modules, or sqlite3
            from .journal.durable import DurableRunner
            from .journal.header import open_journal
            from .journal.usage import go_on_spending

            store, lowered = await stack.enter_async_context(open_journal(program, settings))
        settings = stack.enter_context(open_cache(settings))
        budget = await stack.enter_async_context(open_doors(settings, watch, bool(lowered.servers)))
        if store is None:
            runner = Runner(lowered.plan, budget, settings, audience=audience)
        else:
            if settings.inputs_compete:
                store.keep_order()
            await go_on_spending(budget, store, settings)
            runner = DurableRunner(lowered.plan, budget, settings, audience=audience, store=store)
        async with runner.start(progress) as running:
            yield running


@asynccontextmanager
async def open_agent(
    program: Compiled, settings: RunSettings
) -> AsyncIterator[AsyncAgent[Any, Any, Any]]:
    """Each step is a turn of a conversation, whose state the caller keeps."""
    plan, lines, counters = program.prepare(settings).plan, count(1), dict[str, int]()

    async def step(runner: Runner, state: Any, input: Any) -> tuple[Any, list[Any]]:
        value, turn = program.accept(body_of(input)), Carry(next(lines), state, counters)
        async with runner.open(0, turn.line, turn) as run:
            outputs = await run_all(run, [value])
        return turn.after, msgspec.to_builtins(outputs)

    with open_cache(settings) as settings:
        async with open_doors(settings) as door:
            runner = Runner(plan, door, settings)
            try:
                yield AsyncAgent(partial(step, runner))
            finally:
                runner.notices.report_counts()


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
