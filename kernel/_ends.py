"""The kinds of end, pairs of them, and the adapters that apply a function at one."""

# An async function is a `Callable` too, so its overloads overlap the others, and come first.
# mypy: disable-error-code="overload-overlap, no-overload-impl"

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from inspect import iscoroutine, iscoroutinefunction
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

import attrs
import trio
from trio.abc import ReceiveChannel, SendChannel

from ._tsemaphore import TSemaphore
from .stm import TVar, Tx, atomically, atomically_nowait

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
def prefix(inlet: In[D], f: Async[C, D]) -> BaseIn[C]: ...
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
def suffix(outlet: Out[C], g: Async[C, D]) -> BaseOut[D]: ...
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
    is_tx = isinstance(outlet, TxOut) and not iscoroutinefunction(g)
    return (_TxSuffixed if is_tx else Suffixed)(outlet, g)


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


def checkpoint() -> Awaitable[None]:
    """Like trio's, but it also works under asyncio."""
    return trio.lowlevel.checkpoint() if trio.lowlevel.in_trio_run() else atomically(lambda _: None)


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
    # Receives take turns, or one could sleep at `_outlet` while a value is held.
    _turn: TSemaphore = attrs.Factory(lambda: TSemaphore(1, name="suffix"))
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
        return Poles(FunctionIn(send), FunctionOut(receive))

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


class _FunctionEnd:
    """An end that awaits a function. A user's has no `aclose`, and may have no checkpoint."""

    def __init__(
        self,
        function: Callable[..., Awaitable[Any]],
        aclose: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._function, self._aclose = function, aclose
        self._closed = self._ended = False

    async def _call(self, *value: object) -> Any:
        if self._aclose is None:
            await checkpoint()
        if self._closed:
            raise trio.ClosedResourceError("this end is closed")
        if self._ended:
            raise trio.EndOfChannel
        return await self._function(*value)

    async def aclose(self) -> None:
        self._closed = True
        await (self._aclose or checkpoint)()


class FunctionIn(_FunctionEnd, BaseIn[C]):
    async def send(self, value: C) -> None:
        await self._call(value)


class FunctionOut(_FunctionEnd, BaseOut[D]):
    def receive(self) -> Coroutine[Any, Any, D]:
        return self._call()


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
    return isinstance(inlet, FunctionIn) and inlet._aclose is None


def _end_source(outlet: Out[Any]) -> bool:
    """End the function that `outlet` draws on, if there is one, so that later stages drain."""
    while isinstance(outlet, Suffixed | _Composed):
        outlet = outlet._outlet if isinstance(outlet, Suffixed) else outlet._left
    if not isinstance(outlet, FunctionOut) or outlet._aclose is not None:
        return False
    outlet._ended = True
    return True
