"""The form of request that one model at one endpoint takes, as learnt from its refusals.

Only what this library chose is ever adapted. A refusal of the user's own setting is an error.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import Any, Literal

import attrs
import trio

from .._types import Json, Type
from ..door import ModelCall
from .address import is_length_given
from .attachments import has_tool_files, without_tool_files
from .decoder import Decoder
from .habits import number_in, saying
from .size import prompt_bound

_SHORTEST = 16  # tokens of reply
_MEMORY = 5  # minutes

_LESSONS: dict[str, Callable[[Any], str]] = {
    "api": "to the {} API".format,
    "length_field": "with {}".format,
    "format": "with the response format {}, and the schema in the prompt".format,
    "unenforced": lambda _: "with this schema in the prompt, and not enforced",
    "dropped": lambda names: f"without {', '.join(sorted(names))}",
    "streams": lambda streams: "with streaming" if streams else "without streaming",
    "longest_reply": "with max_tokens of at most {}".format,
    "context": "with room for a context of {} tokens".format,
}


@attrs.frozen
class Dialect:
    api: Literal["chat", "responses"] = "chat"
    length_field: str = "max_tokens"
    format: Literal["json_schema", "json_object", "none"] = "json_schema"
    unenforced: frozenset[Type] = frozenset()  # types whose schemas it has refused
    dropped: frozenset[str] = frozenset()  # optional fields that it has refused
    streams: bool | None = None  # if it takes only the one way
    longest_reply: int | None = None
    context: int | None = None  # tokens of prompt and reply together
    # These two are never remembered: one prompt's refusal must not cut what another run sends.
    room: int | None = None  # for the reply to this prompt
    is_blind: bool = False  # so a tool's images are left out. The user's own never are

    def format_of(self, request: ModelCall) -> str:
        if self.format == "json_schema" and request.output in self.unenforced:
            return "json_object"
        return self.format

    def fit(self, asked: ModelCall, granted: ModelCall) -> ModelCall:
        """Shorten the default length of a reply, and leave out what the server does not take."""
        if self.is_blind:
            granted = without_tool_files(granted)
        if is_length_given(asked.model):
            return granted
        length = self.longest_reply or granted.model.max_tokens
        if self.room is not None:
            length = min(length, self.room)
        elif self.context is not None:  # the bound can be far too high; a refusal gives the truth
            length = min(length, max(self.context - prompt_bound(asked), self.context // 2))
        if length >= granted.model.max_tokens:
            return granted
        return attrs.evolve(granted, model=attrs.evolve(granted.model, max_tokens=length))


@attrs.define(eq=False, repr=False)
class Lessons:
    """What one model's refusals have taught. It is forgotten, as the fault may have passed."""

    _dialect: Dialect | None = None
    _until: float = 0

    def recall(self) -> Dialect | None:
        return self._dialect if self._dialect and trio.current_time() < self._until else None

    def learn(self, dialect: Dialect, usual: Dialect, cause: str) -> None:
        """Keep a dialect that has worked. `cause` says who refused what."""
        dialect = attrs.evolve(dialect, room=None, is_blind=False)
        if (known := self.recall()) is None:  # a further lesson does not prolong the earlier ones
            known, self._until = usual, trio.current_time() + 60 * _MEMORY
        self._dialect = dialect
        was, now = (attrs.asdict(each, recurse=False) for each in (known, dialect))
        if changes := [_LESSONS[k](v) for k, v in now.items() if k in _LESSONS and v != was[k]]:
            message = "%s; for up to %d minutes, requests go %s"
            logging.getLogger("plumb").warning(message, cause, _MEMORY, " and ".join(changes))


@attrs.frozen(eq=False, repr=False)
class Attempt:
    """One request in one dialect, and the decoder of its reply."""

    path: str
    body: dict[str, Json]
    decoder: Decoder
    has_format: bool
    optional: frozenset[str]  # fields in it that the call can do without

    @property
    def is_streamed(self) -> bool:
        return "stream" in self.body


def adapted(dialect: Dialect, asked: ModelCall, attempt: Attempt, refusal: str) -> Dialect | None:
    """The dialect to try next, if the refusal names something that may be changed."""
    refusal = refusal[:10_000].lower()
    is_not_taken = saying("not_taken").search(refusal)
    may_switch = asked.model.provider == "openai" and asked.model.api is None
    if may_switch and dialect.api == "chat" and saying("responses").search(refusal):
        return attrs.evolve(dialect, api="responses")
    if dialect.streams is None and saying("no_stream" if attempt.is_streamed else "stream").search(
        refusal
    ):
        return attrs.evolve(dialect, streams=not attempt.is_streamed)
    if saying("blind").search(refusal):
        if dialect.is_blind or not has_tool_files(asked):
            return None
        message = "%s takes no images, so it is told only the size of those in tools' results"
        logging.getLogger("plumb").warning(message, asked.model.model or "the model")
        return attrs.evolve(dialect, is_blind=True)
    if "tool_choice" in attempt.optional and re.search("tool[_ ]choice", refusal):
        return attrs.evolve(dialect, dropped=dialect.dropped | {"tool_choice"})
    named = {name for name in attempt.optional if re.search(rf"\b{re.escape(name)}\b", refusal)}
    if named and is_not_taken:
        if saying("no_moving_mark").search(refusal) and "moving mark" not in dialect.dropped:
            named = {"moving mark"}
        return attrs.evolve(dialect, dropped=dialect.dropped | named)
    is_chat = attempt.path.endswith("/completions")
    if is_chat and is_not_taken and dialect.length_field in refusal and "too large" not in refusal:
        (other,) = {"max_tokens", "max_completion_tokens"} - {dialect.length_field}
        return attrs.evolve(dialect, length_field=other)
    if saying("length").search(refusal) and not is_length_given(asked.model):
        least = _SHORTEST + (asked.model.thinking_budget or 0)
        if shorter := _shortened(dialect, attempt.decoder.request.model.max_tokens, least, refusal):
            return shorter
    if attempt.has_format and saying("format").search(refusal):
        if dialect.format_of(asked) == "json_object":
            return attrs.evolve(dialect, format="none")
        if saying("this_schema").search(refusal):
            return attrs.evolve(dialect, unenforced=dialect.unenforced | {asked.output})
        return attrs.evolve(dialect, format="json_object")
    return None


def _shortened(dialect: Dialect, sent: int, least: int, refusal: str) -> Dialect | None:
    context, prompt = number_in(refusal, "context_size"), number_in(refusal, "prompt_size")
    if context and (prompt or "context" in refusal):
        room = min(sent - 1, context - prompt if prompt else context // 2)
        if dialect.room is not None or not prompt:  # the server counts only part of the prompt
            room = min(room, sent // 2)
        return attrs.evolve(dialect, context=context, room=room) if room >= least else None
    if saying("too_long").search(refusal):
        words = re.sub(r'"\w*(code|status|id)": ?("[^"]*"|\d+)', "", refusal)
        numbers = map(int, re.findall(r"(?<![\w.-])\d{3,9}(?![\w-])", words))
        longest = max((number for number in numbers if number < sent), default=sent // 2)
        return attrs.evolve(dialect, longest_reply=longest) if longest >= least else None
    return None
