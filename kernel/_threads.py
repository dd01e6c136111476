"""What the STM keeps for each thread, and the locks that keep threads apart.

A *run* is a trio run, known by its token, or an asyncio loop.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Collection
from typing import Any, Protocol

import attrs
import trio


class Hook(Protocol):
    """The simulator, as the STM sees it."""

    def made(self, variable: Any) -> None: ...

    def saw(self, reads: Collection[Any], writes: list[Any], retried: bool, task: Any) -> None:
        """Learn what an attempt or a `.value` has touched. `task` is a waiter's, or else `None`."""


@attrs.define(eq=False, repr=False)
class ThreadState:
    tx: Any = None  # the attempt that is under way
    hook: Hook | None = None
    acting: deque[Any] = attrs.Factory(deque)  # served waiters whose `on_commit` calls are due


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


local = _Local()

# A variable belongs to one run at a time, and other threads may only look at it. While it
# belongs to none, transactions take turns by this lock.
unowned = threading.RLock()
# Held while a commit shows its writes to `.value`, so that another thread never sees half of them.
publishing = threading.RLock()

if hasattr(os, "register_at_fork"):  # or a child could inherit a lock from a thread that it lacks
    for _lock in publishing, unowned:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def current_run() -> Any:
    if trio.lowlevel.in_trio_run():
        return trio.lowlevel.current_trio_token()
    asyncio = sys.modules.get("asyncio")  # no loop can run unless it has been imported
    return asyncio and asyncio._get_running_loop()


def goes_on(run: Any) -> bool:
    if not isinstance(run, trio.lowlevel.TrioToken):
        return run is not None and run.is_running()
    try:
        run.run_sync_soon(int, idempotent=True)
    except trio.RunFinishedError:
        return False
    return True


def now(run: Any) -> float:
    is_trio = run is None or isinstance(run, trio.lowlevel.TrioToken)
    return trio.current_time() if is_trio else float(run.time())
