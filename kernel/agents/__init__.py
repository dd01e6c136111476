"""Agents: Moore machines whose state is kept outside them, and the places where they work."""

from ._bag import Bag
from ._log import Inbox, Log, Post, post, reply, synthesis
from ._meeting import Derivation, Meeting, Member
from ._moore import Agent, AsyncAgent, STMAgent
from ._seat import Seat, batch, port, seat, unbatch
from ._settle import settle, settle_frames
from ._shapes import branch, selfrec, tape

__all__ = [
    "Agent",
    "AsyncAgent",
    "Bag",
    "Derivation",
    "Inbox",
    "Log",
    "Meeting",
    "Member",
    "Post",
    "STMAgent",
    "Seat",
    "batch",
    "branch",
    "port",
    "post",
    "reply",
    "seat",
    "selfrec",
    "settle",
    "settle_frames",
    "synthesis",
    "tape",
    "unbatch",
]
