"""A transactional count of permits."""

from __future__ import annotations

from collections.abc import Awaitable, Generator
from operator import index
from typing import final

from trio.lowlevel import enable_ki_protection

from .stm import TVar, Tx, atomically, atomically_nowait


@final
class TSemaphore:
    """`n` permits, for those who wait, oldest first. Raises `ValueError` if `n` is negative.

    `async with` blocks for a permit, and gives it back however the block ends. If the wait is
    cancelled, it has taken none. `name` labels the count in the simulator's reports.
    """

    __slots__ = ("_free",)

    def __init__(self, n: int, *, name: str = "semaphore") -> None:
        if index(n) < 0:
            raise ValueError(f"a semaphore starts with 0 permits or more, not {n}")
        # Every waiter saw the one object 0, so a release runs one of them, however many there are.
        self._free = TVar(index(n), name)

    @property
    def value(self) -> int:
        """How many permits are free, as seen from outside a transaction. Never blocks."""
        return self._free.value

    def acquire(self, tx: Tx) -> None:
        """Take a permit. Retries while there is none."""
        tx.check(free := self._free.get(tx))
        self._free.set(tx, free - 1)

    def release(self, tx: Tx) -> None:
        """Add a permit. Any task may, even beyond the first `n`. Never retries."""
        self._free.set(tx, self._free.get(tx) + 1)

    @enable_ki_protection
    async def __aenter__(self) -> None:
        await atomically(self.acquire)

    @enable_ki_protection
    def __aexit__(self, *exc_info: object) -> Awaitable[None]:
        # Not `async def`: Ctrl-C can land between this call and its `await`, and lose the permit.
        try:
            atomically_nowait(self.release)
        except KeyboardInterrupt:  # any transaction can be interrupted, and is then undone
            atomically_nowait(self.release)
            raise
        return _Done()


class _Done:
    """No checkpoint, so no cancellation can stop it."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()
