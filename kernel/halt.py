"""Channels that are safe for a halt mark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar, final

import trio

from ._ends import BaseOut, FunctionOut, TxPoles
from .poles import Channel, ChannelIn, ChannelOut, open_channel, policy_between
from .policies import Linear
from .stm import TVar, Tx, atomically

__all__ = ["HaltChannel", "open_halt_channel", "until_halt"]

A = TypeVar("A")


@final
class HaltChannel(TxPoles[A, A], Generic[A]):
    """A channel that is known to be linear, with that channel's `inlet` and `outlet`.

    A lossy channel can drop the mark that a reader waits for, and a bounded one can block the task
    that would write it. Code that waits for a mark takes this type, so neither can reach it. Raises
    `TypeError` for any channel but a `Linear` one.
    """

    __slots__ = ()

    inlet: ChannelIn[A]
    outlet: ChannelOut[A]

    def __init__(self, channel: Channel[A, Linear]) -> None:
        if not (isinstance(channel, Channel) and _is_linear(channel)):
            found = getattr(channel, "policy", channel)
            raise TypeError(
                f"a halt mark needs a Linear channel, not {found!r}: use open_halt_channel()"
            )
        super().__init__(channel.inlet, channel.outlet)


def _is_linear(poles: TxPoles[A, A]) -> bool:
    # Only the queue behind the ends is believed, and a subclass of `Linear` could set a capacity.
    return type(policy_between(poles.inlet, poles.outlet)) is Linear


def open_halt_channel(*, name: str = "channel") -> HaltChannel[A]:
    """Make a `HaltChannel`. `name` labels it in the simulator's reports. Never blocks."""
    return HaltChannel(open_channel(name=name))


def until_halt(channel: HaltChannel[A], is_mark: Callable[[A], object]) -> BaseOut[A]:
    """An outlet for the channel's values up to the first for which `is_mark` is true.

    The mark is taken, and later values stay where they are. Never blocks, and raises `TypeError`
    unless `channel` is a `HaltChannel`. The outlet's `receive` blocks while the channel is empty,
    and raises `trio.BrokenResourceError` if the channel ends with no mark.
    """
    if not (isinstance(channel, HaltChannel) and _is_linear(channel)):
        raise TypeError("until_halt needs a HaltChannel: use open_halt_channel()")
    halted = TVar(False, "halted")

    def read(tx: Tx) -> list[A]:
        if halted.get(tx):
            return []
        try:
            value = channel.outlet.read(tx)
        except trio.EndOfChannel:
            raise trio.BrokenResourceError("the channel ended before its halt mark") from None
        if not is_mark(value):
            return [value]
        halted.set(tx, True)
        return []

    async def receive() -> A:
        for value in await atomically(read):
            return value
        raise trio.EndOfChannel

    return FunctionOut(receive, channel.outlet.aclose)
