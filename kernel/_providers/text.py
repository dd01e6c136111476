"""Values as the text that a model reads, and a model's text as a value."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

import attrs
import msgspec

from .._types import STRING, Json, Type, checker
from ..door import Reply, ToolResult

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n(.*)```", re.DOTALL)
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = r"(?<![:\w])(?://.*|/\*(?s:.*?)(?:\*/|\Z))"
# What matters in prose. Each repeat ends where the next token could begin, so a search is linear.
_IN_PROSE = re.compile(
    rf"""
      ^[ \t]*+(?:```(?:json)?[ \t]*+)?
      (?P<scalar> {_STRING} | -?\d[\d.eE+-]*+ | true | false | null ) [ \t]*+(?:```)?[ \t\r]*+$
    | (?P<member> (?:^|,)[ \t]*+ (?:{_STRING}|'\w++') [ \t]*+:\s*+ (?:["'\[{{\d-]|true|false|null) )
    | (?<!\S){_COMMENT} | [:;]-[\[\]{{}}](?!\S)  # or a smiley
    | \[[\w.-]++,\ ?[\w.-]++\) | \([\w.-]++,\ ?[\w.-]++\]  # an interval
    | (?P<value>  # a bracket, and then what may begin an item or a key, in any notation
        [\[{{] \s*+ (?: ["'\u201c\u2018\[\]{{}}(/\#\\\d<.+-] | [\w$.-]++(?:\ \w++)?\s*+[:=,\]] )
      | \( \s*+ (?: ["'] | \w++= | [\w.-]++,\s*+["'\[{{\d] )
      | ^[\[{{]  # or any that begins a line
    )
    | (?P<open> [\[{{] )
    | (?P<close> [\]}}] )
    """,
    re.VERBOSE | re.MULTILINE,
)
# What matters in a value: brackets, and the strings and comments that may hide some.
_IN_VALUE = re.compile(
    rf"""
      "(?:[^"\\]|\\(?s:.)?)*+"?
    | (?<=[\[{{(,:=/\n]) [ \t]*+ '(?:[^'\\]|\\(?s:.)?)*+'?  # elsewhere it is an apostrophe
    | {_COMMENT} | (?<=\s)\#(?!\d).*
    | [\[\]{{}}()]
    """,
    re.VERBOSE,
)
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_NEXT_ITEM = re.compile(r"""\s*+,\s*+(?=["'\[{)\d])""")
_LAST_ITEM = re.compile(r"""(?:["'\]},\d\n]|true|false|null) *\Z""")


def dumps(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def result_text(result: ToolResult) -> str:
    content = result.content
    return content if isinstance(content, str) and content.strip() else dumps(content)


def loads(text: str) -> Json:
    """Parse strict JSON, or raise `ValueError`."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)


def read_reply(reply: Reply, type: Type) -> Json:
    """Return the output in a final reply, or raise `ValueError` with a message for the model."""
    if reply.fault:
        raise ValueError(reply.fault)
    if type == STRING:
        return reply.text
    text = reply.text.strip()
    if not text.startswith(("{", "[", '"')) and (fence := _FENCE.search(text)):
        text = fence[1]
    try:
        value = loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    return checker(type)(value)


def with_value(reply: Reply, type: Type, decode: Callable[[Json], Json] = lambda v: v) -> Reply:
    """Reduce the text of a typed reply to the plain JSON of the one value in it that fits.

    This happens before a reply is recorded, and never when one is read back: a journal's replay
    must reject the replies that its run rejected.
    """
    fitting: dict[bytes, Json] = {}
    text = reply.text.strip()
    pieces, fault = [text], ""
    try:
        loads(text)
    except ValueError:
        pieces = _outermost(text) or pieces
    for piece in pieces:
        try:
            candidate = loads(piece)
        except ValueError as error:
            fault = fault or f"it is not JSON ({error})"
            continue
        with suppress(RecursionError):
            value = decode(candidate)
            try:
                fitting[msgspec.json.encode(checker(type)(value), order="sorted")] = value
            except ValueError as misfit:
                fault = str(misfit)
    if len(fitting) > 1:
        return attrs.evolve(reply, fault=f"it holds {len(fitting)} different answers, not one")
    for value in fitting.values():
        return attrs.evolve(reply, text=dumps(value))
    return attrs.evolve(reply, fault=fault)


def _outermost(text: str) -> list[str]:
    """What stands in brackets, or alone on a line, and is no part of a larger value.

    A value may be malformed or cut off at either end. Then it hides all that it may hold.
    """
    pieces: list[str] = []
    opened: list[int] = []  # for each open bracket that may be prose, how many pieces precede it
    position, next_item = 0, None
    while (token := _IN_PROSE.search(text, position)) and not token["member"]:
        start, position = token.span()
        if token["scalar"]:
            pieces.append(token["scalar"])
        elif token["value"]:
            position = _end_of_brackets(text, start)
            follows_item = next_item is not None and next_item.end() == start
            next_item = _NEXT_ITEM.match(text, position)
            if not (follows_item or next_item):
                pieces.append(text[start:position])
        elif token["open"]:
            opened.append(len(pieces))
        elif token["close"] and opened:
            del pieces[opened.pop() :]
        elif token["close"] and _LAST_ITEM.search(text, max(0, start - 20), start):
            pieces.clear()
    return pieces


def _end_of_brackets(text: str, start: int) -> int:
    """Where the bracket at `start` closes, or else the end of the text."""
    expected = []
    for token in _IN_VALUE.finditer(text, start):
        if token[0] in _CLOSERS:
            expected.append(_CLOSERS[token[0]])
        elif token[0] == expected[-1]:
            expected.pop()
        if not expected:
            return token.end()
    return len(text)
