"""The one stream of events: what a run tells those who only watch it.

An `Event` happens at one moment, and `Work` begins and ends. Traces, spans, the live view and a
batch's records are `Instrument`s, as in trio. An `Audience` reads replies while they are written,
and is the only subscriber that may hold a run back.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, TypeVar

import attrs

T = TypeVar("T")

Kind: TypeAlias = Literal["text", "thinking"]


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
    """The `agent` at `path` calls the tool `name`, with `input` as the model wrote it.

    The `ToolResult` with the same `path` and `id` answers it.
    """

    agent: str
    path: str
    name: str
    input: Any
    id: str = ""


@attrs.frozen
class ToolResult:
    """What the tool `name` gave the `agent` at `path` for the call `id`, as `content`.

    With `is_error`, that says what went wrong.
    """

    agent: str
    path: str
    name: str
    content: Any
    id: str
    is_error: bool = False


@attrs.frozen
class Usage:
    """The `input_tokens` and `output_tokens` of one call to `model` by the `agent` at `path`.

    The input includes `cached_tokens` and `cache_write_tokens`, of the provider's prompt cache.
    """

    agent: str
    path: str
    model: str
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int


@attrs.frozen
class Trimmed:
    """The `agent` at `path` sends less than its whole conversation, which its model cannot take.

    This many new tool results were `cut` short, older `results` and `exchanges` were removed, and
    `images` were shrunk or left out.
    """

    agent: str
    path: str
    cut: int
    results: int
    exchanges: int
    images: int


@attrs.frozen
class Output:
    """One of the program's outputs, as `value`."""

    value: Any


Event: TypeAlias = Text | Thinking | Retracted | ToolUse | ToolResult | Usage | Trimmed | Output


class Work:
    """Something that begins and ends: a run, an agent's turn, a tool's use, or a call.

    It ends with its `with` block, or earlier by `end`. Its instruments then find `result` or
    `error` set.
    """

    result: Any = None
    error: BaseException | None = None
    # An instrument may set this, to make its own state current in each task that does the work.
    current: Callable[[], AbstractContextManager[object]] = nullcontext
    _followers: tuple[AbstractContextManager[object], ...] = ()  # the latest first

    def begin(self, instruments: Iterable[Instrument]) -> Self:
        try:
            for instrument in instruments:
                if type(self) in instrument.follows:
                    (during := instrument.during(self)).__enter__()
                    self._followers = during, *self._followers
        except BaseException as error:
            self.end(error=error)
            raise
        return self

    def end(self, result: Any = None, error: BaseException | None = None) -> None:
        """Only the first call counts. Every instrument learns of it, even if another raises."""
        while self._followers:
            self.result, self.error = result, error
            during, self._followers = self._followers[0], self._followers[1:]
            try:
                during.__exit__(None, None, None)
            except BaseException:
                self.end(result, error)
                raise

    async def around(self, job: Callable[[], Awaitable[T]]) -> T:
        """Run `job` as a part of the work, which ends here only if the job raises."""
        try:
            with self.current():
                return await job()
        except BaseException as error:
            self.end(error=error)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error=error)


@attrs.define(eq=False, repr=False, slots=False)
class RunWork(Work):
    """A run of the network `name`, whose nodes' paths begin with `prefix`."""

    name: str
    prefix: str = ""


class Instrument:
    """Watches runs, and changes nothing in them. No method may block."""

    follows: ClassVar[tuple[type[Work | Event], ...]] = ()  # it learns of no others

    def during(self, work: Any) -> AbstractContextManager[object]:
        """Entered when work that it `follows` begins, and left, with no exception, at its end."""
        return nullcontext()

    def tell(self, event: Event) -> None:
        """Take an event that it `follows`."""

    def admitted(self, count: int) -> None:
        """Learn that a run has taken on `count` more inputs."""


class Audience(Protocol):
    def hears(self, agent: str, path: str) -> bool:
        """Whether it wants this agent's replies. One that nobody hears need not be streamed."""
        return True

    def tell(self, event: Event) -> None:
        """Take an event at once."""

    def wait_for_room(self) -> Awaitable[None]:
        """Hold a speaker back while too many events are unread."""


@attrs.define(eq=False, repr=False)
class Events:
    """The subscribers of a door, or of a run, which has those of its door too."""

    instruments: tuple[Instrument, ...] = ()
    audience: Audience | None = None

    def plus(self, *instruments: Instrument, audience: Audience | None = None) -> Events:
        return Events((*self.instruments, *instruments), audience or self.audience)

    def follows(self, kind: type[Work | Event]) -> bool:
        return any(kind in instrument.follows for instrument in self.instruments)

    def tell(self, event: Event) -> None:
        for instrument in self.instruments:
            if type(event) in instrument.follows:
                instrument.tell(event)
        if self.audience is not None:
            self.audience.tell(event)

    def voice(self, agent: str, path: str) -> Voice | None:
        """The voice for one turn of an agent, or `None` if nobody listens."""
        if self.audience is None or not self.audience.hears(agent, path):
            return None
        return Voice(self, self.audience, agent, path)


class Provisional(Events):
    """The events of work that may yet be thrown away. It notes who has spoken."""

    def __init__(self, outer: Events) -> None:
        super().__init__(outer.instruments, outer.audience)
        self._outer = outer
        self._speakers: dict[str, str] = {}  # by path

    def tell(self, event: Event) -> None:
        if isinstance(event, Text | Thinking):
            self._speakers[event.path] = event.agent
        elif isinstance(event, Retracted):
            self._speakers.pop(event.path, None)
        self._outer.tell(event)

    def retract_all(self) -> None:
        for path, agent in [*self._speakers.items()]:
            self.tell(Retracted(agent, path))


class Voice:
    """One turn of one agent, as its audience hears it."""

    def __init__(self, events: Events, audience: Audience, agent: str, path: str) -> None:
        self._events, self._audience = events, audience
        self._who = agent, path
        self._has_spoken = self._is_streaming = False

    async def hear(self, kind: Kind, text: str) -> None:
        """Take the next piece of a reply. A provider reads no more while this waits."""
        self._has_spoken = self._is_streaming = True
        await self._say((Text if kind == "text" else Thinking)(*self._who, text))

    def retract(self) -> None:
        """Say that the turn's text so far is void."""
        if self._has_spoken:
            self._events.tell(Retracted(*self._who))
        self._has_spoken = self._is_streaming = False

    async def end_call(self, thinking: str, text: str) -> None:
        """Say a reply in one piece, unless it has been heard as it was written."""
        if not self._is_streaming:
            if thinking:
                await self.hear("thinking", thinking)
            if text:
                await self.hear("text", text)
        self._is_streaming = False

    async def use(self, name: str, input: Any, id: str) -> None:
        await self._say(ToolUse(*self._who, name, input, id))

    async def _say(self, event: Event) -> None:
        self._events.tell(event)
        await self._audience.wait_for_room()
