"""Ends that work inside a transaction, as well as in trio's way."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from trio.abc import ReceiveChannel, SendChannel

from .._threads import local
from ..stm import Tx, atomically, atomically_nowait

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)


class TxIn(SendChannel[A]):
    """An inlet that can be written to in a transaction."""

    __slots__ = ()

    @abstractmethod
    def write(self, tx: Tx, value: A) -> None:
        """Add a value. Retries where `send` would block, and raises what `send` would."""

    @abstractmethod
    def close(self, tx: Tx) -> None:
        """Close this inlet. Never retries."""

    @abstractmethod
    def is_closed(self, tx: Tx) -> bool:
        """Whether a write would be refused because something is closed. Never retries."""

    def send(self, value: A) -> Coroutine[Any, Any, None]:
        """`write` as a transaction of its own. Await it.

        Blocks while `write` retries, and raises what it does. If cancelled, it has sent nothing.
        """
        return atomically(self.write, value)

    def send_nowait(self, value: A) -> None:
        """Like `send`, but raise `trio.WouldBlock` instead of blocking."""
        atomically_nowait(self.write, value)

    async def aclose(self) -> None:
        """`close` as a transaction. It waits for no reader, and closes even if it is cancelled."""
        await close_regardless(self.close)


class TxOut(ReceiveChannel[B]):
    """An outlet that can be read from in a transaction."""

    __slots__ = ()

    @abstractmethod
    def read(self, tx: Tx) -> B:
        """Take a value. Retries where `receive` would block, and raises what `receive` would."""

    @abstractmethod
    def is_closed(self, tx: Tx) -> bool:
        """Whether no more values can arrive. Some may be left to read. Never retries."""

    def receive(self) -> Coroutine[Any, Any, B]:
        """`read` as a transaction of its own. Await it.

        Blocks while `read` retries, and raises what it does. If cancelled, it has taken nothing.
        """
        return atomically(self.read)

    def receive_nowait(self) -> B:
        """Like `receive`, but raise `trio.WouldBlock` instead of blocking."""
        return atomically_nowait(self.read)


async def close_regardless(close: Callable[[Tx], None]) -> None:
    """Run `close` by trio's rule: a resource is closed even by a cancelled `aclose`."""
    atomically_nowait(close)
    await atomically(lambda tx: None)


def refuse_in_transaction(method: str) -> None:
    """Raise `RuntimeError` in a transaction, for a method that has no form that takes a `tx`."""
    if local.state.tx is not None:
        raise RuntimeError(
            f"`{method}()` cannot be part of a transaction: "
            "call it before the transaction, and pass in the end that it returns"
        )
