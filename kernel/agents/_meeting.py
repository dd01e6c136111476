"""Agents that take turns at a shared log."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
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
    """An `agent` at a meeting, under `name`, that starts from `state`.

    The agent reads posts. It outputs posts, or bare bodies, which become replies. It gets the posts
    that reach its `subscriptions`; with `None`, those that are sent to its own name.
    """

    name: str
    agent: AnyAgent[Any, Any, Any]
    state: Any
    subscriptions: tuple[str, ...] | None = attrs.field(default=None, converter=_subscriptions)


@final
@attrs.frozen(eq=False)
class Derivation:
    """One turn: the member named `agent` read the post `input`, and posted `outputs`.

    `children` gains each later turn that reads one of these outputs.
    """

    agent: str
    input: Post[Any]
    outputs: tuple[Post[Any], ...]
    children: list[Derivation] = attrs.field(factory=list, repr=False)


@final
class Meeting:
    """Members take one post each per pass, in the roster's order, until nobody has mail.

    `log` holds the posts, `states` each member's state by name, and `derivations` every turn so
    far. A turn happens whole or not at all. After a cancellation, an error or further posts on the
    log, `run` goes on from where the meeting stands. Two members of one name raise `ValueError`.

    To rebuild one elsewhere, pass the `log`, `states`, `positions` and `turn` that it had at one
    moment. A member that they leave out starts afresh, and a name that is not on the roster raises
    `ValueError`. Without `turn`, a new pass begins, which can change the order of delivery.
    """

    def __init__(
        self,
        roster: Iterable[Member],
        log: Iterable[Post[Any]] = (),
        *,
        states: Mapping[str, Any] | None = None,
        positions: Mapping[str, int] | None = None,
        turn: str | None = None,
    ) -> None:
        states, positions = states or {}, positions or {}
        self.log: Log[Any] = log if isinstance(log, Log) else Log(log)
        self.states: dict[str, Any] = {}
        self.derivations: list[Derivation] = []
        self._members = []
        for member in roster:
            if member.name in self.states:
                raise ValueError(
                    f"two members are named {member.name!r}: let them share a subscription instead"
                )
            self.states[member.name] = states.get(member.name, member.state)
            names = [member.name] if member.subscriptions is None else member.subscriptions
            inbox = Inbox(names, self.log, position=positions.get(member.name, 0))
            self._members.append((member.name, member.agent.to_async(), inbox))
        for name in (*states, *positions, *([] if turn is None else [turn])):
            if name not in self.states:
                raise ValueError(
                    f"no member is named {name!r}: add it to the roster, or leave it out"
                )
        self._authors: dict[int, Derivation] = {}  # of the posts from `_authors_start` on
        self._authors_start = self.log.start
        self._next = 0 if turn is None else list(self.states).index(turn)  # whose turn it is
        self._turns: list[Derivation] = []  # of the pass under way
        self._lock = trio.Lock()

    @property
    def positions(self) -> dict[str, int]:
        """For each member, the id of its oldest unread post, or the log's next id if it has none.

        A post counts as read once the turn that reads it has ended.
        """
        return {name: inbox.position for name, _, inbox in self._members}

    @property
    def turn(self) -> str | None:
        """The member whose turn is under way or comes next. None if the roster is empty."""
        return self._members[self._next][0] if self._members else None

    @property
    def bags(self) -> list[Bag[Post[Any]]]:
        """What each turn posted, with the order inside a turn forgotten."""
        return [Bag(turn.outputs) for turn in self.derivations]

    async def run(self) -> Log[Any]:
        """Take turns, blocking until nobody has mail, and return the log.

        Raises what an agent raises.
        """
        while await self._pass():
            pass
        return self.log

    def passes(self) -> AsyncIterator[list[Derivation]]:
        """An async iterator that runs one pass for each item, and gives that pass's turns.

        Each item blocks for its pass, and raises what an agent raises. It ends when nobody has
        mail.
        """
        return _Passes(self)

    async def _pass(self) -> list[Derivation]:
        async with self._lock:
            while self._authors_start < self.log.start:
                self._authors.pop(self._authors_start, None)
                self._authors_start += 1
            while self._next < len(self._members):
                name, agent, inbox = self._members[self._next]
                if (id := inbox.peek()) is not None:
                    mail = self.log[id]  # the log may be trimmed during the step
                    state, outputs = await agent.step(self.states[name], mail)
                    self._record(name, id, mail, listed(outputs))
                    self.states[name] = state
                    inbox._mark_read(id)
                self._next += 1
            turns, self._turns, self._next = self._turns, [], 0
        # A resumed pass can end with no turns, though members earlier in the roster have mail.
        if not turns and any(inbox for _, _, inbox in self._members):
            return await self._pass()
        return turns

    def _record(self, name: str, id: int, parent: Post[Any], outputs: list[Any]) -> None:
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
    """The iterator of `Meeting.passes`. Unlike a generator, it needs no cleanup after `break`."""

    _meeting: Meeting

    async def __anext__(self) -> list[Derivation]:
        if turns := await self._meeting._pass():
            return turns
        raise StopAsyncIteration

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
