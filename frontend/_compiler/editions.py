"""Migrates a stored program, so that it means what it did when it was recorded."""

from __future__ import annotations

from collections import ChainMap
from functools import partial
from typing import Any

import attrs

from .diagnostics import CompileError, Source
from .syntax import tree
from .syntax.tokens import Lexeme, tokens

EDITION = 3


def respaced(text: str) -> str:
    """The text of edition 1 or 2, with each bracket that starts a chain set apart as it is today.

    There, a bracket could touch a name and still start a chain: if the name was a stream or a
    process without parameters, or if the bracket held a sign of a chain. And a process named
    `matched` or `arrival` hid that kind of barrier.
    """
    try:
        words = [word for word in tokens(Source("", text), 0) if word.type != "F_TEXT"]
    except CompileError:  # the parser reports it
        return text
    added: dict[int, str] = {}
    for start, end, is_plain in _brackets_in_bodies(words):
        head = start - 3 if words[start - 2] == "." else start - 1
        name, inside = words[head], words[start + 1 : end]
        if name == "barrier" and inside and inside[0] in ("matched", "arrival"):
            if is_plain.get(inside[0]) or inside[1:2] == ["."]:
                added |= {start: " (", end: ")"}
        elif words[head - 1] == "spawn":
            if is_plain.get(name) and words[end + 1 : end + 2] == ["("]:
                added[end + 1] = " "
        elif is_plain.get(name) or (name == "barrier" and inside) or {";", "⊗", "@"} & {*inside}:
            added[start] = "" if words[start].before else " "
    for at in sorted(added, reverse=True):
        text = text[: words[at].span.start] + added[at] + text[words[at].span.start :]
    return text


def _brackets_in_bodies(words: list[Lexeme]) -> list[tuple[int, int, ChainMap[str, bool]]]:
    """Each pair of round brackets right inside braces, and which names are plain there."""
    found: list[tuple[int, int, ChainMap[str, bool]]] = []
    unclosed: list[int] = []
    is_plain, streams = ChainMap[str, bool](), list[Lexeme]()
    for at, word in enumerate(words):
        if word in ("(", "{"):
            unclosed.append(at)
        if word == "{":
            is_plain, streams = is_plain.new_child(dict.fromkeys(streams, True)), []
        elif word in (")", "}") and unclosed:
            start = unclosed.pop()
            if words[start] == "{":
                is_plain = is_plain.parents
            elif words[start - 1] == "plumb" and words[at + 1 : at + 2] == ["{"]:
                streams = words[start + 1 : at : 2]
            elif unclosed and words[unclosed[-1]] == "{":
                found.append((start, at, is_plain))
        if at > 1 and words[at - 2] == "let" and word in (":", "<", "("):
            is_plain[words[at - 1]] = word == ":"
    return found


def migrated(part: Any, edition: int) -> Any:
    """A syntax tree of edition 1 or 2, in today's language.

    There, a negative index fails. In edition 1, a plain `barrier` pairs in order of arrival, and
    `matches` is Python's `re`.
    """
    match part:
        case tree.Stage(span, "barrier", ()) if edition == 1:
            arrival = tree.Argument(span, None, tree.Variable(span, "arrival"))
            part = attrs.evolve(part, arguments=(arrival,))
        case tree.Call(_, tree.Name(span, "matches"), (_, _)) if edition == 1:
            part = attrs.evolve(part, function=tree.Name(span, "matches (re)"))
        case tree.Index(span, target, index) if not isinstance(index, tree.Literal):
            part = tree.ForwardIndex(span, target, index, depth=part.depth)
    return tree.rebuilt(part, part.span, partial(migrated, edition=edition))
