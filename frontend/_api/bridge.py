"""Running a trio loop in a thread of its own, for plain code, asyncio or another trio loop.

A caller that is interrupted cancels the loop's work, and then waits until that work has
stopped. Each loop has its own thread, as a shared pool would let only a few run at once.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from typing import Generic, TypeVar, cast

import attrs
import trio

from kernel._util import open_plain_nursery

T = TypeVar("T")


@attrs.frozen(eq=False, repr=False)
class _Job(Generic[T]):
    """An async function that any thread can cancel, even before it starts."""

    _fn: Callable[[], Awaitable[T]]
    _cancelled: Future[None] = attrs.Factory(Future)

    def cancel(self) -> None:
        self._cancelled.set_result(None)

    async def main(self) -> T:
        token = trio.lowlevel.current_trio_token()

        def cancel(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(scope.cancel)

        with trio.CancelScope() as scope:
            self._cancelled.add_done_callback(cancel)
            return await self._fn()
        return cast(T, None)  # never seen: the caller that cancelled the job raises

    def start(self, pool: ThreadPoolExecutor) -> Future[T]:
        context = copy_context()
        return pool.submit(lambda: context.run(trio.run, self.main))


def run_from_sync(fn: Callable[[], Awaitable[T]]) -> T:
    """Block until `fn` ends. It gets a new thread, as a loop in this one may own the signals."""
    job = _Job(fn)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a pool that is interrupted as its thread starts never joins it
        try:
            result = job.start(pool)
            wait([result])
        except BaseException:
            job.cancel()
            raise
    return result.result()


async def run_from_asyncio(fn: Callable[[], Awaitable[T]]) -> T:
    import asyncio

    job = _Job(fn)
    with ThreadPoolExecutor(1) as pool:
        result = asyncio.wrap_future(job.start(pool))
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            job.cancel()
            while not result.done():  # leaving the pool any sooner would block the event loop
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([result])
            raise


async def simulate_from_trio(fn: Callable[[], Awaitable[T]], seed: int) -> T:
    from kernel.sim import simulate

    job = _Job(fn)

    async def pass_on_cancellation() -> None:
        try:
            await trio.sleep_forever()
        finally:
            job.cancel()

    async with open_plain_nursery() as nursery:
        nursery.start_soon(pass_on_cancellation)
        result = await trio.to_thread.run_sync(simulate, job.main, seed)
        await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    return result
