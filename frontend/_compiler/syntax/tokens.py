"""Cuts source into words, numbers, strings and signs.

Lark's own lexers are not used: they match a keyword at the start of a longer word, and `\\w`
leaves out the vowel marks of many scripts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..diagnostics import CompileError, Source, Span, error

STAGES = ("map", "filter", "initial", "buffer", "each", "race", "with", "try")
BARE_STAGES = ("id", "copy", "discard", "merge", "barrier")
BODIES = ("agent", "python", "human", "tool")
RESERVED = frozenset({"let", "spawn", *STAGES, *BARE_STAGES})

_LETTER = r"(?:\w|[^\x00-\x7f\s→⊗])"
_TOKEN = re.compile(
    rf"""
      (?P<SPACE>    \s+ | \#[^\n]* | \(\*.*?\*\) )
    | (?P<NUMBER>   [0-9]++ (?:\.[0-9]++)? (?:[eE][+-]?[0-9]++)? (?!{_LETTER}) )
    | (?P<NAME>     {_LETTER}++ )
    | (?P<STRING>   "{{3}}.*?"{{3}}(?!") | (?!"{{3}}) "(?:[^"\\\n]|\\[^\n])*+" )
    | (?P<UNCLOSED> \(\* | "{{3}} | " )
    | (?P<SIGN>     \.\.\. | -> | [=!<>]= | && | \|\| | \?\? | [-+*/%=<>!?|.,:;@()\[\]{{}}→⊗] )
    | (?P<STRAY>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_UNCLOSED = {
    "(*": ("comment", "end it with `*)`"),
    '"""': ("string", 'end it with `"""`'),
    '"': ("string", 'end it with `"` on this line, or use `"""` for several lines'),
}
_STRAY = {
    **dict.fromkeys("'`\u2018\u2019\u201c\u201d", 'a string goes between plain double quotes: "'),
    "&": "write `&&` or `and`",
    "\0": "save the file as UTF-8",
    "\u2026": "write three plain dots",
}


class Lexeme(str):
    __slots__ = ("span", "type")
    type: str  # its terminal in the grammar
    span: Span


def lexeme(kind: str, span: Span) -> Lexeme:
    token = Lexeme(span.text)
    token.type, token.span = kind, span
    return token


def tokens(source: Source, start: int) -> Iterator[Lexeme]:
    for match in _TOKEN.finditer(source.text, start):
        kind, text = str(match.lastgroup), match.group()
        if kind == "SPACE":
            continue
        span = Span(source, *match.span())
        if kind == "UNCLOSED":
            what, hint = _UNCLOSED[text]
            raise error("syntax", f"this {what} never ends", span, hint)
        if kind == "STRAY" or (kind == "NAME" and not f"_{text}".isidentifier()):
            raise _stray(span)
        yield lexeme(kind, span)


def _stray(word: Span) -> CompileError:
    at, sign = next((i, c) for i, c in enumerate(word.text) if not f"_{c}".isidentifier())
    span = Span(word.source, word.start + at, word.start + at + 1)
    message = f"unexpected character `{sign}` (U+{ord(sign):04X})"
    return error("syntax", message, span, _STRAY.get(sign, ""))
