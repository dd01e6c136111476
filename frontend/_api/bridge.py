"""Portals: how trio code, asyncio code and plain code each reach a run, which lives under trio.

trio code runs it on its own loop. All other callers in a process share one loop, the hub. A caller
that is interrupted cancels its work there, and then waits until that work has stopped.
"""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import attrs
import trio

from kernel._doors import Watch
from kernel._grace import Grace
from kernel._util import in_own_thread, open_plain_nursery

from .._runtime import OnAsyncio, hub

T = TypeVar("T")
Work: TypeAlias = Callable[[], Awaitable[T]]


@attrs.frozen(eq=False, repr=False)
class _Job(Generic[T]):
    """An async function that any thread can cancel, even before it starts."""

    _fn: Work[T]
    result: Future[T] = attrs.Factory(Future)  # cancelled only once the function has stopped
    _cancelled: Future[None] = attrs.Factory(Future)
    _interrupted: Future[None] = attrs.Factory(Future)

    def cancel(self) -> None:
        self._cancelled.cancel()

    def interrupt(self) -> None:
        """Cancel it for a signal's sake, and so with `Grace`."""
        self._interrupted.cancel()

    async def main(self) -> None:
        with (grace := Grace()).open():
            self._cancelled.add_done_callback(_soon(grace.scope.cancel))
            self._interrupted.add_done_callback(_soon(grace.stop))
            try:
                self.result.set_result(await self._fn())
            except BaseException as error:
                if (rest := _without_cancellation(error)) is None:
                    raise
                self.result.set_exception(rest)
        if self.result.cancel():
            self.result.set_running_or_notify_cancel()

    def start(self) -> _Job[T]:
        hub.get().start(self.main)
        return self


def _soon(function: Callable[[], object]) -> Callable[[object], None]:
    """A callback, for any thread, that has the current loop call `function`."""
    token = trio.lowlevel.current_trio_token()

    def callback(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(function)

    return callback


def _without_cancellation(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1]
    return None if isinstance(error, trio.Cancelled) else error


class _Block(Generic[T]):
    """An `async with` block on the hub, which stays open until another thread leaves it."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self.entered = Future[T]()
        self._left = Future[None]()
        self.job = _Job(partial(self._hold, manager)).start()
        self.job.result.add_done_callback(self._never_entered)

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        left = trio.Event()
        self._left.add_done_callback(_soon(left.set))
        async with manager as value:
            self.entered.set_result(value)
            await left.wait()

    def _never_entered(self, result: Future[None]) -> None:
        if not self.entered.done():
            error = trio.ClosedResourceError() if result.cancelled() else result.exception()
            self.entered.set_exception(error)

    def leave(self, *, abruptly: bool) -> None:
        if abruptly:
            self.job.cancel()
        else:
            self._left.set_result(None)

    def raise_its_error(self) -> None:
        if not self.job.result.cancelled():
            self.job.result.result()


# Plain code.


def _block_on(job: _Job[Any], future: Future[Any]) -> None:
    try:
        wait([future])
    except BaseException:
        job.interrupt()
        with suppress(CancelledError):
            job.result.exception()
        raise


def run_from_sync(fn: Work[T]) -> T:
    """Block until the hub has run `fn`."""
    if hub.is_current:  # an async function of one run has called another program
        return run_apart(fn)
    job = _Job(fn).start()
    _block_on(job, job.result)
    return job.result.result()


def run_apart(fn: Work[T]) -> T:
    """Block until `fn` ends, on a loop of its own, where long work holds no other run up."""
    job, context = _Job(fn), copy_context()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a pool that is interrupted as its thread starts never joins it
        try:
            wait([pool.submit(lambda: context.run(trio.run, job.main))])
        except BaseException:
            job.cancel()
            raise
    return job.result.result()


@contextmanager
def enter_from_sync(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    if hub.is_current:
        raise RuntimeError("an async function cannot block on a session: use `async with`")
    block, abruptly, process = _Block(manager), True, os.getpid()
    try:
        _block_on(block.job, block.entered)
        yield block.entered.result()
        abruptly = False
    finally:
        # The block's loop does not run in a forked child, nor once the interpreter is exiting.
        if os.getpid() == process and not sys.is_finalizing():
            block.leave(abruptly=abruptly)
            if not hub.is_current:  # the garbage collector may close a block in any thread
                _block_on(block.job, block.job.result)
                block.raise_its_error()


# Async code.


class Portal:
    """The way from a trio task to a run: no way at all."""

    watch: Watch | None = None  # the door that takes async functions to the caller's loop

    def run(self, fn: Work[T], keep: Callable[[T], object] | None = None) -> Awaitable[T]:
        """Await `fn`. If a cancellation comes too late to stop it, `keep` is given its result."""
        return fn()

    def enter(self, manager: AbstractAsyncContextManager[T]) -> AbstractAsyncContextManager[T]:
        return manager


class AsyncioPortal(Portal):
    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self.watch = partial(OnAsyncio, self._loop)

    async def run(self, fn: Work[T], keep: Callable[[T], object] | None = None) -> T:
        job = _Job(fn).start()
        try:
            await self._wait(job, job.result)
        except BaseException:
            result = job.result
            if keep and result.done() and not result.cancelled() and not result.exception():
                keep(result.result())
            raise
        return job.result.result()

    @asynccontextmanager
    async def enter(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        block, abruptly = _Block(manager), True
        try:
            await self._wait(block.job, block.entered)
            yield block.entered.result()
            abruptly = False
        finally:
            block.leave(abruptly=abruptly)
            await self._wait(block.job, block.job.result)
            block.raise_its_error()

    async def _wait(self, job: _Job[Any], future: Future[Any]) -> None:
        import asyncio

        try:
            await self._event_of(future)
        except asyncio.CancelledError:
            job.cancel()
            while not job.result.done():
                with suppress(asyncio.CancelledError):
                    await self._event_of(job.result)
            raise

    def _event_of(self, future: Future[Any]) -> Awaitable[object]:
        import asyncio

        event = asyncio.Event()

        def report(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(event.set)

        future.add_done_callback(report)
        return event.wait()


def current_portal() -> Portal:
    if trio.lowlevel.in_trio_task():
        return Portal()
    try:
        return AsyncioPortal()
    except RuntimeError:
        raise RuntimeError(
            "this needs a trio or asyncio task: in plain code, use `call_sync` or `session_sync`"
        ) from None


async def simulate_from_trio(fn: Work[T], seed: int) -> T:
    from kernel.sim import simulate

    job = _Job(fn)

    async def pass_on_cancellation() -> None:
        try:
            await trio.sleep_forever()
        finally:
            job.cancel()

    async with open_plain_nursery() as nursery:
        nursery.start_soon(pass_on_cancellation)
        await in_own_thread(partial(simulate, slack=0), job.main, seed)  # as `plumb run` does
        await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    return job.result.result()
