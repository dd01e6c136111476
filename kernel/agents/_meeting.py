"""Agents that take turns at a shared log."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import Any, final

import attrs
import trio

from ._bag import Bag
from ._log import Inbox, Log, Post, name_set, reply
from ._moore import AnyAgent, listed


def _subscriptions(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else name_set(names)


@final
@attrs.frozen
class Member:
    """The agent reads posts. It outputs posts, or bare bodies, which become replies.

    With `subscriptions=None`, it reads what is sent to its own name.
    """

    name: str
    agent: AnyAgent[Any, Any, Any]
    state: Any
    subscriptions: tuple[str, ...] | None = attrs.field(default=None, converter=_subscriptions)


@final
@attrs.frozen(eq=False)
class Derivation:
    """One turn. `children` gains each later turn that reads one of these outputs."""

    agent: str
    input: Post[Any]
    outputs: tuple[Post[Any], ...]
    children: list[Derivation] = attrs.field(factory=list, repr=False)


@final
class Meeting:
    """Members take one post each per pass, in the roster's order, until nobody has mail.

    A turn happens whole or not at all. After a cancellation, an error or further posts on the log,
    `run` goes on from where the meeting stands.
    """

    def __init__(self, roster: Iterable[Member], log: Iterable[Post[Any]] = ()) -> None:
        self.log: Log[Any] = log if isinstance(log, Log) else Log(log)
        self.states: dict[str, Any] = {}
        self.derivations: list[Derivation] = []
        self._seats = []
        for member in roster:
            if member.name in self.states:
                raise ValueError(
                    f"two members are named {member.name!r}: let them share a subscription instead"
                )
            self.states[member.name] = member.state
            names = [member.name] if member.subscriptions is None else member.subscriptions
            self._seats.append((member.name, member.agent.to_async(), Inbox(names, self.log)))
        self._authors: dict[int, Derivation] = {}
        self._next = 0  # whose turn it is
        self._turns: list[Derivation] = []  # of the pass under way
        self._lock = trio.Lock()

    @property
    def bags(self) -> list[Bag[Post[Any]]]:
        """What each turn posted, with the order inside a turn forgotten."""
        return [Bag(turn.outputs) for turn in self.derivations]

    async def run(self) -> Log[Any]:
        while await self._pass():
            pass
        return self.log

    def passes(self) -> AsyncIterator[list[Derivation]]:
        """Run one pass for each item, and give its turns. It is endless if the meeting is."""
        return _Passes(self)

    async def _pass(self) -> list[Derivation]:
        async with self._lock:
            while self._next < len(self._seats):
                name, agent, inbox = self._seats[self._next]
                if (id := inbox.peek()) is not None:
                    state, outputs = await agent.step(self.states[name], self.log[id])
                    self._record(name, id, listed(outputs))
                    self.states[name] = state
                    inbox.pop()
                self._next += 1
            turns, self._turns, self._next = self._turns, [], 0
        # A resumed pass may have had nobody left, though earlier members have mail again.
        if not turns and any(inbox for _, _, inbox in self._seats):
            return await self._pass()
        return turns

    def _record(self, name: str, id: int, outputs: list[Any]) -> None:
        parent = self.log[id]
        posts = [out if isinstance(out, Post) else reply(name, id, parent, out) for out in outputs]
        turn = Derivation(name, parent, tuple(posts))
        for post in posts:
            self._authors[self.log.append(post)] = turn
        if id in self._authors:
            self._authors[id].children.append(turn)
        self.derivations.append(turn)
        self._turns.append(turn)


@attrs.frozen
class _Passes(AsyncIterator[list[Derivation]]):
    """Not a generator, so that `break` leaves nothing to be finalised."""

    _meeting: Meeting

    async def __anext__(self) -> list[Derivation]:
        if turns := await self._meeting._pass():
            return turns
        raise StopAsyncIteration

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
