"""How a blocked transaction sleeps under asyncio. Only asyncio's own tasks import this."""

import asyncio
from typing import Any

from ._threads import now
from ._waiters import PENDING, Waiter

_owed: dict[Any, tuple[int, tuple[Any, ...]]] = {}  # cancellations by task, for one turn


class AsyncioWaiter(Waiter):
    _woken: asyncio.Future[None]

    @staticmethod
    async def checkpoint() -> None:
        if _owed and (message := _take_owed(asyncio.current_task())) is not None:
            raise asyncio.CancelledError(*message)  # before a new timeout takes it for its own
        await asyncio.sleep(0)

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
            _owed[task] = requests, cancelled.args[:1]
            loop.call_soon(_cancel_again, task)
        finally:
            if alarm is not None:
                alarm.cancel()

    def wake(self) -> None:
        if not self._woken.done():
            self._woken.set_result(None)


def _take_owed(task: Any) -> tuple[Any, ...] | None:
    """A timeout whose block has ended meanwhile has withdrawn its request."""
    owed = _owed.pop(task, None)
    return owed[1] if owed and task.cancelling() > owed[0] else None


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if (message := _take_owed(task)) is not None and task.cancel(*message):
        task.uncancel()  # it is still the same request
