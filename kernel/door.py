"""The one interface to the outside.

Whatever a run cannot work out for itself, it asks of a `Door`. Requests and results are plain
records, so a door can be a script, a budget or a trace in front of another door.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from threading import Lock
from typing import Any, Literal, Protocol, TypeAlias

import attrs

from ._allowance import Allowance
from ._events import Events, Instrument, Voice, Work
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


@attrs.define(eq=False, repr=False)
class CallRecord:
    """What the caller and the doors that intercept a call tell one another about it."""

    # From the caller:
    events: Events | None = None  # of its run
    voice: Voice | None = None  # None if nobody listens to the reply
    allowance: Allowance | None = None  # of its input
    element: tuple[object, ...] = ()  # its place in each enclosing `each`
    jobs: int = 0  # the most elements that any of those works on at once
    # From a journal:
    ledger: Ledger | None = None
    receipt: tuple[int, int] | None = None  # its id, and where in the order of commits it ended
    # From a provider:
    is_streamed: bool | None = None  # its last request
    # From a cache:
    forget: Callable[[], None] | None = None  # drops the reply, if its turn comes to nothing
    # From a budget:
    meter: Meter | None = None
    cut_reply: Reply | None = None  # paid for, and then refused, as the budget cut it short


@attrs.define
class Site:
    """The origin of a call. `path` and `index` identify it, and are the same in every replay.

    - `name`: the node's name, as the program declares it.
    - `path`: the name of this instance of the node.
    - `index`: how many calls this instance has started before.
    - `record`: for the library's own doors. Pass it on with the site, and leave it alone.
    """

    name: str
    path: str
    index: int
    record: CallRecord = attrs.field(factory=CallRecord, eq=False, repr=False)


@attrs.frozen
class Model:
    """Which model answers, and how. `None` leaves the choice to the provider.

    - `provider`: "anthropic", "openai" for any compatible server, or "random" for made-up replies.
    - `model`, `endpoint`: the model's name, and its server's URL.
    - `prompt`: the system prompt.
    - `temperature`, `effort`, `thinking_budget`: how the model samples, and how much it thinks.
    - `max_tokens`: the greatest length of one reply.
    - `timeout`: the seconds that one call may take, with its retries.
    - `api`: which of OpenAI's two protocols to speak, for the provider "openai".
    - `api_key_env`: the environment variable that holds the key.
    - `extra`: fields to merge into the body of each request.
    - `tool_choice`: "required", or the name of a tool, which each turn must begin by calling.
    - `client`: makes an async client of the provider's SDK, in place of `endpoint` and its key.
    - `context`: the tokens of prompt and reply to trim a conversation to, or "fail" never to trim.
    - `is_length_given`: whether the user chose `max_tokens`, where its value cannot tell.
    - `is_foreign`: whether a program named `endpoint`, and the user did not. It then gets no key
      by default.
    """

    provider: str = "anthropic"
    model: str | None = None
    endpoint: str | None = None
    prompt: str = ""
    temperature: float | None = None
    effort: str | None = None
    thinking_budget: int | None = None
    max_tokens: int = 8192
    timeout: float = 600
    api: Literal["chat", "responses"] | None = None
    api_key_env: str | None = None
    extra: Mapping[str, Json] = attrs.field(factory=dict, hash=False)
    tool_choice: str | None = attrs.field(default=None, kw_only=True, repr=False)
    client: Callable[[], object] | None = attrs.field(default=None, kw_only=True, repr=False)
    context: int | Literal["fail"] | None = attrs.field(default=None, kw_only=True, repr=False)
    is_length_given: bool = attrs.field(default=False, kw_only=True, repr=False)
    is_foreign: bool = attrs.field(default=False, kw_only=True, repr=False)


@attrs.frozen
class Tool:
    """A tool, as the model is told of it: its `name` and `description`.

    `input` is the type of its arguments, or a foreign JSON Schema. With `repeatable`, which the
    model is not told, it is safe to make a call twice. An MCP server's first tool holds the
    server's `instructions`.
    """

    name: str
    description: str
    input: Type | dict[str, Json]
    repeatable: bool = attrs.field(default=False, kw_only=True, repr=False)  # sessions hash `repr`
    instructions: str = attrs.field(default="", kw_only=True, repr=False)


@attrs.frozen
class ToolCall:
    """A model's request to call the tool `name` with `input`. Its result has the same `id`."""

    id: str
    name: str
    input: Json


