"""A pair of ends: one consumes, and one produces."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, overload

import attrs
import trio
from trio.abc import ReceiveChannel, SendChannel

from ..stm import Tx
from ._ends import TxIn, TxOut

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)
C = TypeVar("C")
D = TypeVar("D")

In = SendChannel
"""The type of any inlet: `trio.abc.SendChannel`."""
Out = ReceiveChannel
"""The type of any outlet: `trio.abc.ReceiveChannel`."""


@attrs.frozen(eq=False)
class Poles(Generic[A, B]):
    """Values of type `A` go in at `inlet`, and values of type `B` come out at `outlet`."""

    inlet: In[A]
    outlet: Out[B]

    @staticmethod
    def from_functions(
        send: Callable[[C], Awaitable[object]], receive: Callable[[], Awaitable[D]]
    ) -> Poles[C, D]:
        """Poles whose `send` and `receive` await these functions. Making them never blocks.

        Each end blocks and raises as its function does. Closing an end tells the functions nothing,
        and makes its further use raise `trio.ClosedResourceError`.
        """
        return Poles(_FunctionIn(send), _FunctionOut(receive))

    async def exchange(self, value: A) -> B:
        """Send `value`, then receive one value. Blocks and raises as the two ends do."""
        await self.inlet.send(value)
        return await self.outlet.receive()

    def __rshift__(self, other: Poles[B, D]) -> Poles[A, D]:
        """Compose in step: each receive moves one value from this pair through `other`.

        A cancelled receive keeps its place and its value for the next. When this pair ends, `other`
        is closed and drained. Composing never blocks.
        """
        if not isinstance(other, Poles):
            return NotImplemented
        return Poles(self.inlet, _Composed(self.outlet, other))

    def prefix(self, f: Callable[[C], A]) -> Poles[C, B]:
        """New poles that apply `f` to each value on its way in. Never blocks.

        A send raises what `f` does. An inlet that has `write(tx, value)` keeps it.
        """
        return Poles(_prefixed(self.inlet, f), self.outlet)

    def suffix(self, g: Callable[[B], D]) -> Poles[A, D]:
        """New poles that apply `g` to each value on its way out. Never blocks.

        A receive raises what `g` does. An outlet that has `read(tx)` keeps it.
        """
        return Poles(self.inlet, _suffixed(self.outlet, g))

    def codec(self, f: Callable[[C], A], g: Callable[[B], D]) -> Poles[C, D]:
        """`prefix(f)` and `suffix(g)` together. Never blocks."""
        return self.prefix(f).suffix(g)


@attrs.frozen(eq=False)
class TxPoles(Poles[A, B]):
    """Poles whose type says that both ends work in a transaction, however they are adapted."""

    inlet: TxIn[A]
    outlet: TxOut[B]

    def prefix(self, f: Callable[[C], A]) -> TxPoles[C, B]:
        """New poles that apply `f` to each value on its way in. Never blocks.

        A send raises what `f` does. Under `write`, `f` runs in the transaction, perhaps many times.
        """
        return TxPoles(_prefixed(self.inlet, f), self.outlet)

    def suffix(self, g: Callable[[B], D]) -> TxPoles[A, D]:
        """New poles that apply `g` to each value on its way out. Never blocks.

        A receive raises what `g` does. Under `read`, `g` runs in the transaction, perhaps many
        times.
        """
        return TxPoles(self.inlet, _suffixed(self.outlet, g))

    def codec(self, f: Callable[[C], A], g: Callable[[B], D]) -> TxPoles[C, D]:
        """`prefix(f)` and `suffix(g)` together. Never blocks."""
        return self.prefix(f).suffix(g)


@attrs.frozen(eq=False, repr=False)
class _Prefixed(In[C]):
    _inlet: In[Any]
    _f: Callable[[C], Any]

    async def send(self, value: C) -> None:
        await self._inlet.send(self._f(value))

    async def aclose(self) -> None:
        await self._inlet.aclose()


@attrs.frozen(eq=False, repr=False)
class _Suffixed(Out[D]):
    _outlet: Out[Any]
    _g: Callable[[Any], D]

    async def receive(self) -> D:
        return self._g(await self._outlet.receive())

    async def aclose(self) -> None:
        await self._outlet.aclose()


# These two inherit `send` and `receive` from the plain adapters, which call the function once,
# outside any transaction. So there it may have effects, and a value that it fails on is used up.


@attrs.frozen(eq=False, repr=False)
class _TxPrefixed(_Prefixed[C], TxIn[C]):
    _inlet: TxIn[Any]
    _f: Callable[[C], Any]

    def write(self, tx: Tx, value: C) -> None:
        self._inlet.write(tx, self._f(value))

    def send_nowait(self, value: C) -> None:
        self._inlet.send_nowait(self._f(value))

    def close(self, tx: Tx) -> None:
        self._inlet.close(tx)

    def is_closed(self, tx: Tx) -> bool:
        return self._inlet.is_closed(tx)


@attrs.frozen(eq=False, repr=False)
class _TxSuffixed(_Suffixed[D], TxOut[D]):
    _outlet: TxOut[Any]
    _g: Callable[[Any], D]

    def read(self, tx: Tx) -> D:
        return self._g(self._outlet.read(tx))

    def receive_nowait(self) -> D:
        return self._g(self._outlet.receive_nowait())

    def is_closed(self, tx: Tx) -> bool:
        return self._outlet.is_closed(tx)


@overload
def _prefixed(inlet: TxIn[D], f: Callable[[C], D]) -> TxIn[C]: ...
@overload
def _prefixed(inlet: In[D], f: Callable[[C], D]) -> In[C]: ...
def _prefixed(inlet: In[D], f: Callable[[C], D]) -> In[C]:
    return _TxPrefixed(inlet, f) if isinstance(inlet, TxIn) else _Prefixed(inlet, f)


@overload
def _suffixed(outlet: TxOut[C], g: Callable[[C], D]) -> TxOut[D]: ...
@overload
def _suffixed(outlet: Out[C], g: Callable[[C], D]) -> Out[D]: ...
def _suffixed(outlet: Out[C], g: Callable[[C], D]) -> Out[D]:
    return _TxSuffixed(outlet, g) if isinstance(outlet, TxOut) else _Suffixed(outlet, g)


@attrs.define(eq=False, repr=False)
class _FunctionIn(In[C]):
    _send: Callable[[C], Awaitable[object]]
    _closed: bool = False

    async def send(self, value: C) -> None:
        await _enter(self._closed)
        await self._send(value)

    async def aclose(self) -> None:
        self._closed = True
        await trio.lowlevel.checkpoint()


@attrs.define(eq=False, repr=False)
class _FunctionOut(Out[D]):
    _receive: Callable[[], Awaitable[D]]
    _closed: bool = False
    _ended: bool = False

    async def receive(self) -> D:
        await _enter(self._closed)
        if self._ended:
            raise trio.EndOfChannel
        return await self._receive()

    async def aclose(self) -> None:
        self._closed = True
        await trio.lowlevel.checkpoint()


async def _enter(closed: bool) -> None:
    await trio.lowlevel.checkpoint()  # the user's function may not have a checkpoint
    if closed:
        raise trio.ClosedResourceError("this end is closed")


@attrs.define(eq=False, repr=False)
class _Composed(Out[D]):
    _left: Out[Any]
    _right: Poles[Any, D]
    # Where a cancelled receive stopped: it had taken `_held` from the left, or had sent it right.
    _held: tuple[Any] | None = None
    _awaiting_reply: bool = False
    _lock: trio.Lock = attrs.Factory(trio.Lock)

    async def receive(self) -> D:
        async with self._lock:
            try:
                value = await self._advance()
            except Exception:
                # Drop the value, or one bad value would fail every later receive.
                self._held, self._awaiting_reply = None, False
                raise
            self._awaiting_reply = False
            return value

    async def _advance(self) -> D:
        if self._held is None and not self._awaiting_reply:
            try:
                self._held = (await self._left.receive(),)
            except trio.EndOfChannel:
                await self._right.inlet.aclose()
                if _ignores_closing(self._right.inlet) and not _end_source(self._right.outlet):
                    raise
        if self._held is not None:
            await self._right.inlet.send(self._held[0])
            self._held, self._awaiting_reply = None, True
        return await self._right.outlet.receive()

    async def aclose(self) -> None:
        async with self._right.outlet:
            await self._left.aclose()


def _ignores_closing(inlet: In[Any]) -> bool:
    while isinstance(inlet, _Prefixed):
        inlet = inlet._inlet
    return isinstance(inlet, _FunctionIn)


def _end_source(outlet: Out[Any]) -> bool:
    """End the function that `outlet` draws on, if there is one, so that later stages drain."""
    while isinstance(outlet, _Suffixed | _Composed):
        outlet = outlet._outlet if isinstance(outlet, _Suffixed) else outlet._left
    if isinstance(outlet, _FunctionOut):
        outlet._ended = True
    return isinstance(outlet, _FunctionOut)
