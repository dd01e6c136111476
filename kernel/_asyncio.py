"""How a blocked transaction sleeps under asyncio. Only asyncio's own tasks import this."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from ._threads import now
from ._waiters import PENDING, Waiter


class AsyncioWaiter(Waiter):
    _woken: asyncio.Future[None]

    checkpoint = partial(asyncio.sleep, 0)

    @property
    def is_cancelled(self) -> bool:  # type: ignore[override]
        return self._woken.cancelled() or self._woken.get_loop().is_closed()

    async def sleep(self) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        self._woken, requests, alarm = loop.create_future(), task.cancelling(), None
        if self.deadline is not None:
            alarm = loop.call_later(self.deadline - now(self.run), self.wake)
        try:
            await self._woken
        except asyncio.CancelledError as cancelled:
            if self.result is PENDING:
                raise
            # The commit came first, so the task gets its result, and is cancelled where it next
            # waits. Cancelled at once, a task that now returns the result would lose it.
            loop.call_soon(_cancel_again, task, requests, cancelled.args)
        finally:
            if alarm is not None:
                alarm.cancel()

    def wake(self) -> None:
        if not self._woken.done():
            self._woken.set_result(None)


def _cancel_again(task: asyncio.Task[Any], requests: int, message: tuple[Any, ...]) -> None:
    """A timeout whose block has ended meanwhile has withdrawn its request."""
    if task.cancelling() > requests and task.cancel(*message[:1]):
        task.uncancel()  # it is still the same request
