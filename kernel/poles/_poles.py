"""A pair of ends: one consumes, and one produces."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import attrs
import trio
from trio.abc import ReceiveChannel, SendChannel

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)
C = TypeVar("C")
D = TypeVar("D")

In = SendChannel
Out = ReceiveChannel


@attrs.frozen(eq=False)
class Poles(Generic[A, B]):
    """Values of type `A` go in at `inlet`, and values of type `B` come out at `outlet`."""

    inlet: In[A]
    outlet: Out[B]

    @staticmethod
    def from_functions(
        send: Callable[[C], Awaitable[object]], receive: Callable[[], Awaitable[D]]
    ) -> Poles[C, D]:
        """Closing an end refuses its further use, and tells the functions nothing."""
        return Poles(_FunctionIn(send), _FunctionOut(receive))

    async def exchange(self, value: A) -> B:
        """Send, then receive."""
        await self.inlet.send(value)
        return await self.outlet.receive()

    def __rshift__(self, other: Poles[B, D]) -> Poles[A, D]:
        """Compose in step: each receive moves one value from this pair through `other`.

        A cancelled receive keeps its place and its value for the next. When this pair ends,
        `other` is closed and drained.
        """
        if not isinstance(other, Poles):
            return NotImplemented
        return Poles(self.inlet, _Composed(self.outlet, other))

    def prefix(self, f: Callable[[C], A]) -> Poles[C, B]:
        """Apply `f` to each value on its way in."""
        return Poles(_Prefixed(self.inlet, f), self.outlet)

    def suffix(self, g: Callable[[B], D]) -> Poles[A, D]:
        """Apply `g` to each value on its way out."""
        return Poles(self.inlet, _Suffixed(self.outlet, g))

    def codec(self, f: Callable[[C], A], g: Callable[[B], D]) -> Poles[C, D]:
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
    await trio.lowlevel.checkpoint()  # a function need not be one
    if closed:
        raise trio.ClosedResourceError("this end is closed")


@attrs.define(eq=False, repr=False)
class _Composed(Out[D]):
    _left: Out[Any]
    _right: Poles[Any, D]
    # The place: take from the left, unless a value is held or a reply is owed.
    _held: tuple[Any] | None = None
    _owed: bool = False
    _lock: trio.Lock = attrs.Factory(trio.Lock)

    async def receive(self) -> D:
        async with self._lock:
            try:
                value = await self._advance()
            except Exception:
                self._held, self._owed = None, False  # or one bad value would fail for ever
                raise
            self._owed = False
            return value

    async def _advance(self) -> D:
        if self._held is None and not self._owed:
            try:
                self._held = (await self._left.receive(),)
            except trio.EndOfChannel:
                await self._right.inlet.aclose()
                if _ignores_closing(self._right.inlet) and not _end_source(self._right.outlet):
                    raise
        if self._held is not None:
            await self._right.inlet.send(self._held[0])
            self._held, self._owed = None, True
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
