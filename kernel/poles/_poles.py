"""A pair of ends: one consumes, and one produces."""

# An async function is a `Callable` too, so its overloads overlap the others, and come first.
# mypy: disable-error-code="overload-overlap, no-overload-impl"

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import attrs
import trio

from .._tsemaphore import TSemaphore
from ..stm import TVar, Tx, atomically_nowait
from ._ends import (
    Async,
    BaseIn,
    BaseOut,
    In,
    Out,
    Prefixed,
    Suffixed,
    TxIn,
    TxOut,
    checkpoint,
    prefix,
    suffix,
)

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)
C = TypeVar("C")
D = TypeVar("D")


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
        is closed and drained. The outlet has `read(tx)` if the three ends behind it work in a
        transaction. Composing never blocks.
        """
        if not isinstance(other, Poles):
            return NotImplemented
        ends = (self.outlet, TxOut), (other.inlet, TxIn), (other.outlet, TxOut)
        is_tx = all(isinstance(end, kind) for end, kind in ends)
        return _pair(self.inlet, (_TxComposed if is_tx else _Composed)(self.outlet, other))

    def prefix(self, f: Async[C, A] | Callable[[C], A]) -> Poles[C, B]:
        """New poles with `f` before the inlet, as `kernel.prefix` puts it. Never blocks."""
        return _pair(prefix(self.inlet, f), self.outlet)

    @overload
    def suffix(self, g: Async[B, D]) -> Poles[A, D]: ...
    @overload
    def suffix(self, g: Callable[[B], D]) -> Poles[A, D]: ...
    def suffix(self, g: Callable[[B], Any]) -> Poles[A, Any]:
        """New poles with `g` after the outlet, as `kernel.suffix` puts it. Never blocks."""
        return _pair(self.inlet, suffix(self.outlet, g))

    @overload
    def codec(self, f: Async[C, A] | Callable[[C], A], g: Async[B, D]) -> Poles[C, D]: ...
    @overload
    def codec(self, f: Async[C, A] | Callable[[C], A], g: Callable[[B], D]) -> Poles[C, D]: ...
    def codec(self, f: Callable[[C], Any], g: Callable[[B], Any]) -> Poles[C, Any]:
        """`prefix(f)` and `suffix(g)` together. Never blocks."""
        return self.prefix(f).suffix(g)


@attrs.frozen(eq=False)
class TxPoles(Poles[A, B]):
    """Poles whose type says that both ends work in a transaction."""

    inlet: TxIn[A]
    outlet: TxOut[B]

    if TYPE_CHECKING:  # what `_pair` makes of them

        @overload
        def __rshift__(self, other: TxPoles[B, D]) -> TxPoles[A, D]: ...
        @overload
        def __rshift__(self, other: Poles[B, D]) -> Poles[A, D]: ...
        @overload
        def prefix(self, f: Async[C, A]) -> Poles[C, B]: ...
        @overload
        def prefix(self, f: Callable[[C], A]) -> TxPoles[C, B]: ...
        @overload
        def suffix(self, g: Async[B, D]) -> Poles[A, D]: ...
        @overload
        def suffix(self, g: Callable[[B], D]) -> TxPoles[A, D]: ...
        @overload  # type: ignore[override]
        def codec(self, f: Async[C, A] | Callable[[C], A], g: Async[B, D]) -> Poles[C, D]: ...
        @overload
        def codec(self, f: Async[C, A], g: Callable[[B], D]) -> Poles[C, D]: ...
        @overload
        def codec(self, f: Callable[[C], A], g: Callable[[B], D]) -> TxPoles[C, D]: ...


def _pair(inlet: In[Any], outlet: Out[Any]) -> Poles[Any, Any]:
    if isinstance(inlet, TxIn) and isinstance(outlet, TxOut):
        return TxPoles(inlet, outlet)
    return Poles(inlet, outlet)


@attrs.define(eq=False, repr=False)
class _FunctionIn(BaseIn[C]):
    _send: Callable[[C], Awaitable[object]]
    _closed: bool = False

    async def send(self, value: C) -> None:
        await _enter(self._closed)
        await self._send(value)

    async def aclose(self) -> None:
        self._closed = True
        await checkpoint()


@attrs.define(eq=False, repr=False)
class _FunctionOut(BaseOut[D]):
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
        await checkpoint()


async def _enter(closed: bool) -> None:
    await checkpoint()  # the user's function may not have a checkpoint
    if closed:
        raise trio.ClosedResourceError("this end is closed")


@attrs.define(eq=False, repr=False)
class _Composed(BaseOut[D]):
    _left: Out[Any]
    _right: Poles[Any, D]
    # Where a cancelled receive stopped: `(value,)` taken from the left, or `()` once it is sent.
    _held: TVar[tuple[Any, ...] | None] = attrs.Factory(lambda: TVar(None, "composed.held"))
    _turn: TSemaphore = attrs.Factory(lambda: TSemaphore(1, name="composed"))

    async def receive(self) -> D:
        async with self._turn:
            held = self._held.value
            try:
                if held is None:
                    held = await self._take()
                if held:
                    await self._right.inlet.send(*held)
                    held = ()
                value, held = await self._right.outlet.receive(), None
                return value
            except Exception:
                held = None  # or one bad value would fail every later receive
                raise
            finally:
                atomically_nowait(self._held.set, held)

    async def _take(self) -> tuple[Any] | None:
        try:
            return (await self._left.receive(),)
        except trio.EndOfChannel:
            await self._right.inlet.aclose()
            if _ignores_closing(self._right.inlet) and not _end_source(self._right.outlet):
                raise
            return None

    async def aclose(self) -> None:
        async with self._right.outlet:
            await self._left.aclose()


class _TxComposed(_Composed[D], TxOut[D]):
    _left: TxOut[Any]
    _right: TxPoles[Any, D]

    def read(self, tx: Tx) -> D:
        with tx.savepoint():  # all or nothing, even if the caller catches an error and commits
            self._turn.acquire(tx)
            if (held := self._held.get(tx)) is None:
                try:
                    held = (self._left.read(tx),)
                except trio.EndOfChannel:
                    self._right.inlet.close(tx)
            if held:
                self._right.inlet.write(tx, *held)
            self._held.set(tx, None)
            self._turn.release(tx)
            return self._right.outlet.read(tx)

    def is_closed(self, tx: Tx) -> bool:
        return self._left.is_closed(tx) or self._right.outlet.is_closed(tx)


def _ignores_closing(inlet: In[Any]) -> bool:
    while isinstance(inlet, Prefixed):
        inlet = inlet._inlet
    return isinstance(inlet, _FunctionIn)


def _end_source(outlet: Out[Any]) -> bool:
    """End the function that `outlet` draws on, if there is one, so that later stages drain."""
    while isinstance(outlet, Suffixed | _Composed):
        outlet = outlet._outlet if isinstance(outlet, Suffixed) else outlet._left
    if isinstance(outlet, _FunctionOut):
        outlet._ended = True
    return isinstance(outlet, _FunctionOut)
