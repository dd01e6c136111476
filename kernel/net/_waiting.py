"""Commits that must be made by the task that waits for them.

The STM lets another task commit for a waiter. The engine cannot: right after a commit, a task
updates plain state, such as the value that a node has in hand, and a journal's order covers that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

import trio
from trio.lowlevel import checkpoint_if_cancelled

from ..stm import Tx, atomically, atomically_nowait

T = TypeVar("T")
Args = TypeVarTuple("Args")

_CHANGED: Any = object()


async def in_own_task(fn: Callable[[Tx, *Args], T], *args: *Args) -> T:
    """Like `atomically`, but a commit only wakes this task. If it waited, it commits last."""
    tried = False

    def first_attempt(tx: Tx) -> T:
        nonlocal tried
        was_tried, tried = tried, True
        return _CHANGED if was_tried else fn(tx, *args)

    while (result := await atomically(first_attempt)) is _CHANGED:
        await checkpoint_if_cancelled()
        try:
            return atomically_nowait(fn, *args)
        except trio.WouldBlock:
            tried = False
    return result
