"""Changes to a conversation: to plain messages and back, and down to its last turns."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from ..._providers import with_replies
from ..._util import History
from ...door import Attached, Message, Reply

Turns: TypeAlias = History[tuple[Message, ...]]


def read_memory(history: Turns) -> list[dict[str, str]]:
    """Return the conversation's messages, oldest first, without thinking, files or tool calls."""
    memory = []
    for turn in reversed(history):
        for message in turn:
            if isinstance(message, str | Attached):
                text = message if isinstance(message, str) else message.text
                memory.append({"role": "user", "content": text})
            elif isinstance(message, Reply) and not message.tool_calls:
                memory.append({"role": "assistant", "content": message.text})
    return memory


def write_memory(memory: list[dict[str, str]]) -> Turns:
    turns: list[list[Message]] = []
    for message in memory:
        is_user = message["role"] == "user"
        if not turns or (is_user and isinstance(turns[-1][-1], Reply)):
            turns.append([])
        turns[-1].append(message["content"] if is_user else Reply(message["content"]))
    return History(map(tuple, reversed(turns)))


def without_failures(turn: tuple[Message, ...]) -> tuple[Message, ...]:
    """A finished turn without each reply that has a fault, and the complaint that answered it."""
    kept, is_changed = [turn[0]], False
    for place, reply in enumerate(turn):
        if isinstance(reply, Reply):
            is_changed |= bool(reply.fault)
            if not reply.fault:
                kept.append(attrs.evolve(reply, detached=True) if is_changed else reply)
                kept += turn[place + 1 : place + 2]
    return tuple(kept)


def most_recent(history: Turns, turns: int | None) -> Turns:
    if turns is None or len(history) <= turns:
        return history
    return History(map(detached, history[:turns]))


def detached(turn: tuple[Message, ...]) -> tuple[Message, ...]:
    """The turn, for use after a change to what came before it. One that needs no change is kept."""
    if not any(isinstance(m, Reply) and m.native is not None and not m.detached for m in turn):
        return turn
    return with_replies(turn, detached=True)