@attrs.frozen
class ToolResult:
    """The `content` that answers the tool call `id`. With `is_error`, it says what went wrong."""

    id: str
    content: Json
    is_error: bool = False


@attrs.frozen
class Usage:
    """The tokens of one call: `input_tokens` and `output_tokens`.

    The input includes `cached_tokens`, which the provider read from its prompt cache, and
    `cache_write_tokens`, which it wrote there. Of those, `hour_write_tokens` are kept for an hour.
    `searches` counts the web searches that the provider made.
    """

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    hour_write_tokens: int = attrs.field(default=0, repr=False)
    searches: int = attrs.field(default=0, repr=False)


@attrs.frozen
class Reply:
    """What a model said. A refusal or a cut-off reply is one too, since it is paid for.

    - `text`: for a typed agent, the value as plain JSON, with any wire encoding removed.
    - `stop`: why the model stopped. With "tools", it waits for the results of `tool_calls`.
      The server can also turn a conversation away, which its agent then trims: it is too long
      ("full"), has too many or too large "images", or has a signature that has gone "stale".
    - `context`: the tokens that the model's context holds, or 0 if that is not known.
    - `usage`, `model`, `seconds`: the call's tokens, the model that answered, and the time it took.
    - `surplus`: the tokens in `usage` that belong to its requests before the last.
    - `thinking`: the model's reasoning, where the server shows it.
    - `fault`: why it stopped short, or why the provider already knows that it cannot fit.
    - `native`: the provider's own form, to be sent back untouched.
    - `detached`: whether it is sent back without its thinking. Thinking is signed together with all
      that came before it, so a reply is detached once an earlier message has been taken out.
    """

    text: str
    stop: Literal["end", "tools", "refused", "cut", "full", "images", "stale"] = "end"
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage()
    model: str = ""
    seconds: float = 0
    thinking: str = ""
    fault: str = ""
    native: Json = None
    detached: bool = False
    context: int = attrs.field(default=0, kw_only=True, repr=False)
    surplus: int = attrs.field(default=0, kw_only=True, repr=False)


@attrs.frozen
class Attached:
    """The user's `text`, with the `files` that the input holds.

    Each file has `name`, `media_type`, `size` and `data`, its bytes.
    """

    text: str
    files: tuple[File, ...]


Message: TypeAlias = str | Attached | Reply | tuple[ToolResult, ...]
"""The user's text, the model's reply, or the results of all the tool calls in that reply."""


@attrs.frozen
class ModelCall:
    """A request for the next message of `model`. Its result is a `Reply`.

    - `input`: the value that began this turn.
    - `turn`: the messages of this turn so far.
    - `history`: the earlier turns, newest first.
    - `output`: the type that the answer must fit.
    - `tools`: the tools that the model may call.
    - `message`: `input` in the words of the agent's setting `message`, if it has one.
    - `is_last`: tells whether no other turn shares these messages, so that a cache is of no use.
      It is asked as the request is sent, since a run's input may end only after this call began.
    """

    model: Model
    input: Json
    turn: tuple[Message, ...]
    history: Sequence[tuple[Message, ...]] = ()
    output: Type = STRING
    tools: tuple[Tool, ...] = ()
    message: str | None = attrs.field(default=None, kw_only=True, repr=False)
    is_last: Callable[[], bool] = attrs.field(default=bool, kw_only=True, eq=False, repr=False)


