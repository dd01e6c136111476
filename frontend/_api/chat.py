"""What `Program.session` and `Program.session_sync` give."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from kernel._doors import unattended
from kernel._events import Audience, Event, Output
from kernel._types import checker

from .._loops import Work
from .._runtime import Agents, Compiled, RunSettings, Speakers
from .bridge import Block, Portal, SyncPortal
from .events import open_events

if TYPE_CHECKING:
    from .._runtime import Conversation


@attrs.frozen(eq=False, repr=False)
class Turns:
    """The work behind each method of a chat. No question is asked at the terminal."""

    conversation: Conversation
    program: Compiled
    settings: RunSettings

    def send(self, value: Any) -> Work[list[Any]]:
        return partial(self._send, self.program.accept(value))

    def stream(self, value: Any, agents: Agents) -> partial[Any]:
        speakers = Speakers.of(self.program, self.settings, agents)
        return partial(self._stream, self.program.accept(value), speakers)

    async def answer(self, id: str | int, value: Any) -> list[Any]:
        with unattended():
            return await self.conversation.answer(str(id), lambda asked: checker(asked.type)(value))

    async def _send(self, value: Any, audience: Audience | None = None) -> list[Any]:
        with unattended():
            return await self.conversation.send(value, audience)

    async def _stream(self, value: Any, speakers: Speakers, audience: Audience) -> None:
        for output in await self._send(value, speakers.heard_by(audience)):
            audience.tell(Output(output))


@attrs.frozen(eq=False, repr=False)
class Chat:
    """A conversation that is kept in a file. Get one from `Program.session`.

    A turn waits for other turns on that file that run on its event loop; asyncio and plain code
    share one loop. A turn elsewhere makes it raise `SettingsError`.
    """

    _turns: Turns
    _portal: Portal

    async def send(self, value: Any) -> list[Any]:
        """Run one turn. Blocks until the graph is quiet, and returns the turn's outputs.

        Raises `InputError`, or `RunError`, which is `OperatorNeeded` if a question waits. A turn
        that fails or is cancelled leaves the conversation as it was.
        """
        return await self._portal.run(self._turns.send(value))

    def stream(
        self, value: Any, *, agents: Agents = ()
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Like `send`, with `async with`. It gives an async iterator of the turn's events.

        The iterator blocks until the next event, and raises the turn's failure after the last. The
        `Output` events come last, once the turn is saved. A `value` that does not fit raises
        `InputError` at once. Leaving the block cancels an unfinished turn. `agents` is as for
        `Program.stream`.
        """
        produce = self._turns.stream(value, agents)
        return Block(lambda portal: open_events(portal, produce), self._portal)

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
        return await self._portal.run(partial(self._turns.answer, id, value))


@attrs.frozen(eq=False, repr=False)
class SyncChat:
    """A `Chat` for plain code, whose methods block the thread. `Program.session_sync` gives one."""

    _turns: Turns
    _portal: SyncPortal

    def send(self, value: Any) -> list[Any]:
        """Run one turn, and return its outputs. Blocks and raises as `Chat.send` does."""
        return self._portal.run(self._turns.send(value))

    def stream(self, value: Any, *, agents: Agents = ()) -> AbstractContextManager[Iterator[Event]]:
        """Run one turn, with `with`. Its iterator blocks and raises as `Chat.stream`'s does."""
        return self._portal.enter(open_events(self._portal, self._turns.stream(value, agents)))

    def questions(self) -> list[dict[str, Any]]:
        """The questions that wait. Blocks and raises as `Chat.questions` does."""
        return self._portal.run(self._turns.conversation.questions)

    def answer(self, id: str | int, value: Any) -> list[Any]:
        """Answer a question, and finish its turn. Blocks and raises as `Chat.answer` does."""
        return self._portal.run(partial(self._turns.answer, id, value))
