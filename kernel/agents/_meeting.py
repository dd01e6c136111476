"""Agents that take turns at a shared log."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from heapq import heappop, heappush
from typing import Any, TypeVar, final

import attrs
import trio
from attrs.converters import optional

from .._ends import checkpoint
from ._bag import Bag
from ._log import Inbox, Log, Post, name_set, reply
from ._moore import AnyAgent, Lock, listed

S = TypeVar("S")

# The inboxes with a turn under way. A flag on an inbox would be saved with it.
_busy: set[Inbox[Any]] = set()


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
    subscriptions: tuple[str, ...] | None = attrs.field(default=None, converter=optional(name_set))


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


async def turn(
    agent: AnyAgent[S, Any, Any], state: S, inbox: Inbox[Any], *, name: str | None = None
) -> tuple[S, Derivation | None]:
    """Step `agent` on the oldest post of `inbox`, and add its outputs to the inbox's log.

    Returns the new state and the turn, or `(state, None)` if there is no mail. Bare outputs become
    replies from `name`: by default the inbox's owner, and `ValueError` is raised if it has none.

    Blocks while the step does, and raises what it raises. The post is then still unread, as it is
    after a cancellation. Raises `trio.BusyResourceError` during another turn on the same inbox.
    """
    if (name := inbox.owner if name is None else name) is None:
        raise ValueError("an inbox with no subscriptions has no owner: pass `name`")
    if inbox in _busy:
        raise trio.BusyResourceError(
            "another turn is reading this inbox's oldest post: take one turn at a time, "
            "such as inside `async with` a `TSemaphore(1)`"
        )
    if (id := inbox.peek()) is None:
        await checkpoint()
        return state, None
    mail = inbox.log[id]  # the log may be trimmed during the step
    try:
        _busy.add(inbox)
        state, outputs = await agent.to_async().step(state, mail)
    finally:
        _busy.discard(inbox)
    posts = [x if isinstance(x, Post) else reply(name, id, mail, x) for x in listed(outputs)]
    for post in posts:
        inbox.append(post)
    inbox._mark_read(id)
    return state, Derivation(name, mail, tuple(posts))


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
        self._subscribers: dict[str, list[int]] = {}  # places on the roster
        for place, member in enumerate(roster):
            if member.name in self.states:
                raise ValueError(
                    f"two members are named {member.name!r}: let them share a subscription instead"
                )
            self.states[member.name] = states.get(member.name, member.state)
            names = [member.name] if member.subscriptions is None else member.subscriptions
            inbox = Inbox(names, self.log, position=positions.get(member.name, 0))
            self._members.append((member.name, member.agent.to_async(), inbox))
            for name in {"all", *names}:
                self._subscribers.setdefault(name, []).append(place)
        for name in (*states, *positions, *([] if turn is None else [turn])):
            if name not in self.states:
                raise ValueError(
                    f"no member is named {name!r}: add it to the roster, or leave it out"
                )
        self._authors: dict[int, Derivation] = {}  # of the posts from `_authors_start` on
        self._authors_start = self.log.start
        self._next = 0 if turn is None else list(self.states).index(turn)  # whose turn it is
        self._turns: list[Derivation] = []  # of the pass under way
        self._lock = Lock("meeting")
        # Only those who may have mail are asked, so a pass costs nothing for an idle member.
        self._passes = 0
        self._agenda: list[tuple[int, int]] = []  # a heap of (pass, place)
        self._called: set[int] = set()  # the places on the agenda
        self._announced = self.log._end  # the subscribers of all earlier posts have been called
        self._call(range(len(self._members)))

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
            # A resumed pass can end with no turns, though members earlier on the roster have mail.
            while True:
                while (place := self._next_called()) is not None:
                    await self._take_turn(place)
                turns, self._turns, self._next = self._turns, [], 0
                self._passes += 1
                if turns or not self._agenda:
                    return turns

    def _call(self, places: Iterable[int]) -> None:
        for place in places:
            if place not in self._called:
                self._called.add(place)
                heappush(self._agenda, (self._passes + (place < self._next), place))

    def _next_called(self) -> int | None:
        """The next place in this pass that may have mail. Anyone may have added to the log."""
        for id in range(max(self._announced, self.log.start), self.log._end):
            for name in self.log[id].to:
                self._call(self._subscribers.get(name, ()))
        self._announced = self.log._end
        return self._agenda[0][1] if self._agenda and self._agenda[0][0] == self._passes else None

    async def _take_turn(self, place: int) -> None:
        name, agent, inbox = self._members[place]
        if (id := inbox.peek()) is not None:
            self._next = place
            self.states[name], taken = await turn(agent, self.states[name], inbox, name=name)
            assert taken is not None
            for output in range(self.log._end - len(taken.outputs), self.log._end):
                self._authors[output] = taken
            if id in self._authors:
                self._authors[id].children.append(taken)
            self.derivations.append(taken)
            self._turns.append(taken)
        self._next = place + 1
        self._called.remove(heappop(self._agenda)[1])
        if inbox:
            self._call([place])


@attrs.frozen
class _Passes(AsyncIterator[list[Derivation]]):
    """The iterator of `Meeting.passes`. Unlike a generator, it needs no cleanup after `break`."""

    _meeting: Meeting

    async def __anext__(self) -> list[Derivation]:
        if turns := await self._meeting._pass():
            return turns
        raise StopAsyncIteration

    async def aclose(self) -> None:
        await checkpoint()
