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
    interrupted: Future[None] = Future()

    async def main() -> T | None:
        token = trio.lowlevel.current_trio_token()

        def cancel(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(scope.cancel)

        with trio.CancelScope() as scope:
            interrupted.add_done_callback(cancel)
            return await fn()
        return None

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a pool that is interrupted as its thread starts never joins it
        try:
            result = pool.submit(trio.run, main)
            wait([result])
        except BaseException:
            interrupted.set_result(None)
            raise
    return result.result()  # type: ignore[return-value]  # None only after a cancellation
