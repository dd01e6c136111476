"""The runner, which starts a run or a batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import msgspec

from kernel._events import Audience
from kernel.agents import Log
from kernel.door import Door, events_of
from kernel.errors import BudgetSpent, RunError
from kernel.net import (
    BadInput,
    Batch,
    Carry,
    Context,
    Notices,
    Plan,
    Progress,
    Run,
    open_run,
    run_all,
)

from .audience import Reporting
from .batches import Counting, Spent, no_progress, start_batch
from .settings import RunSettings

if TYPE_CHECKING:
    from kernel._doors import Cached

# A program under way: one run for all inputs, or a batch with a run for each. Its ends neither
# check inputs nor copy outputs.
Running: TypeAlias = Run | Batch


@attrs.frozen(eq=False, repr=False)
class Runner:
    """Runs one plan behind one door. A batch maps `job` over its inputs, and a chat folds it.

    A run's `number` counts the inputs of a batch from 0, and `line` is where its input was read.
    With a `state` it is a turn: it starts from `state.before`, and leaves `state.after`.
    """

    plan: Plan
    door: Door
    settings: RunSettings  # from `open_cache`
    notices: Notices = attrs.Factory(Notices)
    audience: Audience | None = None
    spent: defaultdict[int, Spent] = attrs.Factory(lambda: defaultdict(Spent))  # for records
    cached: Cached | None = attrs.field()  # in front of `door`

    @cached.default
    def _through_cache(self) -> Cached | None:
        if self.settings.cache is None:
            return None
        from kernel._doors import Cache, Cached

        assert isinstance(self.settings.cache, Cache)
        return Cached(self.door, self.settings.cache, self.settings.replies)

    def open(
        self, number: int = 0, line: int = 0, state: Carry | None = None
    ) -> AbstractAsyncContextManager[Run]:
        context = self._context(self.cached or self.door, number, state)
        return open_run(self.plan, context, overlap=self.settings.overlap, carry=state)

    async def job(
        self, number: int, line: int, value: Any, state: Carry | None = None
    ) -> list[Any]:
        """Run one input of many. The default budget fails it, and lets the others go on."""
        try:
            async with self.open(number, line, state) as run:
                return await run_all(run, [value])
        except BudgetSpent as spent:
            if not spent.by_default:
                raise
            error = RunError(str(spent), "limit")
            error.outputs = spent.outputs
            raise error from None

    @asynccontextmanager
    async def start(self, progress: Progress = no_progress) -> AsyncIterator[Running]:
        """Open a batch if the settings say `each`, and else a single run."""
        try:
            async with self._start_batch(progress) if self.settings.each else self.open() as ends:
                yield ends
        finally:
            self.notices.report_counts()

    def enter(self, number: int, value: Any) -> int:
        """Tell the cache of a batch's next input, and return its number."""
        if self.cached is not None and not isinstance(value, BadInput):
            self.cached.enter(number, value)
        return number

    def _start_batch(self, progress: Progress) -> AbstractAsyncContextManager[Running]:
        return start_batch(self.job, self.settings, progress, check=self.enter, spent=self.spent)

    def _context(
        self, door: Door, number: int, state: Carry | None, log: Log[Any] | None = None
    ) -> Context:
        prefix = f"input[{number + 1}]/" if self.settings.each else ""
        counters, events = {} if state is None else state.counters, events_of(door)
        if self.settings.records:
            events = events.plus(Counting(self.spent[number]))
        if audience := self.audience:
            events = events.plus(Reporting(audience, self.settings.scripted), audience=audience)
        return Context(door, self.notices, None, log, prefix, counters, events=events)


async def call_once(opening: AbstractAsyncContextManager[Running], value: Any) -> list[Any]:
    """Run on one input. The outputs are copies, as some may be the program's own constants."""
    try:
        async with opening as running:
            outputs: list[Any] = msgspec.to_builtins(await run_all(running, [value]))
    except RunError as error:
        error.outputs = msgspec.to_builtins(error.outputs)
        raise
    return outputs
