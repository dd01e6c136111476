"""Agents as poles. A shard is a pair of poles that carries lists, where `[]` means quiet."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, final

import attrs
import trio

from .._ends import FunctionIn, FunctionOut, TxIn, TxOut, TxPoles
from ..poles import Channel, ChannelIn, ChannelOut, Poles, open_channel
from ..policies import Linear
from ..stm import TVar, Tx, atomically, atomically_nowait
from ._moore import AnyAgent, AsyncAgent, Lock

S = TypeVar("S")
A = TypeVar("A")
B = TypeVar("B")


@attrs.frozen(eq=False)
class _Feeding(TxIn[A]):
    """An inlet that passes each value to `_write`, which feeds the channel of `_inlet`."""

    _write: Callable[[Tx, A], None]
    _inlet: ChannelIn[Any]

    def write(self, tx: Tx, value: A) -> None:
        with tx.savepoint():  # all or nothing, even if the caller catches the error and commits
            self._write(tx, value)

    def close(self, tx: Tx) -> None:
        self._inlet.close(tx)

    def is_closed(self, tx: Tx) -> bool:
        return self._inlet.is_closed(tx)


@attrs.frozen(eq=False)
class _FeedingAsync(_Feeding[A]):
    _send: Callable[[A], Awaitable[None]]

    async def send(self, value: A) -> None:
        await self._send(value)


def _refuse_write(tx: Tx, inputs: object) -> None:
    raise TypeError(
        "an AsyncAgent cannot step in a transaction: use `await inlet.send(inputs)`, "
        "or seat an Agent or an STMAgent"
    )


@attrs.frozen(eq=False)
class _Flushing(TxOut[list[B]]):
    """An outlet whose read takes all that a channel holds, even nothing. It never retries."""

    _outlet: ChannelOut[B]

    def read(self, tx: Tx) -> list[B]:
        tx.or_else(self._outlet.peek, lambda tx: None)  # raises at the end
        return self._outlet.drain(tx)

    def is_closed(self, tx: Tx) -> bool:
        return self._outlet.is_closed(tx)

    async def aclose(self) -> None:
        await self._outlet.aclose()


def _write_all(tx: Tx, channel: Channel[Any, Linear], values: list[A]) -> None:
    if channel.inlet.is_closed(tx):
        channel.inlet.write(tx, None)  # to be refused, even when there is nothing to write
    for value in values:
        channel.inlet.write(tx, value)


def batch() -> TxPoles[A, list[A]]:
    """Poles that take single values. A receive gives a list of all that came since the last.

    Neither end waits: with nothing new, a receive gives `[]`. Once the inlet is closed and all is
    read, it raises `trio.EndOfChannel`.
    """
    channel: Channel[A, Linear] = open_channel(name="batch")
    return TxPoles(channel.inlet, _Flushing(channel.outlet))


def unbatch() -> TxPoles[list[A], A]:
    """Poles that take lists, and give their values one by one.

    A send never waits. A receive blocks while there is no value, and raises `trio.EndOfChannel`
    once the inlet is closed and all is read.
    """
    channel: Channel[A, Linear] = open_channel(name="unbatch")
    inlet = _Feeding[list[A]](lambda tx, values: _write_all(tx, channel, values), channel.inlet)
    return TxPoles(inlet, channel.outlet)


@final
@attrs.frozen(eq=False)
class Seat(TxPoles[list[A], list[B]], Generic[S, A, B]):
    """An agent with its state: lists of inputs go to `inlet`, and `outlet` gives lists of outputs.

    Make one with `seat`.
    """

    _state: TVar[S]

    @property
    def state(self) -> S:
        """The agent's state, as seen from outside a transaction. Never blocks."""
        return self._state.value


def seat(agent: AnyAgent[S, A, B], state: S) -> Seat[S, A, B]:
    """Seat an agent. A send feeds it a list of inputs, all or none. A receive flushes its outputs.

    A send blocks while the agent does, and raises what it raises. A receive never waits: it gives
    `[]` if there is nothing.

    `inlet.write(tx, inputs)` and `outlet.read(tx)` do the same in a transaction. A write retries if
    the agent does, and raises `TypeError` for an `AsyncAgent`. A read never retries.
    """
    current = TVar(state, "seat.state")
    outbox: Channel[B, Linear] = open_channel(name="seat")

    def keep(tx: Tx, state: S, outputs: list[B]) -> None:
        current.set(tx, state)
        _write_all(tx, outbox, outputs)

    if not isinstance(agent, AsyncAgent):
        run = agent.to_stm().run

        def write(tx: Tx, inputs: list[A]) -> None:
            keep(tx, *run(tx, current.get(tx), inputs))

        return Seat(_Feeding(write, outbox.inlet), _Flushing(outbox.outlet), current)

    one_at_a_time = Lock("seat")

    async def send(inputs: list[A]) -> None:
        async with one_at_a_time:
            await atomically(_write_all, outbox, [])  # raises if closed, before the agent runs
            atomically_nowait(keep, *await agent.run(current.value, inputs))

    return Seat(_FeedingAsync(_refuse_write, outbox.inlet, send), _Flushing(outbox.outlet), current)


def port(shard: Poles[list[A], list[B]]) -> Poles[A, B]:
    """Poles for single values, around a shard: poles that carry lists, where `[]` means quiet.

    While the shard is quiet, a receive blocks until the next send. Each end raises what the shard's
    does.
    """
    # Not `batch() >> shard >> unbatch()`: there a receive that has found the shard quiet would
    # wait at `unbatch`, where no later send reaches it.
    flushed: Channel[B, Linear] = open_channel(name="port")
    # `[]` may answer one send alone, so the shard is quiet only once it has answered them all.
    unanswered = TVar(0, "port.unanswered")
    closed = TVar(False, "port.closed")
    one_at_a_time = Lock("port")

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

    return Poles(FunctionIn(send, lambda: close(shard.inlet)), FunctionOut(receive, abandon))
