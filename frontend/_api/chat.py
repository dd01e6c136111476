"""What `Program.session` and `Program.session_sync` give."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import attrs

from kernel._doors import unattended
from kernel._events import Audience, Event
from kernel._types import checker

from .._runtime import Agents, Compiled, RunSettings, Speakers
from .bridge import Block, Portal, SyncPortal
from .events import Feed, open_events

if TYPE_CHECKING:
    from .._runtime import Conversation, Finished

T = TypeVar("T")
P = TypeVar("P", Portal, SyncPortal)
_Turn: TypeAlias = Callable[[Audience | None], AbstractAsyncContextManager[list[Any]]]


@asynccontextmanager
async def open_chat(
    kind: Callable[[_Turns, P], T],
    program: Compiled,
    settings: RunSettings,
    path: str | os.PathLike[str],
    id: str | None,
    portal: P,
) -> AsyncIterator[T]:
    from kernel.journal import Address

    from .._runtime import open_conversation

    async with open_conversation(program, settings, Address(path, id), None) as conversation:
        yield kind(_Turns(conversation, program, settings), portal)


@attrs.frozen(eq=False, repr=False)
class _Turns:
    """The work behind each method of a chat. No question is asked at the terminal."""

    conversation: Conversation
    program: Compiled
    settings: RunSettings

    def send(self, value: Any) -> _Turn:
        return partial(_unattended, partial(self.conversation.send, self.program.accept(value)))

    def answer(self, id: str | int, value: Any) -> _Turn:
        answer = partial(self.conversation.answer, str(id), lambda q: checker(q.type)(value))
        return partial(_unattended, answer)

    def events(self, turn: _Turn, agents: Agents) -> Callable[[Portal | SyncPortal], Any]:
        """What opens the turn's events, given a portal."""
        speakers = Speakers.of(self.program, self.settings, agents)

        async def produce(feed: Feed) -> None:
            async with turn(speakers.heard_by(feed)) as outputs:
                await feed.hand_over(outputs)

        return partial(open_events, produce=produce)


@asynccontextmanager
async def _unattended(turn: _Turn, audience: Audience | None) -> AsyncIterator[list[Any]]:
    with unattended():
        async with turn(audience) as outputs:
            yield outputs


@attrs.frozen(eq=False, repr=False)
class Chat:
    """A conversation that is kept in a store. Get one from `Program.session`.

    A turn waits for any other turn of the same conversation, in any process.
    """

    _turns: _Turns
    _portal: Portal

    async def send(self, value: Any) -> list[Any]:
        """Run one turn. Blocks until the graph is quiet, and returns the turn's outputs.

        Raises `InputError`, or `RunError`, which is `OperatorNeeded` if a question waits. After a
        failure or a cancellation, the same value may be sent again: no finished tool is repeated.
        """
        return await self._portal.receive(self._turns.send(value)(None))

    def stream(
        self, value: Any, *, agents: Agents = ()
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Like `send`, with `async with`. It gives an async iterator of the turn's events.

        The iterator blocks until the next event, and raises the turn's failure after the last. The
        `Output` events come last, once the turn is saved. A `value` that does not fit raises
        `InputError` at once. Leaving the block cancels an unfinished turn. `agents` is as for
        `Program.stream`.
        """
        return Block(self._turns.events(self._turns.send(value), agents), self._portal)

    def stream_answer(
        self, id: str | int, value: Any, *, agents: Agents = ()
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Like `answer`, with the events of the whole turn. Blocks and raises as `stream` does."""
        return Block(self._turns.events(self._turns.answer(id, value), agents), self._portal)

    async def questions(self) -> list[dict[str, Any]]:
        """The questions that wait, as `Journal.questions` gives them.

        It blocks to read the file, but waits for no turn. Raises `SettingsError` if the file cannot
        be used.
        """
        return await self._portal.run(self._turns.conversation.questions)

    async def answer(self, id: str | int, value: Any) -> list[Any]:
        """Answer a question. Blocks until its turn has finished, and returns that turn's outputs.

        Raises `InputError` if there is no such question or the answer does not fit, and else what
        `send` does. If it is interrupted, the same answer may be given again.
        """
        return await self._portal.receive(self._turns.answer(id, value)(None))

    async def abandon(self) -> bool:
        """Give up the last turn if it is unfinished, and return whether it was.

        Its questions close, and its agents remember what their tools did. Blocks while a turn runs.
        Raises `SettingsError` if the store cannot be used.
        """
        return await self._portal.run(self._turns.conversation.abandon)

    async def history(self) -> list[Finished]:
        """A record of each finished turn, oldest first. Blocks and raises as `questions` does."""
        return await self._portal.run(self._turns.conversation.history)


@attrs.frozen(eq=False, repr=False)
class SyncChat:
    """A `Chat` for plain code, whose methods block the thread. `Program.session_sync` gives one."""

    _turns: _Turns
    _portal: SyncPortal

    def send(self, value: Any) -> list[Any]:
        """Run one turn, and return its outputs. Blocks and raises as `Chat.send` does."""
        return self._portal.receive(self._turns.send(value)(None))

    def stream(self, value: Any, *, agents: Agents = ()) -> AbstractContextManager[Iterator[Event]]:
        """Run one turn, with `with`. Its iterator blocks and raises as `Chat.stream`'s does."""
        return self._stream(self._turns.send(value), agents)

    def stream_answer(
        self, id: str | int, value: Any, *, agents: Agents = ()
    ) -> AbstractContextManager[Iterator[Event]]:
        """Answer a question, with `with`. Blocks and raises as `Chat.stream_answer` does."""
        return self._stream(self._turns.answer(id, value), agents)

    def _stream(self, turn: _Turn, agents: Agents) -> AbstractContextManager[Iterator[Event]]:
        return self._portal.enter(self._turns.events(turn, agents)(self._portal))

    def questions(self) -> list[dict[str, Any]]:
        """The questions that wait. Blocks and raises as `Chat.questions` does."""
        return self._portal.run(self._turns.conversation.questions)

    def answer(self, id: str | int, value: Any) -> list[Any]:
        """Answer a question, and finish its turn. Blocks and raises as `Chat.answer` does."""
        return self._portal.receive(self._turns.answer(id, value)(None))

    def abandon(self) -> bool:
        """Give up an unfinished turn. Blocks, returns and raises as `Chat.abandon` does."""
        return self._portal.run(self._turns.conversation.abandon)

    def history(self) -> list[Finished]:
        """A record of each finished turn. Blocks and raises as `Chat.history` does."""
        return self._portal.run(self._turns.conversation.history)
