"""The two ends of anything that values pass through, and channels, which have both."""

from ._broadcast import Broadcast, open_broadcast
from ._channel import Channel, ChannelIn, ChannelOut, open_channel
from ._ends import In, Out, prefix, suffix
from ._pipe import pipe
from ._poles import Poles
from ._queue import ChannelStatistics
from ._select import select

__all__ = [
    "Broadcast",
    "Channel",
    "ChannelIn",
    "ChannelOut",
    "ChannelStatistics",
    "In",
    "Out",
    "Poles",
    "open_broadcast",
    "open_channel",
    "pipe",
    "prefix",
    "select",
    "suffix",
]