@attrs.define
class Call:
    """What a tool or a Python stage gets in a parameter that is annotated with this class.

    - `key`: the same in each repeat of this call, and different for every other call.
    - `input`: in a tool or its process, the input that the agent is answering. For any other
      stage, its own input.

    A resume repeats such a function's call at once, so it must have its effect once for each key.
    """

    key: str
    input: Json


# Awaits an async function on another loop than the run's.
Relay: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]


@attrs.define
class FunctionCall:
    """A request to call `function` on `argument`. Its result is the function's.

    With `check`, the argument is a JSON copy, and the result is what `check` makes of it.
    `is_async` is true if the function is known to be async, and so needs no thread. With
    `repeatable`, it is safe to make the call twice. `call` is the one that `function` will pass on,
    if it takes one: in a repeat, a journal gives it the first attempt's key. `timeout` is in
    seconds.
    """

    function: Callable[[Any], Any]
    argument: Any
    check: Callable[[Any], Json] | None = None
    is_async: bool = False
    repeatable: bool = False
    call: Call | None = attrs.field(default=None, kw_only=True, repr=False)
    timeout: float | None = attrs.field(default=None, kw_only=True, repr=False)
    _relay: Relay | None = attrs.field(default=None, kw_only=True, repr=False, alias="_relay")
    # Calls that must not overlap share this. A plain function holds it, even past its timeout.
    _lane: Lock | None = attrs.field(default=None, init=False, repr=False)


@attrs.frozen
class Question:
    """A question for a person, worded as `prompt`. Its result is an answer of `type`.

    `about` holds the value to show, if there is one.
    """

    prompt: str
    type: Type = STRING
    about: tuple[Json] | tuple[()] = ()
    # It asks whether a tool may be called with that value.
    _is_approval: bool = attrs.field(default=False, kw_only=True, repr=False, alias="_is_approval")


@attrs.frozen
class Server:
    """An MCP server: at `url`, or else started as `command` with `args` in `folder`.

    `env` names the environment variables that the command gets, and `api_key_env` the one that
    holds the bearer token for `url`. `repeatable` names the tools that its agent may call twice.
    """

    url: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    folder: str = ""
    env: tuple[str, ...] = ()
    api_key_env: str = ""
    # It is no part of a server's identity, as agents share a server.
    repeatable: tuple[str, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)


@attrs.frozen
class ListTools:
    """A request for the tools of `server`, within `timeout` seconds.

    Its result is a tuple of `Tool`, fixed for the run.
    """

    server: Server
    timeout: float


@attrs.frozen
class ServerCall:
    """A request to make the tool `call` on the MCP `server`, within `timeout` seconds.

    Its result is a `ToolResult`. With `repeatable`, it is safe to make the call twice.
    """

    server: Server
    call: ToolCall
    timeout: float
    repeatable: bool = False


Request: TypeAlias = ModelCall | FunctionCall | Question | ListTools | ServerCall
"""What a run can ask of a door."""


class Door(ABC):
    """Answers a run's requests to the outside. A subclass must define `call`.

    `open_door` gives the usual one. To watch or change only some requests, subclass `InFront`.
    """

    @abstractmethod
    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        """Give the request's result, or raise `RunError`. An `async def` will do.

        It may block for as long as the outside takes. Many calls can be under way at once, and any
        may be cancelled.
        """

    def admit(self, count: int) -> None:  # noqa: B027
        """Called when the run takes on `count` more inputs. It must not block or raise."""

    def emitted(self, values: list[Any]) -> None:  # noqa: B027
        """Called with outputs as they leave the run. It must not block or raise."""

    def _only_runs_functions(self) -> bool:
        """Whether it does nothing with a `FunctionCall` but run it, so that a node may do that."""
        return False

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:  # noqa: B027
        """Learn of a reply that a journal has given in this door's place."""

    @property
    def _events(self) -> Events:
        return Events()


