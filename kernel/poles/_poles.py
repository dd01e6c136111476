"""A pair of ends: one consumes, and one produces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import attrs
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

    def prefix(self, f: Callable[[C], A]) -> Poles[C, B]:
        """Apply `f` to each value on its way in."""
        return Poles(_Prefixed(self.inlet, f), self.outlet)

    def suffix(self, g: Callable[[B], D]) -> Poles[A, D]:
        """Apply `g` to each value on its way out."""
        return Poles(self.inlet, _Suffixed(self.outlet, g))

    def codec(self, f: Callable[[C], A], g: Callable[[B], D]) -> Poles[C, D]:
        return self.prefix(f).suffix(g)


@attrs.frozen(eq=False)
class _Prefixed(In[C]):
    _inlet: In[Any]
    _f: Callable[[C], Any]

    async def send(self, value: C) -> None:
        await self._inlet.send(self._f(value))

    async def aclose(self) -> None:
        await self._inlet.aclose()


@attrs.frozen(eq=False)
class _Suffixed(Out[D]):
    _outlet: Out[Any]
    _g: Callable[[Any], D]

    async def receive(self) -> D:
        return self._g(await self._outlet.receive())

    async def aclose(self) -> None:
        await self._outlet.aclose()
