"""What the STM keeps for each thread, and the locks that keep threads apart."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection
from typing import Any, Protocol

import attrs
from trio.lowlevel import current_trio_token


class Hook(Protocol):
    """The simulator, as the STM sees it."""

    switches_first: bool  # it replays a `v1` token, so each `atomically` is `_commit_last`

    def made(self, variable: Any) -> None: ...

    def saw(self, reads: Collection[Any], writes: list[Any], retried: bool) -> None:
        """Learn which variables an attempt, or a look at `.value`, has touched."""


@attrs.define(eq=False, repr=False)
class ThreadState:
    tx: Any = None  # the attempt that is under way
    hook: Hook | None = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


local = _Local()

# A variable belongs to one trio run at a time, and other threads may only look at it. While it
# belongs to none, transactions take turns by this lock.
unowned = threading.RLock()
# Held while a commit shows its writes to `.value`, so that another thread never sees half of them.
publishing = threading.RLock()

if hasattr(os, "register_at_fork"):  # or a child could inherit a lock from a thread that it lacks
    for _lock in publishing, unowned:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def current_run() -> object:
    try:
        return current_trio_token()
    except RuntimeError:
        return None
