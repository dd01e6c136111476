"""What the decoders of all protocols share. Each field from a server is checked as it is read."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from contextlib import suppress

import attrs

from .._types import Json, preview
from ..door import Model, ModelCall, Reply, ToolCall, Usage
from . import conversation
from .caching import is_hourly
from .excess import may_trim
from .failures import Failure
from .habits import saying
from .speech import Piece, split_thinking
from .tools import Toolbox, parse_arguments

_MOST_TOKENS = 10**12
_ENDINGS = "end", "cut", "full", "refused", "malformed", "broke"


class Garbled(ValueError):
    """A field of an event has a type that the protocol does not allow."""


def text(value: Json) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise Garbled(f"expected a string, got {preview(value)}")


def record(value: Json) -> dict[str, Json]:
    if type(value) is dict:
        return value
    if value is None:
        return {}
    raise Garbled(f"expected an object, got {preview(value)}")


def records(value: Json) -> list[dict[str, Json]]:
    if type(value) is list:
        return [*map(record, value)]
    if value is None:
        return []
    raise Garbled(f"expected a list, got {preview(value)}")


def tokens(counts: Json, *path: str) -> int:
    """The count at `path`, or 0 if that is no count. The budget then assumes the worst."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    with suppress(TypeError, ValueError, OverflowError):
        if type(counts) is not bool and 0 <= (count := float(counts)) < _MOST_TOKENS:
            return round(count)
    return 0


def openai_usage(counts: Json, prompt: str, output: str, model: Model) -> Usage:
    """Read the usage of chat completions or of responses, given their names for the two counts."""
    input = tokens(counts, prompt)
    cached = tokens(counts, f"{prompt}_details", "cached_tokens")
    cached = cached or tokens(counts, "prompt_cache_hit_tokens")
    written = tokens(counts, f"{prompt}_details", "cache_write_tokens")
    written = written or tokens(counts, "cache_creation_input_tokens")
    if cached + written > input:  # so this server leaves them out of the prompt's count
        input += cached + written
    # Some servers count thinking only in the total.
    beyond_prompt = tokens(counts, "total_tokens") - input if input else 0
    usage = Usage(input, cached, written, max(tokens(counts, output), beyond_prompt))
    return with_fees(usage, counts, model)


def with_fees(usage: Usage, counts: Json, model: Model) -> Usage:
    """Add what is billed beyond the usual prices: searches, and cache entries for an hour."""
    written = usage.cache_write_tokens
    hourly = tokens(counts, "cache_creation", "ephemeral_1h_input_tokens")
    if not hourly and is_hourly(model):  # a gateway gives only the sum
        hourly = max(0, written - tokens(counts, "cache_creation", "ephemeral_5m_input_tokens"))
    searches = tokens(counts, "server_tool_use", "web_search_requests")
    if not (hourly or searches):
        return usage
    return attrs.evolve(usage, hour_write_tokens=min(hourly, written), searches=searches)


@attrs.define(eq=False, repr=False)
class RawCall:
    """A tool call, as it is on the wire."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    attached: dict[str, Json] = attrs.Factory(dict)


def arguments_text(arguments: Json) -> str:
    """Arguments as JSON text. Some servers send the object itself."""
    return json.dumps(arguments) if isinstance(arguments, dict | list) else text(arguments)


class Decoder(ABC):
    """Builds the reply to one request from its events."""

    def __init__(self, request: ModelCall, toolbox: Toolbox) -> None:
        self.request = request
        self.toolbox = toolbox
        self.pieces: list[Piece] = []  # the text and thinking so far
        self.usage = Usage()
        self.model = ""
        self.stop = ""  # the server's reason, once it has given one
        self.refusal = ""
        self.signs = ""  # of what the server is: its `Server` header, and its first event
        self.is_over = False  # the stream's last event has come

    @abstractmethod
    def feed(self, event: dict[str, Json]) -> None:
        """Take the next event, or a whole reply from a server that does not stream."""

    @abstractmethod
    def finish(self) -> Reply:
        """Return the reply, or raise `Failure`."""

    @property
    def billed(self) -> Usage:
        """What the server has reported. Before the end, its count of the output says nothing."""
        return self.usage if self.stop else attrs.evolve(self.usage, output_tokens=0)

    @property
    def has_begun(self) -> bool:
        """Whether there is any sign that the model has worked on the request."""
        return self.usage != Usage() or any(piece for _, piece in self.pieces)

    def said(self, kind: str) -> str:
        return "".join([piece for its_kind, piece in self.pieces if its_kind == kind])

    def reply(self, answer: str, thinking: str, calls: list[RawCall]) -> Reply:
        """Judge how the reply ended. This gives each call an id that the conversation lacks.

        Only a reply that has no fault may be given a native form: a call that is not run gets
        no result, so it must never be sent back.
        """
        model = self.request.model
        thought, answer = split_thinking(answer)
        name = self.model or model.model or ""
        reply = Reply(answer, usage=self.usage, model=name, thinking=thinking or thought)
        if not self.stop:
            raise Failure("the stream ended before the reply did")
        word = self.stop.rpartition(" ")[2]
        ending = next((ending for ending in _ENDINGS if saying(ending).fullmatch(word)), None)
        if self.refusal or ending == "refused":
            why = self.refusal or f"its reason was {self.stop!r}"
            return attrs.evolve(reply, stop="refused", fault=why)
        # llama.cpp gives one reason for both ends. Its context is a multiple of 256 tokens.
        used = self.usage.input_tokens + self.usage.output_tokens
        if ending == "cut" and 0 < self.usage.output_tokens < model.max_tokens and not used % 256:
            ending = "full"
        if ending == "cut":
            why = f"it reached max_tokens ({model.max_tokens}), which thinking counts towards"
            return attrs.evolve(reply, stop="cut", fault=f"{why}; raise it")
        if ending == "full":
            why = "the conversation fills the model's context window; shorten its history"
            return attrs.evolve(reply, stop="full" if may_trim(self.request) else "cut", fault=why)
        if ending == "broke":
            raise Failure(f"the server gave up the reply, for the reason {self.stop!r}")
        if ending is None:
            raise Failure(f"the model stopped for an unknown reason, {self.stop!r}", attempts=1)
        arguments = [parse_arguments(call.arguments) for call in calls]
        if ending == "malformed" or None in arguments:
            return attrs.evolve(reply, fault=conversation.BROKEN_ARGUMENTS)
        if not calls:
            return reply
        self._make_ids_unique(calls)
        pairs = zip(calls, arguments, strict=True)
        made = tuple(self.toolbox.read(call.id, call.name, given) for call, given in pairs)
        return attrs.evolve(reply, stop="tools", tool_calls=made)

    def _make_ids_unique(self, calls: list[RawCall]) -> None:
        earlier: list[ToolCall] = []
        for message in conversation.messages(self.request):
            earlier += message.tool_calls if isinstance(message, Reply) else ()
        taken = {call.id for call in earlier}
        for call in calls:
            number = len(taken)
            while not call.id or call.id in taken:
                # Nine letters and digits are the one form that every server takes.
                call.id, number = f"call{number:05}", number + 1
            taken.add(call.id)
