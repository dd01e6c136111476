"""Running trio from code that may be inside any event loop, or none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

import trio

T = TypeVar("T")


def run_from_sync(fn: Callable[[], Awaitable[T]]) -> T:
    """Run `fn` in a trio loop of its own. Ctrl-C cancels it, and waits until it has stopped.

    It gets a thread, because an event loop in this one owns the signal handlers.
    """
    started: Future[Callable[[], None]] = Future()

    async def main() -> T | None:
        with trio.CancelScope() as scope:
            token = trio.lowlevel.current_trio_token()
            started.set_result(lambda: token.run_sync_soon(scope.cancel))
            return await fn()
        return None

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(trio.run, main)
        try:
            wait([result])
        except BaseException:
            with suppress(trio.RunFinishedError):
                started.result()()
            raise
    return result.result()  # type: ignore[return-value]  # None only after a cancellation
