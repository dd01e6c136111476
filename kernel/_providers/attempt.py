"""What all protocols share in writing one request, and in building its reply from events."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import ClassVar, Literal, TypeAlias

import attrs

from .._types import STRING, File, Json, preview
from ..door import Model, ModelCall, Reply, ToolResult, Usage
from ..errors import RunError
from .conversation import Turn, files_of, may_trim, messages, with_replies
from .encoding import encoding
from .failures import Failure
from .fields import RawCall
from .habits import Habits, saying
from .prices import model_name
from .speech import Piece, split_thinking
from .text import dumps
from .tools import Toolbox, parse_arguments

Offer: TypeAlias = Literal["tools", "schema", "both"]

BROKEN_ARGUMENTS = "the arguments of a tool call were not a JSON object, so no tool was run"

_ENDINGS = "end", "cut", "full", "refused", "malformed", "broke"
_ANY_TOOL = "required", "any"
_FREE_CHOICES = None, "auto", "none", "allowed_tools"


@attrs.define(eq=False, repr=False)
class Attempt(ABC):
    """One request, in the protocol of a subclass."""

    path: ClassVar[str]
    text_type: ClassVar[str] = "text"  # of a text among files

    request: ModelCall
    habits: Habits
    toolbox: Toolbox
    is_streamed: bool = False
    offer: Offer = "both"
    paused: list[Json] = attrs.Factory(list)  # the reply so far, if its server has paused it
    optional: set[str] = attrs.Factory(set)  # the fields written that the call can do without
    # What has come back:
    pieces: list[Piece] = attrs.Factory(list)  # the text and thinking
    usage: Usage = attrs.Factory(Usage)
    model: str = ""
    stop: str = ""  # the server's reason, once it has given one
    refusal: str = ""
    signs: str = ""  # of what the server is: its `Server` header, and its first event
    is_over: bool = False  # the stream's last event has come

    @abstractmethod
    def fields(self) -> dict[str, Json]:
        """The protocol's own fields of the body. Those that are empty are not sent."""

    @abstractmethod
    def of_reply(self, reply: Reply) -> Iterable[Json]: ...

    @abstractmethod
    def of_results(self, results: tuple[ToolResult, ...]) -> Iterable[Json]: ...

    @abstractmethod
    def of_file(self, file: File) -> Json: ...

    @abstractmethod
    def of_choice(self, tool: str | None) -> Json:
        """The `tool_choice` that forces a call of this tool, or else of any."""

    @abstractmethod
    def feed(self, event: dict[str, Json]) -> None:
        """Take the next event, or a whole reply from a server that does not stream."""

    @abstractmethod
    def finish(self) -> Reply:
        """Return the reply, or raise `Failure`."""

    # Writing the request.

    def body(self) -> dict[str, Json]:
        """The fields, with the cache's marks and the user's `extra`, whose tools join the rest."""
        request, extra = self.request, self.request.model.extra
        body = {k: v for k, v in self.fields().items() if v not in (None, "", [], {})}
        body["model"] = model_name(request.model)
        if self.is_streamed:
            body["stream"] = True
        if self.offer == "schema":
            del body["tools"]
        if self.habits.needs_cache_marks and "cache_control" not in self.habits.dropped:
            self.optional |= {"cache_control"} - extra.keys()
            _mark_for_cache(body, request, "moving mark" not in self.habits.dropped)
        if isinstance(own := extra.get("tools"), list) and "tools" in body:
            extra = {**extra, "tools": body["tools"] + own}
        body = merged(body, extra)
        given = body.get("tool_choice")
        kind = given.get("type") if isinstance(given, dict) else given
        if kind not in _FREE_CHOICES and (_has_called(request) or "tools" not in body):
            del body["tool_choice"]
        if (names := forced(request)) and self.takes("tool_choice"):
            is_any = request.model.tool_choice in _ANY_TOOL
            name = next(n for n, wire in self.toolbox.tools.items() if wire.tool.name in names)
            body["tool_choice"] = self.of_choice(None if is_any else name)
        return body

    def takes(self, *names: str) -> bool:
        """Whether to write an optional field, which a refusal may call by any of these names."""
        if is_taken := self.habits.dropped.isdisjoint(names):
            self.optional.update(names)
        return is_taken

    @property
    def schema(self) -> Json:
        return None if self.request.output == STRING else encoding(self.request.output).schema

    @property
    def format(self) -> str:
        """How the server is to enforce the schema."""
        if self.offer == "tools" or self.request.output == STRING:
            return "none"
        if self.habits.format == "json_schema" and self.request.output in self.habits.unenforced:
            return "json_object"
        return self.habits.format

    def system_prompt(self) -> str:
        """Thinking and the cache need it constant within a conversation."""
        parts = [self.request.model.prompt]
        if schema := self.schema:
            order = "Give your final answer as JSON alone, fitting this JSON Schema:"
            parts.append(f"{order}\n{dumps(schema)}")
        return "\n\n".join(part for part in parts if part.strip())

    def open_turn(self) -> Turn:
        """The turn under way. Most servers need the reasoning behind its calls."""
        return with_replies(self.request.turn, detached=False)

    def conversation(self) -> Iterator[Json]:
        for message in chain(*reversed(self.request.history), self.open_turn()):
            if isinstance(message, str):
                yield {"role": "user", "content": not_blank(message)}
            elif isinstance(message, Reply):
                yield from self.of_reply(message)
            elif isinstance(message, tuple):
                yield from self.of_results(message)
            else:
                yield {"role": "user", "content": self.content(files_of(message), message.text)}

    def content(self, files: list[File], words: str) -> str | list[Json]:
        """Each file after its name, then `words`. Texts alone are one string, as all take that."""
        pieces: list[Json] = []
        for file in files:
            if file._is_text:
                text = file.data.decode("utf-8-sig")
                pieces.append(f"<file name={dumps(file.name)}>\n{text}\n</file>")
            else:
                pieces += f"File {dumps(file.name)}:", self.of_file(file)
        pieces += [words] * bool(words)
        if all(isinstance(piece, str) for piece in pieces):
            return "\n\n".join(pieces)
        return [{"type": self.text_type, "text": p} if isinstance(p, str) else p for p in pieces]

    # Building the reply.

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
        name = self.model or model_name(model)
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
            return attrs.evolve(reply, fault=BROKEN_ARGUMENTS)
        if not calls:
            return reply
        self._make_ids_unique(calls)
        pairs = zip(calls, arguments, strict=True)
        made = tuple(self.toolbox.read(call.id, call.name, given) for call, given in pairs)
        return attrs.evolve(reply, stop="tools", tool_calls=made)

    def _make_ids_unique(self, calls: list[RawCall]) -> None:
        earlier = (m for m in messages(self.request) if isinstance(m, Reply))
        taken = {call.id for reply in earlier for call in reply.tool_calls}
        for call in calls:
            number = len(taken)
            while not call.id or call.id in taken:
                # Nine letters and digits are the one form that every server takes.
                call.id, number = f"call{number:05}", number + 1
            taken.add(call.id)


