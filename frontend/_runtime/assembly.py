"""Puts a run together from a plan, a stack of doors and a journal."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from typing import TYPE_CHECKING, Any

import attrs
import trio

from kernel._doors import Budget, Samples, Watch, open_door
from kernel._events import Audience
from kernel.door import Door, events_of
from kernel.errors import BudgetSpent, RunError, SettingsError
from kernel.net import Run
from kernel.net._batch import BadInput, Progress
from kernel.net._engine import Carry, Context, Notices, open_run
from kernel.net._network import run_all
from kernel.net._plan import Plan
from kernel.stm import _simulated

from .compiled import Compiled
from .lower import Lowered
from .records import Counting, Spent
from .running import Running, no_progress, start_batch
from .settings import RunSettings

# A run without a journal never imports the journal's modules, or sqlite3.
if TYPE_CHECKING:
    from kernel.agents import Log
    from kernel.journal._facade import Recorder, Store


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
    lowered = program.prepare(settings)
    async with _open_journal(program, settings, lowered) as store:
        if store is not None and store.runs:
            from .journal.header import Header

            lowered = program.as_recorded(Header.required(store).files).prepare(settings)
        plan, has_servers = lowered.plan, bool(lowered.servers)
        async with (
            assemble(plan, settings, store=store, watch=watch, has_servers=has_servers) as runner,
            attrs.evolve(runner, audience=audience).start(progress) as running,
        ):
            yield running


def _open_journal(
    program: Compiled, settings: RunSettings, lowered: Lowered
) -> AbstractAsyncContextManager[Store | None]:
    if settings.journal is None:
        return nullcontext()
    from .journal.header import Header, open_for_run

    header, has_cache = Header.of(program, settings), settings.cache is not None
    return open_for_run(settings.journal, header, lowered.models, has_cache=has_cache)


@asynccontextmanager
async def assemble(
    plan: Plan,
    settings: RunSettings,
    *,
    store: Store | None = None,
    watch: Watch | None = None,
    door: Door | None = None,
    notices: Notices | None = None,
    has_servers: bool = True,
) -> AsyncIterator[Runner]:
    """Stack the doors that `settings` ask for, and charge their budget with the journal's calls.

    `watch` adds a door behind the budget. `door` replaces the whole stack: a replay calls nothing,
    and a Temporal worker shares its connections and its budget with other runs.
    """
    notices = notices or Notices()
    with open_cache(settings) as settings:
        if door is not None:
            yield Runner(plan, door, store, settings, notices)
            return
        async with open_doors(settings, watch, has_servers) as budget:
            if store is not None:
                from kernel.journal._facade import charges

                from .journal.prices import keep_prices

                keep_prices(store, settings)
                budget._charge(charges(store))
            yield Runner(plan, budget, store, settings, notices)


@contextmanager
def open_cache(settings: RunSettings) -> Iterator[RunSettings]:
    """The settings with an open cache in place of its path, for every run that has them."""
    if not isinstance(settings.cache, str | os.PathLike):
        yield settings
        return
    from kernel._doors import Cache

    with closing(Cache(settings.cache)) as cache:
        yield attrs.evolve(settings, cache=cache, script=settings.replies)


def through_cache(
    door: Door, settings: RunSettings, samples: Samples | None = None, number: int = 0
) -> Door:
    """The door for one run, given settings from `open_cache`."""
    if settings.cache is None:
        return door
    from kernel._doors import Cache, Cached

    assert isinstance(settings.cache, Cache)
    return Cached(door, settings.cache, settings.replies, samples, number)


def open_doors(
    settings: RunSettings, watch: Watch | None = None, has_servers: bool = True
) -> AbstractAsyncContextManager[Budget]:
    if settings.seed is not None and not _simulated():
        raise SettingsError("an open run can take a seed only inside kernel.sim.simulate")
    return open_door(
        script=settings.replies,
        trace=settings.trace,
        max_calls=settings.max_calls,
        max_tokens=settings.max_tokens,
        max_cost=settings.max_cost,
        prices=settings.prices,
        max_in_flight=settings.max_in_flight,
        seed=settings.seed,
        span_content=settings.span_content,
        watch=watch,
        _has_servers=has_servers,
        _shares=not _simulated(),
    )


@attrs.frozen(eq=False, repr=False)
class Runner:
    """Opens runs of one plan, which share its door and its journal. Get one from `assemble`.

    A run's `number` counts the inputs of a batch from 0, and `line` is where its input was read.
    """

    plan: Plan
    door: Door
    store: Store | None
    settings: RunSettings
    notices: Notices = attrs.Factory(Notices)
    audience: Audience | None = None
    carry: Carry | None = None  # if its one run is a turn of a conversation
    spent: defaultdict[int, Spent] = attrs.Factory(lambda: defaultdict(Spent))  # for records
    samples: Samples = attrs.Factory(Samples)

    @asynccontextmanager
    async def start(self, progress: Progress = no_progress) -> AsyncIterator[Running]:
        """Open a batch if the settings say `each`, and else a single run."""
        try:
            if self.settings.each:
                async with self._start_batch(progress) as batch:
                    with self._record_ending(batch):
                        yield batch
            else:
                async with self.open(self.door) as run:
                    with self._record_ending(running := Running(run)):
                        yield running
        finally:
            self.notices.report_counts()

    def _record_ending(self, running: Running) -> AbstractContextManager[None]:
        if self.store is None:
            return nullcontext()
        from .journal.ending import record_ending

        return record_ending(self.store, running)

    def _start_batch(self, progress: Progress) -> AbstractAsyncContextManager[Running]:
        enter = self._enter
        if self.store is None:
            return start_batch(
                self.run_alone, self.settings, progress, check=enter, spent=self.spent
            )
        from .journal.batch import RecordedBatch, recorded_runs
        from .journal.spent import spent_by_run

        def job(notices: Notices, number: int, line: int, value: Any) -> Awaitable[list[Any]]:
            return attrs.evolve(self, notices=notices).run_alone(number, line, value)

        def check(number: int, value: Any) -> int:
            return enter(batch.check(number, value), value)

        batch = RecordedBatch(job, self.door, self.notices, self.store)
        if self.settings.cache is not None:  # even an input that is skipped keeps its samples
            for number, _ in recorded_runs(self.store):
                enter(number, batch.value(number))
        finished = batch.finished if self.store.runs else None
        if self.settings.records:
            self.spent.update(spent_by_run(self.store))
        journal = batch.recorded, check, finished
        return start_batch(batch.run, self.settings, progress, *journal, spent=self.spent)

    def _enter(self, number: int, value: Any) -> int:
        if self.settings.cache is not None and not isinstance(value, BadInput):
            self.samples.enter(number, value)
        return number

    def open(self, door: Door, number: int = 0, line: int = 0) -> AbstractAsyncContextManager[Run]:
        door = through_cache(door, self.settings, self.samples, number)
        if self.store is None:
            return open_run(self.plan, self._context(door, number), overlap=self.settings.overlap)
        from kernel.journal._facade import Recorder

        return self.open_recorded(Recorder(door, self.store, number, line, writes=True), number)

    def open_recorded(
        self, recorder: Recorder, number: int, log: Log[Any] | None = None
    ) -> AbstractAsyncContextManager[Run]:
        from kernel.journal._facade import open_recorded_run

        context = self._context(recorder, number, log)
        return open_recorded_run(
            self.plan, context, recorder, overlap=self.settings.overlap, carry=self.carry
        )

    def _context(self, door: Door, number: int, log: Log[Any] | None = None) -> Context:
        prefix = f"input[{number + 1}]/" if self.settings.each else ""
        counters = {} if self.carry is None else self.carry.counters
        counting = [Counting(self.spent[number])] if self.settings.records else []
        events = events_of(door).plus(*counting, audience=self.audience)
        return Context(door, self.notices, None, log, prefix, counters, events=events)

    async def run_alone(self, number: int, line: int, value: Any) -> list[Any]:
        """Run one input of a batch, and return its outputs."""
        try:
            async with self.open(self.door, number, line) as run:
                return await run_all(run, [value])
        except BudgetSpent as spent:
            if not spent._by_default:
                raise
            error = RunError(str(spent), "limit")  # fails this input, and lets the batch go on
            error.outputs = spent.outputs
            raise error from None
