"""The one interface to the outside.

Whatever a run cannot work out for itself, it asks of a `Door`. Requests and results are plain
records, so a door can be a script, a budget or a trace in front of another door.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from ._types import STRING, File, Json, Type

__all__ = [
    "Attached",
    "Door",
    "FunctionCall",
    "InFront",
    "ListTools",
    "Message",
    "Model",
    "ModelCall",
    "Question",
    "Reply",
    "Request",
    "Server",
    "ServerCall",
    "Site",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Usage",
]


@attrs.define
class Site:
    """The origin of a call. `path` and `index` identify it, and are the same in every replay."""

    name: str  # as the program declares it
    path: str  # of this instance
    index: int  # how many calls this instance has started before
    # A journal's `Ledger` and a budget's `Meter`, for the doors behind each.
    _ledger: Any = attrs.field(default=None, init=False, eq=False, repr=False)
    _meter: Any = attrs.field(default=None, init=False, eq=False, repr=False)
    _listener: Any = attrs.field(default=None, init=False, eq=False, repr=False)  # of the reply
    # For a cache: the line of a model call's input with its place in each `each`, and its reply.
    _origin: Any = attrs.field(default=(0, ()), init=False, eq=False, repr=False)
    _sample: int | None = attrs.field(default=None, init=False, eq=False, repr=False)
    # Set by a journal: the call's id, and the position in the order of commits at which it ended.
    _receipt: tuple[int, int] | None = attrs.field(default=None, init=False, eq=False, repr=False)


@attrs.frozen
class Model:
    """Which model answers, and how. `None` leaves the choice to the provider."""

    provider: str = "anthropic"
    model: str | None = None
    endpoint: str | None = None
    prompt: str = ""
    temperature: float | None = None
    effort: str | None = None
    thinking_budget: int | None = None
    max_tokens: int = 8192
    timeout: float = 600
    api: Literal["chat", "responses"] | None = None  # for the provider "openai"
    api_key_env: str | None = None  # the variable that holds the key
    extra: Mapping[str, Json] = attrs.field(factory=dict, hash=False)  # merged into each body
    # Whether the user chose `max_tokens`, where its value cannot tell.
    _length_is_given: bool = attrs.field(
        default=False, kw_only=True, repr=False, alias="_length_is_given"
    )


@attrs.frozen
class Tool:
    """A tool, as the model is told of it. `input` is a type, or a foreign JSON Schema."""

    name: str
    description: str
    input: Type | dict[str, Json]


@attrs.frozen
class ToolCall:
    id: str
    name: str
    input: Json


@attrs.frozen
class ToolResult:
    id: str
    content: Json
    is_error: bool = False


@attrs.frozen
class Usage:
    input_tokens: int = 0  # includes the next two
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0


@attrs.frozen
class Reply:
    """What a model said. A refusal or a cut-off reply is one too, since it is paid for."""

    text: str  # for a typed agent, the value as plain JSON, with any wire encoding removed
    stop: Literal["end", "tools", "refused", "cut"] = "end"
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage()
    model: str = ""
    seconds: float = 0
    thinking: str = ""
    fault: str = ""  # why it stopped short, or why the provider already knows it cannot fit
    native: Json = None  # the provider's own form, to be sent back untouched
    # Thinking is signed together with all that came before it. Once an earlier message has been
    # taken out, the reply is detached, and is sent back without its thinking.
    detached: bool = False


@attrs.frozen
class Attached:
    """The user's text, with the files of the value that it words."""

    text: str
    files: tuple[File, ...]


# The user's text, the model's reply, or the results of all the calls in that reply.
Message: TypeAlias = str | Attached | Reply | tuple[ToolResult, ...]


@attrs.frozen
class ModelCall:
    """A request for a model's next message. Its result is a `Reply`."""

    model: Model
    input: Json  # the value that began this turn
    turn: tuple[Message, ...]  # this turn so far
    history: Sequence[tuple[Message, ...]] = ()  # earlier turns, newest first
    output: Type = STRING
    tools: tuple[Tool, ...] = ()
    # For traces and journals: `input` in the words of the agent's setting `message`.
    _message: str | None = attrs.field(default=None, kw_only=True, repr=False, alias="_message")


@attrs.define
class FunctionCall:
    """A request to call a Python function. With `check`, argument and result are JSON copies."""

    function: Callable[[Any], Any]
    argument: Any
    check: Callable[[Any], Json] | None = None
    is_async: bool = False  # true if it is known to be async, and so needs no thread


@attrs.frozen
class Question:
    """A question for a person. Its result is the answer, which should fit `type`."""

    prompt: str
    type: Type = STRING
    about: tuple[Json] | tuple[()] = ()  # the value to show, if there is one


@attrs.frozen
class Server:
    """An MCP server: at `url`, or else started as `command` in `folder`."""

    url: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    folder: str = ""
    env: tuple[str, ...] = ()  # the names of the variables that the command gets
    api_key_env: str = ""  # the variable that holds the bearer token for `url`


@attrs.frozen
class ListTools:
    """A request for a server's tools. Its result is a tuple of `Tool`, fixed for the run."""

    server: Server
    timeout: float


@attrs.frozen
class ServerCall:
    """A request to call a tool on an MCP server. Its result is a `ToolResult`."""

    server: Server
    call: ToolCall
    timeout: float


Request: TypeAlias = ModelCall | FunctionCall | Question | ListTools | ServerCall


class Door(ABC):
    @abstractmethod
    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        """Give the request's result, or raise `RunError`. An `async def` will do."""

    def admit(self, count: int) -> None:  # noqa: B027
        """Called when the run takes on `count` more pieces of work."""

    def emitted(self, values: list[Any]) -> None:  # noqa: B027
        """Called with outputs as they leave the run."""

    def _only_runs_functions(self) -> bool:
        """Whether it does nothing with a `FunctionCall` but run it, so that a node may do that."""
        return False

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:  # noqa: B027
        """Learn of a reply that a journal has given in this door's place."""

    def _turn_failed(self, sites: Iterable[Site]) -> None:  # noqa: B027
        """Learn that an agent's turn, which made these calls, has come to nothing."""


class InFront(Door):
    """A door in front of another. It passes on whatever a subclass does not override."""

    def __init__(self, inner: Door) -> None:
        self.inner = inner

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        return self.inner.call(site, request)

    def admit(self, count: int) -> None:
        self.inner.admit(count)

    def emitted(self, values: list[Any]) -> None:
        self.inner.emitted(values)

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:
        self.inner._answered(site, request, reply)

    def _turn_failed(self, sites: Iterable[Site]) -> None:
        self.inner._turn_failed(sites)
