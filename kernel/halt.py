"""Channels that are safe for a halt mark."""

from __future__ import annotations

from typing import Generic, TypeVar, final

from .poles import Channel, ChannelIn, ChannelOut, Poles, open_channel
from .policies import Linear

__all__ = ["HaltChannel", "open_halt_channel"]

A = TypeVar("A")


@final
class HaltChannel(Poles[A, A], Generic[A]):
    """A channel that is known to be linear.

    A lossy channel can drop the mark that a reader waits for, and a bounded one can block the task
    that would write it. Code that waits for a mark takes this type, so neither can reach it.
    """

    __slots__ = ()

    inlet: ChannelIn[A]
    outlet: ChannelOut[A]

    def __init__(self, channel: Channel[A, Linear]) -> None:
        found = channel.policy if isinstance(channel, Channel) else channel
        if not isinstance(found, Linear) or found is channel:
            raise TypeError(
                f"a halt mark needs a Linear channel, not {found!r}: use open_halt_channel()"
            )
        super().__init__(channel.inlet, channel.outlet)


def open_halt_channel(*, name: str = "channel") -> HaltChannel[A]:
    return HaltChannel(open_channel(name=name))
