"""Agents as poles. A shard is a pair of poles that carries lists, where `[]` means quiet."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, final

import attrs
import trio

from ..poles import Channel, ChannelOut, In, Out, Poles, open_channel
from ..policies import Linear
from ..stm import TVar, Tx, atomically, atomically_nowait
from ._moore import AnyAgent, AsyncAgent

S = TypeVar("S")
A = TypeVar("A")
B = TypeVar("B")


@attrs.frozen(eq=False)
class _Inlet(In[A]):
    _send: Callable[[A], Awaitable[None]]
    _aclose: Callable[[], Awaitable[None]]

    async def send(self, value: A) -> None:
        await self._send(value)

    async def aclose(self) -> None:
        await self._aclose()


@attrs.frozen(eq=False)
class _Outlet(Out[B]):
    _receive: Callable[[], Awaitable[B]]
    _aclose: Callable[[], Awaitable[None]]

    async def receive(self) -> B:
        return await self._receive()

    async def aclose(self) -> None:
        await self._aclose()


def _flushing(outlet: ChannelOut[B]) -> Out[list[B]]:
    def flush(tx: Tx) -> list[B]:
        tx.or_else(outlet.peek, lambda tx: None)  # raises at the end
        return outlet.drain(tx)

    return _Outlet(lambda: atomically(flush), outlet.aclose)


def _write_all(tx: Tx, channel: Channel[A, Linear], values: list[A]) -> None:
    # A trial write refuses a closed channel, even when there is nothing to write.
    tx.or_else(lambda tx: _trial_write(tx, channel), lambda tx: None)
    for value in values:
        channel.inlet.write(tx, value)


def _trial_write(tx: Tx, channel: Channel[Any, Linear]) -> None:
    channel.inlet.write(tx, None)
    tx.retry()


def batch() -> Poles[A, list[A]]:
    """Single values in; each receive gives all that have come since the last."""
    channel: Channel[A, Linear] = open_channel(name="batch")
    return Poles(channel.inlet, _flushing(channel.outlet))


def unbatch() -> Poles[list[A], A]:
    """Lists in, single values out. A receive blocks while there is none."""
    channel: Channel[A, Linear] = open_channel(name="unbatch")
    inlet = _Inlet[list[A]](lambda all: atomically(_write_all, channel, all), channel.inlet.aclose)
    return Poles(inlet, channel.outlet)


@final
@attrs.frozen(eq=False)
class Seat(Poles[list[A], list[B]], Generic[S, A, B]):
    """An agent with its state, as a shard. Make one with `seat`."""

    _state: TVar[S]

    @property
    def state(self) -> S:
        return self._state.value


def seat(agent: AnyAgent[S, A, B], state: S) -> Seat[S, A, B]:
    """A send feeds the agent a list of inputs, all or none. A receive flushes its outputs."""
    current = TVar(state, "seat.state")
    outbox: Channel[B, Linear] = open_channel(name="seat")
    one_at_a_time = trio.Lock()

    def keep(tx: Tx, state: S, outputs: list[B]) -> None:
        current.set(tx, state)
        _write_all(tx, outbox, outputs)

    async def send(inputs: list[A]) -> None:
        if not isinstance(agent, AsyncAgent):
            await atomically(lambda tx: keep(tx, *agent.to_stm().run(tx, current.get(tx), inputs)))
            return
        async with one_at_a_time:
            await atomically(_write_all, outbox, [])  # before any work is paid for
            atomically_nowait(keep, *await agent.run(current.value, inputs))

    return Seat(_Inlet(send, outbox.inlet.aclose), _flushing(outbox.outlet), current)


def port(shard: Poles[list[A], list[B]]) -> Poles[A, B]:
    """A shard, one value at a time. While it is quiet, a receive waits for the next send."""
    # Not `batch() >> shard >> unbatch()`: there a receive that has found the shard quiet would
    # wait at `unbatch`, where no later send reaches it.
    flushed: Channel[B, Linear] = open_channel(name="port")
    # `[]` may answer one send alone, so the shard is quiet only once it has answered them all.
    unanswered = TVar(0, "port.unanswered")
    closed = TVar(False, "port.closed")
    one_at_a_time = trio.Lock()

    async def send(value: A) -> None:
        await shard.inlet.send([value])
        atomically_nowait(unanswered.modify, lambda count: count + 1)

    async def close(end: trio.abc.AsyncResource) -> None:
        try:
            await end.aclose()
        finally:
            atomically_nowait(closed.set, True)

    async def abandon() -> None:
        async with flushed.outlet:
            await close(shard.outlet)

    async def receive() -> B:
        async with one_at_a_time:
            while not flushed.statistics().size:
                expected, was_closed = unanswered.value, closed.value
                values = await shard.outlet.receive()
                if expected:
                    atomically_nowait(unanswered.modify, lambda count: count - 1)
                if values:
                    atomically_nowait(_write_all, flushed, values)
                elif not expected:
                    if was_closed:
                        raise trio.EndOfChannel
                    await atomically(lambda tx: tx.check(unanswered.get(tx) or closed.get(tx)))
            return await flushed.outlet.receive()

    return Poles(_Inlet(send, lambda: close(shard.inlet)), _Outlet(receive, abandon))
