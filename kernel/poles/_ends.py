"""The kinds of end, and the adapters that apply a function at one."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from inspect import iscoroutine, iscoroutinefunction
from typing import Any, TypeAlias, TypeVar, overload

import attrs
from trio.abc import ReceiveChannel, SendChannel

from .._tsemaphore import TSemaphore
from ..stm import Tx, atomically, atomically_nowait

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)
C = TypeVar("C")
D = TypeVar("D")

In = SendChannel
"""The type of any inlet: `trio.abc.SendChannel`."""
Out = ReceiveChannel
"""The type of any outlet: `trio.abc.ReceiveChannel`."""

Async: TypeAlias = Callable[[C], Coroutine[Any, Any, D]]


@overload
def prefix(inlet: In[D], f: Async[C, D]) -> BaseIn[C]: ...  # type: ignore[overload-overlap]
@overload
def prefix(inlet: TxIn[D], f: Callable[[C], D]) -> TxIn[C]: ...
@overload
def prefix(inlet: In[D], f: Callable[[C], D]) -> BaseIn[C]: ...
def prefix(inlet: In[Any], f: Callable[[C], Any]) -> BaseIn[C]:
    """An inlet that applies `f` to each value on its way in, and awaits it if it is async.

    A send calls `f` once, and raises what it does. Unless `f` is async, an inlet that has `write`
    keeps it, and there `f` is part of the transaction.
    """
    if isinstance(inlet, TxIn) and not iscoroutinefunction(f):
        return _TxPrefixed(inlet, f)
    return Prefixed(inlet, f)


@overload
def suffix(outlet: Out[C], g: Async[C, D]) -> BaseOut[D]: ...  # type: ignore[overload-overlap]
@overload
def suffix(outlet: TxOut[C], g: Callable[[C], D]) -> TxOut[D]: ...
@overload
def suffix(outlet: Out[C], g: Callable[[C], D]) -> BaseOut[D]: ...
def suffix(outlet: Out[Any], g: Callable[[Any], Any]) -> BaseOut[Any]:
    """An outlet that applies `g` to each value on its way out, and awaits it if it is async.

    A receive raises what `g` does. If it is cancelled in `g`, the next one calls `g` on that value
    again. Unless `g` is async, an outlet that has `read` keeps it, and there `g` is part of the
    transaction.
    """
    if iscoroutinefunction(g):
        return Suffixed(outlet, g, TSemaphore(1, name="suffix"))
    return _TxSuffixed(outlet, g) if isinstance(outlet, TxOut) else Suffixed(outlet, g)


class BaseIn(SendChannel[A]):
    __slots__ = ()

    prefix = prefix


class BaseOut(ReceiveChannel[B]):
    __slots__ = ()

    suffix = suffix


class TxIn(BaseIn[A]):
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


class TxOut(BaseOut[B]):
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


async def checkpoint() -> None:
    """Let other tasks run, and a cancellation arrive, under either event loop."""
    await atomically(lambda tx: None)


async def close_regardless(close: Callable[[Tx], None]) -> None:
    """Run `close` by trio's rule: a resource is closed even by a cancelled `aclose`."""
    atomically_nowait(close)
    await checkpoint()


def _must_await(result: object, value: object) -> bool:
    """`lambda x: fetch(x)` is async too. A coroutine that is only passed on is a value."""
    return iscoroutine(result) and result is not value


def _apply_now(f: Callable[[Any], Any], value: object) -> Any:
    if _must_await(result := f(value), value):
        result.close()
        raise TypeError("an end with an async function works only by `send` or `receive`")
    return result


@attrs.frozen(eq=False, repr=False)
class Prefixed(BaseIn[C]):
    _inlet: In[Any]
    _f: Callable[[C], Any]

    async def send(self, value: C) -> None:
        result = self._f(value)
        await self._inlet.send(await result if _must_await(result, value) else result)

    async def aclose(self) -> None:
        await self._inlet.aclose()


@attrs.frozen(eq=False, repr=False)
class Suffixed(BaseOut[D]):
    _outlet: Out[Any]
    _g: Callable[[Any], Any]
    # Receives take turns at an async `g`, or one could sleep at `_outlet` while a value is held.
    _turn: TSemaphore | nullcontext[None] = attrs.Factory(nullcontext)
    _held: deque[Any] = attrs.Factory(deque)  # what cancelled receives had taken

    async def receive(self) -> D:
        async with self._turn:
            value = self._held.popleft() if self._held else await self._outlet.receive()
            try:
                result: D = self._g(value)
                return await result if _must_await(result, value) else result  # type: ignore[misc]
            except BaseException as error:
                if not isinstance(error, Exception):
                    self._held.append(value)
                raise

    async def aclose(self) -> None:
        self._held.clear()
        await self._outlet.aclose()


# These two inherit `send` and `receive` from the plain adapters, which call the function once,
# outside any transaction. So there it may have effects, and a value that it fails on is used up.


class _TxPrefixed(Prefixed[C], TxIn[C]):
    _inlet: TxIn[Any]

    def write(self, tx: Tx, value: C) -> None:
        self._inlet.write(tx, _apply_now(self._f, value))

    def send_nowait(self, value: C) -> None:
        self._inlet.send_nowait(_apply_now(self._f, value))

    def close(self, tx: Tx) -> None:
        self._inlet.close(tx)

    def is_closed(self, tx: Tx) -> bool:
        return self._inlet.is_closed(tx)


class _TxSuffixed(Suffixed[D], TxOut[D]):
    _outlet: TxOut[Any]

    def read(self, tx: Tx) -> D:
        result: D = _apply_now(self._g, self._outlet.read(tx))
        return result

    def receive_nowait(self) -> D:
        result: D = _apply_now(self._g, self._outlet.receive_nowait())
        return result

    def is_closed(self, tx: Tx) -> bool:
        return self._outlet.is_closed(tx)
