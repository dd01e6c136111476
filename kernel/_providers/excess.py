"""The refusals that only a change to the conversation can mend. They go to the agent as replies."""

from __future__ import annotations

from itertools import chain

from ..door import ModelCall, Reply
from .attachments import files_of
from .habits import number_in, saying


def is_of_conversation(refusal: str) -> bool:
    return any(saying(meaning).search(refusal) for meaning in _MEANINGS)


_MEANINGS = "overflow", "too_large", "images", "stale"


def may_trim(request: ModelCall) -> bool:
    return request.model.context != "fail" and bool(request.history or request.turn[1:])


def turned_away(request: ModelCall, refusal: str, message: str, room: int | None) -> Reply | None:
    """The reply that asks for a change, if the refusal names something that can give way.

    `room` is for a shorter reply, if that would do. It is taken while it leaves a fair share.
    """
    overflow, too_large, images, stale = (saying(m).search(refusal[:10_000]) for m in _MEANINGS)
    messages = [*chain(*request.history, request.turn)]
    if stale and any(isinstance(m, Reply) and m.native is not None for m in messages):
        return Reply("", "stale", fault=message)
    if (images or too_large) and any(file._is_image for m in messages for file in files_of(m)):
        return Reply("", "images", fault=message)
    if not ((overflow or too_large) and may_trim(request)):
        return None
    size = number_in(refusal, "context_size") or 0
    has_little_to_lose = not request.history and len(request.turn) <= 3
    if room is not None and (has_little_to_lose or 4 * room >= size):
        return None
    return Reply("", "full", fault=message, context=size)
