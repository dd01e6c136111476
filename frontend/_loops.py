"""The bridge between event loops.

A `Job` takes work to a trio loop, and a `Remote` takes it to an asyncio one. Either way, all that
the work raises comes back to its sender and never reaches the loop, which others share. A `Home` is
a loop of the process's own, for a sender that has none of the right kind.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import attrs
import outcome
import trio
from trio.lowlevel import TrioToken

from kernel._doors import may_be_ctrl_c
from kernel._grace import Grace
from kernel.stm import current_run

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

T = TypeVar("T")
Library: TypeAlias = Literal["asyncio", "trio"]
Work: TypeAlias = Callable[[], Awaitable[T]]


def soon(token: TrioToken, function: Callable[[], object]) -> None:
    """From any thread, have a trio loop call `function`, unless that loop has ended."""
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(function)


# To trio.


@attrs.define(eq=False, repr=False)
class Job(Generic[T]):
    """Work for a trio loop, which any thread can cancel, even before it starts."""

    _work: Work[T]
    result: Future[T] = attrs.Factory(Future)  # set only once the work has stopped
    was_cancelled: bool = False  # its result is then a `ClosedResourceError`
    _grace: Grace = attrs.Factory(Grace)
    _token: TrioToken | None = None
    _stop: Callable[[], None] | None = None

    def start(self, token: TrioToken, loop: Callable[[], Remote] | None = None) -> None:
        """It has the caller's context variables, and gives asyncio functions to `loop()`."""
        self.result.set_running_or_notify_cancel()  # only `cancel` stops it
        context = copy_context()
        if loop is not None:
            context.run(_loop_for_functions.set, loop)
        token.run_sync_soon(partial(trio.lowlevel.spawn_system_task, self.main, context=context))

    def cancel(self, *, with_grace: bool = False) -> None:
        # This sets its field and then reads the other, as `main` does, so one of them stops it.
        self._stop = self._grace.stop if with_grace else self._grace.scope.cancel
        self.tell(self._stop)

    def tell(self, function: Callable[[], object]) -> None:
        """Have its loop call `function`, if the work is under way."""
        if self._token is not None and not self.result.done():
            soon(self._token, function)

    async def main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._stop is not None:
            self._stop()
        try:
            with self._grace.open():
                self.result.set_result(await self._work())
        except BaseException as error:
            # A `Cancelled` that comes this far says that the loop itself is ending.
            if BaseExceptionGroup("", [error]).split(trio.Cancelled)[1] is not None:
                self.result.set_exception(error)
        if not self.result.done():
            self.was_cancelled = True
            self.result.set_exception(trio.ClosedResourceError("the run has been cancelled"))


# To asyncio.


class Remote:
    """An asyncio loop, as other threads reach it."""

    _all: ClassVar[WeakKeyDictionary[AbstractEventLoop, Remote]] = WeakKeyDictionary()

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._all[loop] = self
        self._loop: Callable[[], AbstractEventLoop | None] = weakref.ref(loop)  # `None` if closed
        self._calls = deque[Callable[[], object]]()
        self._is_called = False
        self.at_close: dict[Callable[[], object], None] = {}  # called in order, by whoever closes

        # asyncio announces no closing, but it drops its timers then. So the loop gets a timer that
        # never fires, and that nothing else refers to.
        def never() -> None: ...

        loop.call_later(math.inf, never, context=Context())
        weakref.finalize(never, self._closed).atexit = False

    @classmethod
    def current(cls) -> Remote:
        loop = current_run()
        return cls._all.get(loop) or cls(loop)

    def _closed(self) -> None:
        self._loop = lambda: None
        for callback in self.at_close.copy():
            callback()

    def soon(self, function: Callable[[], object]) -> None:
        """Have the loop call `function`, unless it has closed. Calls in a burst wake it once."""
        self._calls.append(function)
        if not self._is_called and (loop := self._loop()) is not None:
            self._is_called = True
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self._answer, context=Context())

    def _answer(self) -> None:
        self._is_called = False
        for _ in range(len(self._calls)):
            self._calls.popleft()()

    async def run(self, work: Work[T]) -> T:
        """From trio, await `work` in a task. A cancellation reaches it, and waits for it."""
        ended, context = trio.Event(), copy_context()
        wake = partial(soon, trio.lowlevel.current_trio_token(), ended.set)
        result: outcome.Outcome[T] = outcome.Error(RuntimeError("its asyncio task was stopped"))
        task: Task[None]
        has_finished = False

        async def main() -> None:
            nonlocal result, has_finished
            result = await outcome.acapture(work)  # asyncio lets a `SystemExit` stop the whole loop
            has_finished = not task.cancelling()
            if isinstance(result, outcome.Error) and may_be_ctrl_c(result.error):
                raise result.error

        def start() -> None:
            nonlocal task
            task = context.run(current_run().create_task, main())
            task.add_done_callback(lambda _: wake())

        await trio.lowlevel.checkpoint_if_cancelled()
        self.at_close[wake] = None
        try:
            if self._loop() is not None:
                self.soon(start)
                await ended.wait()
        except BaseException as error:
            self.soon(lambda: task.cancel())
            with trio.CancelScope(shield=True):
                await ended.wait()
            if not (has_finished and isinstance(error, trio.Cancelled)):
                raise  # The result of work that has finished must not be lost.
        finally:
            del self.at_close[wake]
        stops = KeyboardInterrupt, GeneratorExit, trio.Cancelled
        if isinstance(result, outcome.Error) and isinstance(result.error, stops):
            raise RuntimeError(f"it raised {result.error!r}") from result.error
        return result.unwrap()


