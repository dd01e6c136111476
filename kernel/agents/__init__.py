"""Agents: Moore machines whose state is kept outside them, and the places where they work."""

from typing import TYPE_CHECKING

from .._util import late_names
from ._bag import Bag
from ._log import Inbox, Log, Post, post, reply, synthesis
from ._log import body_of as body_of
from ._moore import Agent, AsyncAgent, STMAgent, branch, selfrec, tape
from ._settle import settle, settle_frames

if TYPE_CHECKING:
    from ._meeting import Derivation, Meeting, Member, turn
    from ._seat import Seat, batch, port, seat, unbatch
else:
    __getattr__, __dir__ = late_names(__name__)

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
    "turn",
    "unbatch",
]
