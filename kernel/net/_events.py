"""What a run tells an audience while it works."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, Protocol, TypeAlias

import attrs

from .._providers import Kind
from ..door import Reply


@attrs.frozen
class Text:
    """The next piece of an agent's reply, as `text`.

    `agent` is the agent's name, and `path` names the instance.
    """

    agent: str
    path: str
    text: str


@attrs.frozen
class Thinking:
    """The next piece of an agent's thinking, as `text`. `agent` and `path` are as in `Text`."""

    agent: str
    path: str
    text: str


@attrs.frozen
class Retracted:
    """The text so far of the `agent` at `path` is void.

    Its call is tried again, it has failed, or it has lost a race.
    """

    agent: str
    path: str


@attrs.frozen
class ToolUse:
    """The `agent` at `path` calls the tool `name`, with `input` as the model wrote it."""

    agent: str
    path: str
    name: str
    input: Any


@attrs.frozen
class Output:
    """One of the program's outputs, as `value`."""

    value: Any


Event: TypeAlias = Text | Thinking | Retracted | ToolUse | Output


class Audience(Protocol):
    def tell(self, event: Event) -> None:
        """Take an event at once."""

    def wait_for_room(self) -> Awaitable[None]:
        """Hold a speaker back while too many events are unread."""


@attrs.frozen(eq=False, repr=False)
class Provisional:
    """Passes on the events of work that may yet be thrown away, and notes who has spoken."""

    _audience: Audience
    _speakers: dict[str, str] = attrs.Factory(dict)  # by path

    def tell(self, event: Event) -> None:
        if isinstance(event, Text | Thinking):
            self._speakers[event.path] = event.agent
        elif isinstance(event, Retracted):
            self._speakers.pop(event.path, None)
        self._audience.tell(event)

    def wait_for_room(self) -> Awaitable[None]:
        return self._audience.wait_for_room()

    def retract_all(self) -> None:
        for path, agent in [*self._speakers.items()]:
            self.tell(Retracted(agent, path))


class Voice:
    """One turn of one agent. It is the `Listener` of each of the turn's calls."""

    def __init__(self, audience: Audience, agent: str, path: str) -> None:
        self._audience = Provisional(audience)
        self._who = agent, path
        self._is_streaming = False

    async def hear(self, kind: Kind, text: str) -> None:
        self._is_streaming = True
        await self._say((Text if kind == "text" else Thinking)(*self._who, text))

    async def retract(self) -> None:
        self.take_back()

    def take_back(self) -> None:
        self._is_streaming = False
        self._audience.retract_all()

    async def end_call(self, reply: Reply) -> None:
        """Say a reply in one piece, unless it has been heard as it was written."""
        if not self._is_streaming:
            if reply.thinking:
                await self.hear("thinking", reply.thinking)
            if reply.text:
                await self.hear("text", reply.text)
        self._is_streaming = False

    async def use(self, name: str, input: Any) -> None:
        await self._say(ToolUse(*self._who, name, input))

    async def _say(self, event: Event) -> None:
        self._audience.tell(event)
        await self._audience.wait_for_room()
