"""The process's own event loops, and the relay of a user's coroutine to an asyncio loop.

Each loop has a daemon thread, which starts on first use. A forked child starts its own.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import attrs
import trio

from kernel.door import Door, FunctionCall, InFront, Request, Site
from kernel.stm import _simulated

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class _Background(Generic[T]):
    """A loop in a thread. `serve` runs it for good, and sets its future to the loop's handle."""

    def __init__(self, name: str, serve: Callable[[Future[T]], object]) -> None:
        self._name, self._serve = name, serve
        # A child keeps its parent's loop alive: to finalise it would close what both have open.
        self._inherited: list[Future[T] | None] = []
        self._handle: Future[T] | None = None
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._inherited.append(self._handle)
        self._handle, self._lock = None, threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def get(self) -> T:
        with self._lock:
            if self._handle is None:
                handle = Future[T]()
                serve = partial(Context().run, self._serve, handle)
                self._thread = threading.Thread(target=serve, name=self._name, daemon=True)
                self._thread.start()
                self._handle = handle
        return self._handle.result()


@attrs.frozen
class _Hub:
    token: trio.lowlevel.TrioToken
    nursery: trio.Nursery

    def start(self, job: Callable[[], Awaitable[None]]) -> None:
        """Start a task, from any thread, with that thread's context variables."""
        context = copy_context()
        self.token.run_sync_soon(lambda: context.run(self.nursery.start_soon, job))


async def _serve_trio(handle: Future[_Hub]) -> None:
    async with trio.open_nursery() as nursery:
        handle.set_result(_Hub(trio.lowlevel.current_trio_token(), nursery))
        await trio.sleep_forever()


def _serve_asyncio(handle: Future[asyncio.AbstractEventLoop]) -> None:
    import asyncio

    handle.set_result(loop := asyncio.new_event_loop())
    loop.run_forever()


hub = _Background[_Hub]("plumb", lambda handle: trio.run(_serve_trio, handle))
_spare_asyncio = _Background["asyncio.AbstractEventLoop"]("plumb asyncio", _serve_asyncio)


async def on_asyncio(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine as a task of `loop`. If cancelled, cancel it, and wait until it ends."""
    token, ended = trio.lowlevel.current_trio_token(), trio.Event()
    task: asyncio.Task[T]

    def start() -> None:
        nonlocal task
        task = loop.create_task(coroutine)
        task.add_done_callback(report)

    def report(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(ended.set)

    loop.call_soon_threadsafe(start)
    try:
        await ended.wait()
    except BaseException:
        with suppress(RuntimeError), trio.CancelScope(shield=True):  # the loop may have closed
            loop.call_soon_threadsafe(lambda: task.cancel())
            await ended.wait()
        raise
    if task.cancelled():
        raise RuntimeError("its asyncio task was cancelled")
    return task.result()


def on_spare_asyncio(coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Have the process's own asyncio loop run a coroutine, except in a simulation."""
    return coroutine if _simulated() else on_asyncio(_spare_asyncio.get(), coroutine)


class OnAsyncio(InFront):
    """Has `loop` run the coroutines that Python stages, tools and bound functions return."""

    def __init__(self, loop: asyncio.AbstractEventLoop, inner: Door) -> None:
        super().__init__(inner)
        self._loop = loop

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, FunctionCall):
            request = attrs.evolve(request, function=partial(self._relayed, request.function))
        return self.inner.call(site, request)

    def _relayed(self, function: Callable[[Any], Any], argument: Any) -> Any:
        result = function(argument)
        return on_asyncio(self._loop, result) if type(result) is CoroutineType else result