def forced(request: ModelCall) -> list[str]:
    """The tools of which the reply must call one. After a call it is free, or it could not end."""
    choice, names = request.model.tool_choice, [tool.name for tool in request.tools]
    if choice in (None, "auto") or _has_called(request):
        return []
    if not (chosen := [name for name in names if choice in (name, *_ANY_TOOL)]):
        known = ", ".join(names) or "none"
        raise RunError(f"tool_choice is {preview(choice)}, but the agent's tools are {known}")
    return chosen


def _has_called(request: ModelCall) -> bool:
    return any(isinstance(m, Reply) and m.tool_calls and not m.fault for m in request.turn)


def _mark_for_cache(body: dict[str, Json], request: ModelCall, takes_moving_mark: bool) -> None:
    """A write costs more than plain input, so a mark goes only where a later request can read it.

    All marks are alike, as a long-lived one may not follow a short-lived one.
    """
    extra = request.model.extra
    given = extra.get("cache_control", {})
    is_by_hand = '"cache_control"' in dumps([extra.get("tools"), extra.get("system")])
    if is_by_hand or not isinstance(given, dict):
        return
    mark = {"cache_control": {"type": "ephemeral", **given}}

    def mark_end(holder: dict[str, Json], field: str) -> None:
        blocks = holder[field]
        *earlier, last = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        holder[field] = [*earlier, last | mark]

    # These serve the conversations that share only their prompt, or only their tools.
    sent = body.get("messages")
    if "system" in body:
        mark_end(body, "system")
    elif sent and sent[0]["role"] == "system":
        mark_end(sent[0], "content")
    if "tools" in body and request.model.provider == "anthropic":
        mark_end(body, "tools")
    if request.is_last() and not (given or "tools" in body or extra.get("tools")):
        return
    if takes_moving_mark:
        body |= mark
    elif sent and sent[-1]["role"] != "assistant":
        mark_end(sent[-1], "content")


def not_blank(text: str) -> str:
    return text if text.strip() else "(empty)"


def effort(model: Model) -> str | None:
    """The effort for a model that takes no thinking budget: as set, or nearest to the budget."""
    budget = model.thinking_budget
    if model.effort or budget is None:
        return model.effort
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def merged(body: Mapping[str, Json], extra: Mapping[str, Json]) -> dict[str, Json]:
    """Lay `extra` over `body`, object by object. A null removes its field."""
    whole = dict(body)
    for name, value in extra.items():
        if value is None:
            whole.pop(name, None)
        elif isinstance(value, dict) and isinstance(whole.get(name), dict):
            whole[name] = merged(whole[name], value)
        else:
            whole[name] = value
    return whole