class InFront(Door):
    """A door in front of `inner`. It passes on whatever a subclass does not override."""

    def __init__(self, inner: Door) -> None:
        self.inner = inner

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        """Pass the request to `inner`. Blocks and raises as that does."""
        return self.inner.call(site, request)

    def admit(self, count: int) -> None:
        """Tell `inner` of `count` more inputs. Never blocks."""
        self.inner.admit(count)

    def emitted(self, values: list[Any]) -> None:
        """Tell `inner` of outputs that leave the run. Never blocks."""
        self.inner.emitted(values)

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:
        self.inner._answered(site, request, reply)

    @property
    def _events(self) -> Events:
        return self.inner._events


def events_of(door: Door) -> Events:
    """Those who watch everything that goes through `door`."""
    return door._events


def subscribe(instrument: Instrument, door: Door) -> Door:
    """Add an instrument to a door. With its first argument bound, this will do as a `watch`."""
    door._events.instruments += (instrument,)
    return door


# The work that instruments can follow. A call is work once it has passed every door but the last.


@attrs.define(eq=False, repr=False, slots=False)
class ModelWork(Work):
    """A call to a model. Its result is the `Reply`, with the usage of all its requests."""

    site: Site
    request: ModelCall


@attrs.define(eq=False, repr=False, slots=False)
class CallWork(Work):
    """Any other call."""

    site: Site
    request: Request


@attrs.define(eq=False, repr=False, slots=False)
class TurnWork(Work):
    """An agent's turn, whose result is its output. A function in a model's place has no `model`."""

    agent: str
    path: str
    model: Model | None
    input: Json
    output: Type


@attrs.define(eq=False, repr=False, slots=False)
class ToolWork(Work):
    """One of a reply's tool calls, of `tool` if that exists. Its result is a `ToolResult`."""

    agent: str
    path: str
    call: ToolCall
    tool: Tool | None


# A model call may make several requests. A provider asks the budget for a permit for each, and the
# budget tells the journal's ledger what each has cost.


@attrs.frozen
class Charge:
    """The cost of one request."""

    model: str  # the name that has a price
    usage: Usage
    is_assumed: bool  # the server reported no usage, so this is the most that it can have billed
    endpoint: str | None = None  # a service may have its own price for the model


class Ledger(Protocol):
    """Keeps the charges of one call, so that a later process can count them."""

    def add(self, charge: Charge) -> int:
        """Store a charge, and return its id."""

    def waive(self) -> None:
        """Store that the call made no request, as a cache answered it."""

    async def sync(self) -> None:
        """Wait until what is stored would survive a crash."""

    def settle(self, id: int, charge: Charge | None) -> None:
        """Replace a reservation with what the request cost. `None` means that it cost nothing."""


# How a request ended: with a reply; with none, but with the server's count; before it was sent;
# refused by the server, which bills nothing for that; or at a cost that nobody has told us.
Outcome: TypeAlias = Reply | Usage | Literal["unsent", "free", "unknown"]


@attrs.define(eq=False, repr=False)
class Permit:
    """Leave to send one request. Whoever gets one must `settle` it, however the request ends.

    This class is the permit of a call that has no budget.
    """

    request: ModelCall  # what may be sent: its `max_tokens` can be lower than was asked for

    async def begin(self) -> None:
        """Call this last before sending. From its return on, a crash costs the worst case."""

    def withdraw(self) -> None:
        """Undo `begin`, as the server has turned the request away. It may begin again."""

    async def settle(self, outcome: Outcome) -> None:
        """Charge the request. This works in a cancelled task, and raises no `Cancelled`."""


class Meter(Protocol):
    async def permit(self, request: ModelCall, extra: int = 0) -> Permit:
        """Reserve a request whose prompt has `extra` more tokens, or raise `BudgetSpent`.

        This can wait for other requests, so the caller must hold nothing that they need.
        """
