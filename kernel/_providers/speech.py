"""A reply's text and thinking as they arrive. A leading `<think>` block is thinking."""

from __future__ import annotations

import codecs
import math
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

import trio

from .._events import Kind, Voice

Piece: TypeAlias = tuple[Kind, str]

_OPEN, _CLOSE = "<think>", "</think>"


def whole_characters(text: str) -> str:
    """Join the surrogate pairs that a stream split between events, and replace lone halves."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Splitter:
    """Sorts pieces into text and thinking. It holds back what may be the start of a tag."""

    def __init__(self) -> None:
        self._state: Literal["start", "inside", "after", "text"] = "start"
        self._held = ""
        decoder = codecs.getincrementaldecoder("utf-16-le")  # it holds half a surrogate pair back
        self._joiners = {"text": decoder("replace"), "thinking": decoder("replace")}

    def feed(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for kind, text in pieces:
            if (joiner := self._joiners[kind]).buffer or not text.isascii():
                text = joiner.decode(text.encode("utf-16-le", "surrogatepass"))
            is_sorted = kind == "thinking" or self._state == "text"
            for piece in [(kind, text)] if is_sorted else self._split(text):
                if piece[1]:
                    yield piece

    def flush(self) -> Iterator[Piece]:
        if rest := self._held + self._joiners["text"].decode(b"", final=True):
            yield "thinking" if self._state == "inside" else "text", rest

    def _split(self, text: str) -> Iterator[Piece]:
        text, self._held = self._held + text, ""
        if self._state == "start":
            if (start := text.lstrip()).startswith(_OPEN):
                self._state, text = "inside", start.removeprefix(_OPEN)
            elif _OPEN.startswith(start):
                self._held = text
                return
            else:
                self._state = "text"
        if self._state == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "after"
            elif "<" in thought and _CLOSE.startswith(tail := thought[thought.rindex("<") :]):
                thought, self._held = thought.removesuffix(tail), tail
            yield "thinking", thought
        if self._state == "after" and (text := text.lstrip()):
            self._state = "text"
        yield "text", text


class Narrator:
    """Passes the pieces of one request after another to a listener, if there is one."""

    def __init__(self, listener: Voice | None) -> None:
        self._listener = listener
        self.seconds = 0.0  # for which the listener has held the call back
        self._has_spoken = False
        self._pieces: list[Piece] | None = None  # of the request in hand, which `tell` takes up

    async def tell(
        self, pieces: list[Piece], timeout: trio.CancelScope, *, is_whole: bool = False
    ) -> None:
        """Pass on what is new in `pieces`. A slow listener uses none of the timeout."""
        if pieces is not self._pieces:
            self._pieces, self._told, self._splitter = pieces, 0, Splitter()
        new, self._told = [*self._splitter.feed(pieces[self._told :])], len(pieces)
        if is_whole:
            new += self._splitter.flush()
        if new and self._listener is not None:
            self._has_spoken = True
            start, deadline, timeout.deadline = trio.current_time(), timeout.deadline, math.inf
            for piece in new:
                await self._listener.hear(*piece)
            self.seconds += (held := trio.current_time() - start)
            timeout.deadline = deadline + held

    def retract(self) -> None:
        if self._has_spoken and self._listener is not None:
            self._has_spoken = False
            self._listener.retract()


def split_thinking(text: str) -> tuple[str, str]:
    """Return the leading `<think>` block of a whole text, and the rest."""
    if not (start := text.lstrip()).startswith(_OPEN):
        return "", text
    thought, _, rest = start.removeprefix(_OPEN).partition(_CLOSE)
    return thought.strip(), rest.lstrip()
