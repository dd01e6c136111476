"""Opens a run with a journal. A run that cannot follow the recorded order raises, not hangs."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import attrs
import trio

from .._events import Audience, Event
from .._util import open_plain_nursery
from ..net import Carry, Context, Controls, Plan, Run, open_run
from ..stm import in_simulation
from ._failures import is_caught
from ._order import Order
from ._recorder import Recorder


@asynccontextmanager
async def open_recorded_run(
    plan: Plan, context: Context, recorder: Recorder, *, overlap: bool, carry: Carry | None = None
) -> AsyncIterator[Run]:
    context.door = context.recorder = recorder
    recorder.is_caught = lambda path: is_caught(plan, path.removeprefix(context.prefix))
    if (audience := context.events.audience) is not None:
        context.events = context.events.plus(audience=_Reader(audience, recorder))
    # The simulator detects a deadlock by itself.
    may_diverge = recorder.order.next is not None and not in_simulation()
    async with (
        open_run(plan, context, overlap=overlap, carry=carry) as run,
        open_plain_nursery() if may_diverge else nullcontext() as nursery,
    ):
        if nursery is not None:
            nursery.start_soon(_detect_divergence, run, context, recorder, recorder.order)
        try:
            yield run
        finally:
            if Controls(run).has_ended:
                recorder.ended(Controls(run).failure)
        if nursery is not None and nursery.child_tasks:
            nursery.cancel_scope.cancel()


@attrs.define(eq=False, repr=False)
class _Reader:
    """An audience that is slow to read is one more way for a run to await its user."""

    _audience: Audience
    _recorder: Recorder
    holds_back: int = 0

    def hears(self, agent: str, path: str) -> bool:
        return self._audience.hears(agent, path)

    def tell(self, event: Event) -> None:
        self._audience.tell(event)

    async def wait_for_room(self) -> None:
        self.holds_back += 1
        try:
            await self._audience.wait_for_room()
        finally:
            self.holds_back -= 1
            self._recorder.user_acted.set()


async def _detect_divergence(run: Run, context: Context, recorder: Recorder, order: Order) -> None:
    """Raise if the run stalls before the end of the recorded order, unless it awaits its user.

    No call starts until the order has caught up, so nothing else can be holding the run back.
    """
    from trio.testing import wait_all_tasks_blocked

    while not order.caught_up.value:
        user_acted = recorder.user_acted = trio.Event()
        await wait_all_tasks_blocked()
        position = order.position
        await wait_all_tasks_blocked()  # another task that waited for this may have moved
        if order.position != position or order.caught_up.value or user_acted.is_set():
            continue
        is_held_back = isinstance(reader := context.events.audience, _Reader) and reader.holds_back
        if not (is_held_back or Controls(run).waits_for_user(order.next)):
            raise order.diverged()
        await user_acted.wait()
