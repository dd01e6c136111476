"""A connection pool that works under trio and under asyncio. Run it with `trio` or `asyncio`."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from typing import Generic, Protocol, TypeVar

import trio

from kernel import Timer, TSemaphore, TVar, Tx, after, atomically, atomically_nowait


class Connection(Protocol):
    is_broken: bool

    def close(self) -> None:
        """Not async, so that a cancelled task can call it."""


C = TypeVar("C", bound=Connection)


class Pool(Generic[C]):
    """At most `size` connections. Each is opened when it is first needed, and then reused."""

    def __init__(self, connect: Callable[[], Awaitable[C]], size: int) -> None:
        self._connect = connect
        self._permits = TSemaphore(size)  # a borrower holds one, also while it connects
        self._idle: TVar[tuple[C, ...]] = TVar(())
        self._is_closed = TVar(False)

    @asynccontextmanager
    async def borrow(self, timeout: float) -> AsyncIterator[C]:
        """Lend a connection, oldest borrower first. `TimeoutError` if none is free in time.

        If the block fails or is cancelled, a reply may be half read, so the connection is closed.
        """
        # The permit or the timeout, in one transaction: never both, and neither if cancelled.
        await atomically(self._admit, after(timeout))
        connection, is_reusable = None, False
        try:
            while (idle := atomically_nowait(self._take_idle)) is not None and idle.is_broken:
                idle.close()
            connection = await self._connect() if idle is None else idle
            yield connection
            is_reusable = not connection.is_broken
        finally:  # nothing here awaits, so a cancellation cannot cut it short
            atomically_nowait(self._give_back, connection, is_reusable)

    def close(self) -> None:
        """Refuse all who wait or come later. A connection on loan is closed when it comes back."""
        atomically_nowait(self._close)

    def _admit(self, tx: Tx, timer: Timer) -> None:
        def give_up(tx: Tx) -> None:
            timer.wait(tx)
            raise TimeoutError("every connection is in use")

        if self._is_closed.get(tx):
            raise RuntimeError("the pool is closed")
        tx.or_else(self._permits.acquire, give_up)

    def _take_idle(self, tx: Tx) -> C | None:
        idle = self._idle.get(tx)
        self._idle.set(tx, idle[:-1])
        return idle[-1] if idle else None

    def _give_back(self, tx: Tx, connection: C | None, is_reusable: bool) -> None:
        self._permits.release(tx)
        if connection is None:
            return
        if is_reusable and not self._is_closed.get(tx):
            self._idle.set(tx, (*self._idle.get(tx), connection))
        else:
            tx.on_commit(connection.close)  # a transaction itself must have no such effect

    def _close(self, tx: Tx) -> None:
        self._is_closed.set(tx, True)
        for connection in self._idle.get(tx):
            tx.on_commit(connection.close)
        self._idle.set(tx, ())


class Pretend:
    """Stands in for a connection to a database."""

    def __init__(self, number: int) -> None:
        self.number, self.is_broken = number, False
        print("opened", number)

    def close(self) -> None:
        print("closed", self.number)


async def main() -> None:
    numbers = count(1)

    async def connect() -> Pretend:
        await atomically(after(0.01).wait)  # a sleep that suits either event loop
        return Pretend(next(numbers))

    pool = Pool(connect, size=2)
    async with pool.borrow(timeout=1) as first, pool.borrow(timeout=1):
        try:
            async with pool.borrow(timeout=0.01):
                pass
        except TimeoutError as error:
            print(error)
        first.is_broken = True
    async with pool.borrow(timeout=1) as again:
        print("reused", again.number)
    pool.close()


if __name__ == "__main__":
    if sys.argv[1:] == ["asyncio"]:
        asyncio.run(main())
    else:
        trio.run(main)