# The process's own loops.


class Home(Generic[T]):
    """A loop in a daemon thread, which starts on first use. A forked child starts its own.

    `serve` runs the loop for good, and gives its argument the loop's handle.
    """

    def __init__(self, name: str, serve: Callable[[Callable[[T], None]], object]) -> None:
        self._name, self._serve = name, serve
        # A child keeps its parent's loop alive: to finalise it would close what both have open.
        self._inherited: list[Future[T] | None] = []
        self._handle: Future[T] | None = None
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._inherited.append(self._handle)
        self._handle, self._lock, self._is_blocked = None, threading.Lock(), False

    def get(self) -> T:
        with self._lock:
            if self._handle is None:
                handle = Future[T]()
                main = partial(Context().run, self._main, handle)
                threading.Thread(target=main, name=self._name, daemon=True).start()
                self._handle = handle
        return self._handle.result()

    def _main(self, handle: Future[T]) -> None:
        _this_thread.home = self, handle
        self._serve(handle.set_result)

    def free(self) -> Home[T]:
        """This loop, or a stand-in while one of its functions waits for a run."""
        return self._stand_in.free() if self._is_blocked or self is current_home() else self

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """This thread waits for the loop. If it has a loop itself, new runs must not need that."""
        if (own := current_home()) is self:
            raise RuntimeError("this would block the session's own loop: use a plain function")
        if own is None:
            yield
            return
        before, own._is_blocked = own._is_blocked, True
        try:
            yield
        finally:
            own._is_blocked = before

    @cached_property
    def _stand_in(self) -> Home[T]:
        return Home(self._name, self._serve)


_this_thread = threading.local()


def current_home() -> Home[Any] | None:
    home, handle = getattr(_this_thread, "home", (None, None))
    return home if home is not None and home._handle is handle else None  # not so after a fork


def serve_trio(ready: Callable[[TrioToken], None]) -> None:
    async def main() -> None:
        ready(trio.lowlevel.current_trio_token())
        await trio.sleep_forever()

    trio.run(main)


def serve_asyncio(ready: Callable[[Remote], None]) -> None:
    import asyncio

    ready(Remote(loop := asyncio.new_event_loop()))
    while True:  # a function may stop the loop, or start a task that exits
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


trio_home = Home("plumb", serve_trio)
reading_home = Home("plumb reader", serve_trio)
asyncio_home = Home("plumb asyncio", serve_asyncio)
_loop_for_functions: ContextVar[Callable[[], Remote]] = ContextVar("loop")


def to_asyncio(work: Work[T]) -> Awaitable[T]:
    """Await a user's function on the asyncio loop of the run's caller, or else on the process's."""
    return _loop_for_functions.get(asyncio_home.get)().run(work)
