"""Keeps a conversation within what its model can take.

All of this follows from the conversation and the replies, so a replay makes the same requests.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import chain, count
from typing import TypeAlias

import attrs

from ..._providers import (
    cut,
    files_of,
    prompt_size,
    shrunk,
    weight,
    weight_of_settings,
    with_replies,
    with_results,
    with_room,
)
from ..._types import File, Json, with_files
from ..._util import History
from ...door import Attached, Message, ModelCall, ToolResult, Usage

_Turn: TypeAlias = tuple[Message, ...]
_Results: TypeAlias = tuple[ToolResult, ...]

_LONGEST_RESULT = 400_000  # bytes of text, unless the user states a context
_REMOVED = "[This result was removed to fit the context.]"


@attrs.define(eq=False, repr=False)
class Window:
    """The conversation of one request, while parts of it give way. It counts those that have."""

    request: ModelCall
    cut: int = 0
    results: int = 0
    exchanges: int = 0
    images: int = 0

    @property
    def lost(self) -> tuple[int, int, int, int]:
        return self.cut, self.results, self.exchanges, self.images

    def tokens(self) -> int:
        """An estimate. The server's last count is the best, but some count less than they got."""
        return max(prompt_size(self.request, bytes_per_token=3), self._weight() // 4)

    def fit(self, size: int | None) -> None:
        """Make room for a reply in a context of `size` tokens, and for many more to come.

        Each change spoils the server's prompt cache from there on, so changes are few and large.
        """
        model = self.request.model
        if model.context is None:
            self._cut_newest(_LONGEST_RESULT)
        if size is None:
            return
        room = size - min(with_room(model).max_tokens, size // (2 if model.is_length_given else 4))
        if (tokens := self.tokens()) <= room:
            return
        whole = self._weight() * room // tokens  # from here on, in bytes
        fixed = weight_of_settings(self.request) + weight(self.request.turn[0])
        free = max(whole - fixed, whole // 8)
        self._cut_newest(_share([weight((result,)) for result in self._newest()], free // 2))
        newest = sum(map(weight, self.request.turn[1:][-2:]))
        free -= newest
        self._remove_results(self._weight() - fixed - newest - free // 4, self._newest())
        if (older := self._weight() - fixed - newest) > free * 3 // 4:
            self._remove_exchanges(older - free // 2)

    def remove_newest(self) -> None:
        """The last resort, for a result that cannot be cut, such as a PDF."""
        self._remove_results(math.inf, ())

    def spare_images(self) -> None:
        """Shrink the large images. If there are none, leave out the older half, the task's last."""
        turns = self._turns()
        smaller = [self._with_images(turn, shrunk) for turn in turns]
        if smaller == turns:
            task, *steps = turns[-1]
            others = [*turns[:-1], tuple(steps)]
            total, seen = _count_images(*others), count()

            def left_out(file: File) -> File:
                if 2 * next(seen) >= (total or _count_images((task,))):
                    return file
                note = b"This image was left out: the server takes none so large, or no more."
                return File(file.name, "text/plain", note)

            smaller = [self._with_images(turn, left_out) for turn in others]
            smaller[-1] = ((task,) if total else self._with_images((task,), left_out)) + smaller[-1]
        self._set(smaller)

    def unsign(self) -> None:
        """Go on without what the server has signed: in earlier turns, or else in this one."""
        turns = self._turns()
        plain = [with_replies(turn, native=None) for turn in turns]
        self._set(plain if plain[:-1] == turns[:-1] else [*plain[:-1], turns[-1]])

    def _newest(self) -> _Results:
        return last if isinstance(last := self.request.turn[-1], tuple) else ()

    def _cut_newest(self, most: float) -> None:
        whole = self._newest()
        shorter = tuple(cut(result, most) for result in whole)
        if changed := sum(old is not new for old, new in zip(whole, shorter, strict=True)):
            self.cut += changed  # no reply has seen them, so none is detached
            self.request = attrs.evolve(self.request, turn=(*self.request.turn[:-1], shorter))

    def _remove_results(self, excess: float, spared: _Results) -> None:
        def removed(result: ToolResult) -> ToolResult:
            nonlocal excess
            stub = attrs.evolve(result, content=_REMOVED)
            if excess <= 0 or any(result is each for each in spared):
                return result
            if (saved := weight((result,)) - weight((stub,))) <= 0:
                return result
            excess -= saved
            self.results += 1
            return stub

        self._set([with_results(turn, removed) for turn in self._turns()])

    def _remove_exchanges(self, excess: int) -> None:
        """Earlier turns go first. Then this turn's replies go, each with what answered it."""
        *earlier, (task, *steps) = self._turns()
        pairs = [*zip(steps[::2], steps[1::2], strict=True)]
        gone = 0
        for exchange in chain(earlier, pairs[:-1]):
            if excess > 0:
                excess -= sum(map(weight, exchange))
                gone += 1
        self.exchanges += gone
        self._set([*earlier[gone:], (task, *chain(*pairs[max(0, gone - len(earlier)) :]))])

    def _with_images(self, turn: _Turn, change: Callable[[File], File]) -> _Turn:
        def image(file: File) -> Json:
            changed = change(file) if file._is_image else file
            self.images += changed is not file
            return changed

        def result(old: ToolResult) -> ToolResult:
            new = {file: image(file) for file in files_of(old)}
            return attrs.evolve(old, content=with_files(old.content, new.get)) if new else old

        if turn and isinstance(task := turn[0], Attached):
            turn = Attached(task.text, tuple(map(image, task.files))), *turn[1:]
        return with_results(turn, result)

    def _turns(self) -> list[_Turn]:
        return [*reversed(self.request.history), self.request.turn]

    def _weight(self) -> int:
        return weight_of_settings(self.request) + sum(map(weight, chain(*self._turns())))

    def _set(self, turns: list[_Turn]) -> None:
        if turns != self._turns():
            # A reply's signature, and its count of the prompt, were for the conversation as it was.
            *earlier, turn = (with_replies(turn, detached=True, usage=Usage()) for turn in turns)
            self.request = attrs.evolve(self.request, turn=turn, history=History(earlier[::-1]))


def _share(sizes: list[int], total: int) -> float:
    """The most that each may keep, if all together may keep `total`. The small ones keep all."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > total:
            return total // left
        total -= size
    return math.inf


def _count_images(*turns: _Turn) -> int:
    return sum(file._is_image for file in files_of(*chain(*turns)))
