"""What becomes of a refused request: another form of it, or else a smaller conversation.

Only what this library chose is ever adapted. A refusal of the user's own setting is an error.
"""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._types import with_files
from ..door import ModelCall, Reply, ToolResult
from .address import is_length_given
from .attempt import Attempt
from .conversation import files_of, may_trim, messages, with_results
from .habits import Habits, number_in, saying
from .size import prompt_bound

MEMORY = 300  # seconds

_SHORTEST = 16  # tokens of reply
_LESSONS: dict[str, Callable[[Any], str]] = {
    "api": "to the {} API".format,
    "length_field": "with {}".format,
    "format": "with the response format {}, and the schema in the prompt".format,
    "unenforced": lambda _: "with this schema in the prompt, and not enforced",
    "dropped": lambda names: f"without {', '.join(sorted(names))}",
    "streams": lambda streams: "with streaming" if streams else "without streaming",
    "longest_reply": "with max_tokens of at most {}".format,
    "stated_context": "with room for a context of {} tokens".format,
}


class Lessons:
    """What one model's refusals have taught. It is forgotten, as the fault may have passed."""

    slow_until = -math.inf  # its replies are streamed until then
    _until = -math.inf
    _learnt: Habits

    def recall(self, usual: Habits) -> Habits:
        return self._learnt if trio.current_time() < self._until else usual

    def learn(self, habits: Habits, usual: Habits, cause: str) -> None:
        """Keep habits that have worked. `cause` says who refused what."""
        if (known := self.recall(usual)) is usual:  # a further lesson does not prolong the others
            self._until = trio.current_time() + MEMORY
        self._learnt = attrs.evolve(habits, room=None, is_blind=False)
        was, now = (attrs.asdict(each, recurse=False) for each in (known, habits))
        if changes := [words(now[k]) for k, words in _LESSONS.items() if now[k] != was[k]]:
            message = "%s; for up to %d minutes, requests go %s"
            logging.getLogger("plumb").warning(message, cause, MEMORY // 60, " and ".join(changes))


def fitted(habits: Habits, asked: ModelCall, granted: ModelCall) -> ModelCall:
    """Shorten the default length of a reply, and leave out what the server does not take."""
    if habits.is_blind:
        turn, *history = (with_results(t, _as_printed) for t in (granted.turn, *granted.history))
        granted = attrs.evolve(granted, turn=turn, history=history)
    length = habits.longest_reply or granted.model.max_tokens
    if habits.room is not None:
        length = min(length, habits.room)
    elif context := habits.stated_context:  # the bound can be far too high; a refusal is exact
        length = min(length, max(context - prompt_bound(asked), context // 2))
    if length >= granted.model.max_tokens or is_length_given(asked.model):
        return granted
    return attrs.evolve(granted, model=attrs.evolve(granted.model, max_tokens=length))


def _as_printed(result: ToolResult) -> ToolResult:
    shown = with_files(result.content, lambda file: file if file._is_text else dict(file))
    return attrs.evolve(result, content=shown)


def adapted(asked: ModelCall, attempt: Attempt, refusal: str) -> Habits | None:
    """The habits to try next, if the refusal names something that may be changed."""
    habits, refusal = attempt.habits, refusal[:10_000].lower()
    is_chat = attempt.path == "/chat/completions"

    def says(meaning: str) -> bool:
        return bool(saying(meaning).search(refusal))

    if is_chat and asked.model.api is None and says("responses"):
        return attrs.evolve(habits, api="responses")
    if habits.streams is None and says("no_stream" if attempt.is_streamed else "stream"):
        return attrs.evolve(habits, streams=not attempt.is_streamed)
    if says("blind"):
        if habits.is_blind or not files_of(*(m for m in messages(asked) if isinstance(m, tuple))):
            return None
        message = "%s takes no images, so it is told only the size of those in tools' results"
        logging.getLogger("plumb").warning(message, asked.model.model or "the model")
        return attrs.evolve(habits, is_blind=True)
    if "tool_choice" in attempt.optional and re.search("tool[_ ]choice", refusal):
        return attrs.evolve(habits, dropped=habits.dropped | {"tool_choice"})
    named = {name for name in attempt.optional if re.search(rf"\b{re.escape(name)}\b", refusal)}
    if named and says("not_taken"):
        if says("no_moving_mark") and "moving mark" not in habits.dropped:
            named = {"moving mark"}
        return attrs.evolve(habits, dropped=habits.dropped | named)
    names_length = habits.length_field in refusal and "too large" not in refusal
    if is_chat and names_length and says("not_taken"):
        (other,) = {"max_tokens", "max_completion_tokens"} - {habits.length_field}
        return attrs.evolve(habits, length_field=other)
    if says("length") and not is_length_given(asked.model):
        least = _SHORTEST + (asked.model.thinking_budget or 0)
        if shorter := _shortened(habits, attempt.request.model.max_tokens, least, refusal):
            return shorter
    if attempt.format != "none" and says("format"):
        if attempt.format == "json_object":
            return attrs.evolve(habits, format="none")
        if says("this_schema"):
            return attrs.evolve(habits, unenforced=habits.unenforced | {asked.output})
        return attrs.evolve(habits, format="json_object")
    return None


def _shortened(habits: Habits, sent: int, least: int, refusal: str) -> Habits | None:
    context, prompt = number_in(refusal, "context_size"), number_in(refusal, "prompt_size")
    if context and (prompt or "context" in refusal):
        room = min(sent - 1, context - prompt if prompt else context // 2)
        if habits.room is not None or not prompt:  # the server counts only part of the prompt
            room = min(room, sent // 2)
        return attrs.evolve(habits, stated_context=context, room=room) if room >= least else None
    if saying("too_long").search(refusal):
        words = re.sub(r'"\w*(code|status|id)": ?("[^"]*"|\d+)', "", refusal)
        numbers = map(int, re.findall(r"(?<![\w.-])\d{3,9}(?![\w-])", words))
        longest = max((number for number in numbers if number < sent), default=sent // 2)
        return attrs.evolve(habits, longest_reply=longest) if longest >= least else None
    return None


def turned_away(request: ModelCall, refusal: str, message: str, room: int | None) -> Reply | None:
    """The reply that asks for a change, if the refusal names something that can give way.

    `room` is for a shorter reply, if that would do. It is taken while it leaves a fair share.
    """
    meanings = "overflow", "too_large", "images", "stale"
    overflow, too_large, images, stale = (saying(m).search(refusal[:10_000]) for m in meanings)
    if stale and any(isinstance(m, Reply) and m.native is not None for m in messages(request)):
        return Reply("", "stale", fault=message)
    if (images or too_large) and any(file._is_image for file in files_of(*messages(request))):
        return Reply("", "images", fault=message)
    if not ((overflow or too_large) and may_trim(request)):
        return None
    size = number_in(refusal, "context_size") or 0
    has_little_to_lose = not request.history and len(request.turn) <= 3
    if room is not None and (has_little_to_lose or 4 * room >= size):
        return None
    return Reply("", "full", fault=message, context=size)
