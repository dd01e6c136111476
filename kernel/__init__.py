"""Software transactional memory on trio, and channels built from it."""

from ._tmap import TMap
from ._tpromise import TPromise
from ._tsemaphore import TSemaphore
from .halt import HaltChannel, open_halt_channel, until_halt
from .poles import (
    Broadcast,
    Channel,
    ChannelIn,
    ChannelOut,
    ChannelStatistics,
    In,
    Out,
    Poles,
    open_broadcast,
    open_channel,
    pipe,
    prefix,
    select,
    suffix,
)
from .policies import Bounded, Latest, Linear, Newest, Policy, Priority, SingleSlot, SwapOne
from .stm import Timer, TVar, Tx, after, atomically, atomically_nowait

__all__ = [
    "Bounded",
    "Broadcast",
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
    "Priority",
    "SingleSlot",
    "SwapOne",
    "TMap",
    "TPromise",
    "TSemaphore",
    "TVar",
    "Timer",
    "Tx",
    "after",
    "atomically",
    "atomically_nowait",
    "open_broadcast",
    "open_channel",
    "open_halt_channel",
    "pipe",
    "prefix",
    "select",
    "suffix",
    "until_halt",
]
