"""Finds a typed answer in what a model wrote.

This happens before a reply is recorded, and never when one is read back: a journal's replay must
reject the replies that its run rejected.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import attrs
import msgspec

from .._types import Json, Type, checker
from ..door import Reply
from .text import dumps

_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:["\[\]{0-9-]|true|false|null)')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.?)*+"?|[\[\]{}]', re.DOTALL)
_FENCE = re.compile(r"^\s*```(?:json)?|```\s*$")


def with_value(reply: Reply, type: Type, decode: Callable[[Json], Json] = lambda v: v) -> Reply:
    """Reduce the text of a typed reply to the plain JSON of the one value in it that fits."""
    fitting: dict[bytes, Json] = {}
    misfits: list[str] = []
    for candidate in _values(reply.text):
        with suppress(RecursionError):
            value = decode(candidate)
            try:
                fitting[msgspec.json.encode(checker(type)(value), order="sorted")] = value
            except ValueError as misfit:
                misfits.append(str(misfit))
    if len(fitting) > 1:
        return attrs.evolve(reply, fault=f"it holds {len(fitting)} different answers, not one")
    for value in fitting.values():
        return attrs.evolve(reply, text=dumps(value))
    return attrs.evolve(reply, fault=misfits[-1]) if misfits else reply


def _values(text: str) -> Iterator[Json]:
    """The whole text; or else its outermost objects and lists, and scalars alone on a line."""
    with suppress(ValueError, RecursionError):
        yield msgspec.json.decode(text)
        return
    position = 0
    while True:
        opening = _OPENING.search(text, position)
        start = opening.start() if opening else len(text)
        lines = text[position:start].split("\n")[position > 0 : -1 if opening else None]
        position = _end_of_brackets(text, start)
        for candidate in *(_FENCE.sub("", line.strip()) for line in lines), text[start:position]:
            with suppress(ValueError, RecursionError):
                yield msgspec.json.decode(candidate)
        if opening is None:
            return


def _end_of_brackets(text: str, start: int) -> int:
    """Where the bracket at `start` closes. A part of a broken value is never taken for a whole."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth == 0:
            return token.end()
    return len(text)
