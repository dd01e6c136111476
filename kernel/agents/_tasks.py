"""trio's checkpoint and lock, in forms that also work under asyncio."""

from __future__ import annotations

import sys
from collections.abc import Awaitable

import trio
from trio.lowlevel import current_task, enable_ki_protection, in_trio_run

from .._tsemaphore import TSemaphore
from ..stm import atomically, atomically_nowait


def checkpoint() -> Awaitable[None]:
    return trio.lowlevel.checkpoint() if in_trio_run() else atomically(lambda tx: None)


class Lock:
    """One task at a time. The holder gets `RuntimeError` where it would wait for itself."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._permit = TSemaphore(1, name=f"{name}.lock")
        self._holder: object = None

    @enable_ki_protection
    async def __aenter__(self) -> None:
        task = current_task() if in_trio_run() else sys.modules["asyncio"].current_task()
        if task is self._holder:
            raise RuntimeError(f"an agent's step cannot wait for its own {self._name}")
        await atomically(self._permit.acquire)
        self._holder = task

    @enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        self._holder = None
        atomically_nowait(self._permit.release)
