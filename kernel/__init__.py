"""Software transactional memory on trio, and channels built from it."""

from .halt import HaltChannel, open_halt_channel, until_halt
from .poles import (
    Channel,
    ChannelIn,
    ChannelOut,
    ChannelStatistics,
    In,
    Out,
    Poles,
    open_channel,
    pipe,
)
from .policies import Bounded, Latest, Linear, Newest, Policy, SingleSlot, SwapOne
from .stm import Timer, TVar, Tx, after, atomically, atomically_nowait

__all__ = [
    "Bounded",
    "Channel",
    "ChannelIn",
    "ChannelOut",
    "ChannelStatistics",
    "HaltChannel",
    "In",
    "Latest",
    "Linear",
    "Newest",
    "Out",
    "Poles",
    "Policy",
    "SingleSlot",
    "SwapOne",
    "TVar",
    "Timer",
    "Tx",
    "after",
    "atomically",
    "atomically_nowait",
    "open_channel",
    "open_halt_channel",
    "pipe",
    "until_halt",
]
