"""Portals: how trio code, asyncio code and plain code each reach a run, which lives under trio.

trio code runs it on its own loop. All other callers in a process share one. A caller that is
interrupted cancels its work there, and then waits until that work has stopped.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import attrs
import trio
from trio.lowlevel import TrioToken

from kernel._util import in_own_thread, open_plain_nursery
from kernel.stm import current_run

from .._loops import Home, Job, Remote, Work, asyncio_home, current_home, reading_home, trio_home

T = TypeVar("T")


class Portal:
    """The way from a trio task to a run."""

    def run(self, work: Work[T], keep: Callable[[T], object] | None = None) -> Awaitable[T]:
        """Await `work`. If a cancellation comes too late to stop it, `keep` is given its result."""
        return work()

    async def receive(self, delivery: AbstractAsyncContextManager[T]) -> T:
        """Enter a block, and leave it with no exception only if the caller gets its value."""
        async with delivery as value:
            return value

    def start(self, job: Job[Any]) -> None:
        job.start(trio.lowlevel.current_trio_token())

    async def wait(self, job: Job[Any], future: Future[Any]) -> None:
        """Wait for `future`. If cancelled, cancel `job`, and wait for that to stop."""
        try:
            await self._until(future)
        except BaseException:
            job.cancel()
            with trio.CancelScope(shield=True):
                await self._until(job.result)
            raise

    def signal(self) -> tuple[Callable[[], object], Callable[[], Awaitable[object]]]:
        """A function for the run to call, and one with which the caller waits for that."""
        event = trio.Event()
        return event.set, event.wait

    async def _until(self, future: Future[Any]) -> None:
        wake, wait = self.signal()
        future.add_done_callback(lambda _: wake())
        await wait()


class AsyncioPortal(Portal):
    """The way from an asyncio task to a run."""

    def __init__(self) -> None:
        self._home = trio_home.free()

    async def run(self, work: Work[T], keep: Callable[[T], object] | None = None) -> T:
        self.start(job := Job(work))
        try:
            await self.wait(job, job.result)
        except BaseException:
            if keep and job.result.done() and job.result.exception() is None:
                keep(job.result.result())
            raise
        return job.result.result()

    async def receive(self, delivery: AbstractAsyncContextManager[T]) -> T:
        self.start(held := _Held(delivery))
        await self.wait(held, held.entered)
        held.leave(abruptly=False)  # to wait for its end would give a cancellation one more chance
        return held.entered.result()

    def start(self, job: Job[Any]) -> None:
        remote = Remote.current()
        remote.at_close[job.cancel] = None
        job.result.add_done_callback(lambda _: remote.at_close.pop(job.cancel))
        job.start(self._home.get(), lambda: remote)

    async def wait(self, job: Job[Any], future: Future[Any]) -> None:
        from asyncio import CancelledError

        try:
            await self._until(future)
        except CancelledError:
            job.cancel()
            while not job.result.done():
                with suppress(CancelledError):
                    await self._until(job.result)
            raise

    def signal(self) -> tuple[Callable[[], object], Callable[[], Awaitable[object]]]:
        event = sys.modules["asyncio"].Event()
        return partial(Remote.current().soon, event.set), event.wait


def current_portal() -> Portal:
    if trio.lowlevel.in_trio_task():
        return Portal()
    if current_run() is None:
        raise RuntimeError(
            "this needs a trio or asyncio task: in plain code, use `call_sync` or `session_sync`"
        )
    return AsyncioPortal()


@attrs.frozen
class SyncPortal:
    """The way from plain code to a run. Its methods block the thread."""

    _home: Home[TrioToken] = attrs.Factory(trio_home.free)

    @classmethod
    def apart(cls) -> SyncPortal:
        """For long work that never waits, and so would hold the runs up."""
        return cls(reading_home.free())

    def run(self, work: Work[T]) -> T:
        self._start(job := Job(work), job.result)
        return job.result.result()

    def receive(self, delivery: AbstractAsyncContextManager[T]) -> T:
        with self.enter(delivery) as value:
            return value

    @contextmanager
    def enter(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        held, abruptly, process = _Held(manager), True, os.getpid()
        self._start(held, held.entered)
        value = held.entered.result()
        try:
            yield value
            abruptly = False
        finally:
            # The block's loop does not run in a forked child, nor once the interpreter is exiting.
            if os.getpid() == process and not sys.is_finalizing():
                held.leave(abruptly=abruptly)
                if not (abruptly and current_home()):  # the collector closes a block in any thread
                    self._wait(held, held.result)
                    held.raise_its_error()

    def signal(self) -> tuple[Callable[[], object], Callable[[], object]]:
        future = Future[None]()
        return partial(future.set_result, None), partial(self._until, future)

    def _until(self, future: Future[Any]) -> None:
        with self._home.awaited():
            wait([future])

    def _start(self, job: Job[Any], until: Future[Any]) -> None:
        with self._home.awaited():  # first, as the job may at once cause another run to start
            job.start(self._home.get(), asyncio_home.free().get)
            self._wait(job, until)

    def _wait(self, job: Job[Any], future: Future[Any]) -> None:
        try:
            self._until(future)
        except BaseException:
            job.cancel(with_grace=True)
            self._until(job.result)
            raise


class _Held(Job[None], Generic[T]):
    """A job that holds an `async with` block open, until another task or thread leaves it."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        super().__init__(partial(self._hold, manager))
        self.entered, self._left = Future[T](), trio.Event()
        self.result.add_done_callback(self._never_entered)

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        async with manager as value:
            self.entered.set_result(value)
            await self._left.wait()

    def _never_entered(self, result: Future[None]) -> None:
        if not self.entered.done():
            self.entered.set_exception(result.exception())

    def leave(self, *, abruptly: bool) -> None:
        if abruptly:
            self.cancel()
        else:
            self.tell(self._left.set)

    def raise_its_error(self) -> None:
        if not self.was_cancelled:
            self.result.result()


class Block(Generic[T]):
    """`async with` on the other side of a portal. `opening` is given the portal, on entry.

    It is no generator, and opens no nursery in the user's task. So a generator of the user's may
    yield inside it, and then be closed from any task, or be dropped.
    """

    def __init__(
        self,
        opening: Callable[[Portal], AbstractAsyncContextManager[T]],
        portal: Portal | None = None,
    ) -> None:
        self._opening, self._given = opening, portal

    async def __aenter__(self) -> T:
        self._portal, self._run = self._given or current_portal(), current_run()
        self._held = held = _Held(self._opening(self._portal))
        self._portal.start(held)
        weakref.finalize(self, held.cancel).atexit = False
        await self._portal.wait(held, held.entered)
        return held.entered.result()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._held.leave(abruptly=kind is not None)
        if current_run() is self._run:  # else the garbage collector is closing a dead loop's task
            await self._portal.wait(self._held, self._held.result)
            self._held.raise_its_error()


async def simulate_from_trio(work: Work[T], seed: int) -> T:
    from kernel.sim import simulate

    job = Job(work)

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
