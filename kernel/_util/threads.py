"""Threads that do not queue for trio's 40 shared ones."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

T = TypeVar("T")


def in_own_thread(
    function: Callable[..., T], *args: Any, abandon_on_cancel: bool = False
) -> Awaitable[T]:
    """Like `trio.to_thread.run_sync`, but it starts at once, however many threads are busy."""
    return trio.to_thread.run_sync(
        function, *args, abandon_on_cancel=abandon_on_cancel, limiter=trio.CapacityLimiter(1)
    )
