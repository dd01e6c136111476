"""The two ends of anything that values pass through, and channels, which have both."""

from ._channel import Channel, ChannelIn, ChannelOut, ChannelStatistics, open_channel
from ._pipe import pipe
from ._poles import In, Out, Poles

__all__ = [
    "Channel",
    "ChannelIn",
    "ChannelOut",
    "ChannelStatistics",
    "In",
    "Out",
    "Poles",
    "open_channel",
    "pipe",
]
