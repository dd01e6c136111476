"""Cuts source into words, numbers, strings and signs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..diagnostics import CompileError, Source, Span, error
from .habits import write

STAGES = ("map", "filter", "initial", "buffer", "each", "race", "with", "try")
BARE_STAGES = ("id", "copy", "discard", "merge", "barrier")
BODIES = ("agent", "python", "human", "tool")
RESERVED = frozenset({"let", "spawn", *STAGES, *BARE_STAGES})
DECLARATIONS = ("let", "type", "const", "protocol", "use")
# In an expression, none of these can be a bare name.
EXPRESSION_WORDS = frozenset(
    {"true", "false", "null", "not", "and", "or", "if", "then", "else", "is", "for", "in"}
)
COMPARISONS = ("=", "==", "===", "!=", "!==", "<", "<=", ">", ">=", "is", "in")
CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}

# `\w` leaves out the vowel marks of many scripts.
LETTER = r"(?:\w|[^\x00-\x7f\s→⊗])"
_TOKEN = re.compile(
    rf"""
      (?P<SPACE>    \s+ | \#[^\n]* | \(\*.*?\*\) )
    | (?P<NUMBER>   [0-9]++ (?:\.[0-9]++)? (?:[eE][+-]?[0-9]++)? (?!{LETTER}) )
    | (?P<F_START>  f"{{3}} | f" )
    | (?P<NAME>     {LETTER}++ )
    | (?P<STRING>   "{{3}}.*?"{{3}}(?!") | (?!"{{3}}) "(?:[^"\\\n]|\\[^\n])*+" )
    | (?P<UNCLOSED> \(\* | "{{3}} | " )
    | (?P<SIGN>     \.\.\. | -> | [=!]==? | [<>]= | && | \|\| | \?\?
                  | [-+*/%=<>!?|&.,:;@()\[\]{{}}→⊗] )
    | (?P<STRAY>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_IN_TEXT = {  # of an f-string, by how it starts
    'f"': re.compile(r'(?P<F_END>")|(?P<F_TEXT>\{\{|\}\}|(?:[^"{}\\\n]|\\.)++)|(?P<SIGN>[{}])'),
    'f"""': re.compile(
        r'(?P<F_END>"""(?!"))|(?P<F_TEXT>\{\{|\}\}|(?:[^"{}]|"(?!""(?!")))++)|(?P<SIGN>[{}])'
    ),
}
BRACES = "in an f-string, `{e}` is an expression, and `{{` and `}}` are braces"
_UNCLOSED = {
    "{": ("expression", BRACES),
    "(*": ("comment", "end it with `*)`"),
    '"""': ("string", 'end it with `"""`'),
    '"': ("string", 'end it with `"` on this line, or use `"""` for several lines'),
}
_SINGLE_QUOTED = re.compile(r"""'([^'"\\\n]{0,200})'""")
_STRAY = {
    **dict.fromkeys("'\u2018\u2019\u201c\u201d", 'a string goes between plain double quotes: "'),
    "\\": "a backslash stands only in a string; in the `{...}` of an f-string, quotes need none",
    "`": 'a string goes between double quotes, and one with holes is written f"a {b}"',
    "\0": "save the file as UTF-8",
    "\u2026": "write three plain dots",
}


class Lexeme(str):
    __slots__ = ("gap", "span", "type")
    type: str  # a group of `_TOKEN` or `_IN_TEXT`; the parser makes some names a KEYWORD
    span: Span
    gap: int  # where the token before it ends

    @property
    def before(self) -> str:
        """The spaces and comments since the last token."""
        return self.span.source.text[self.gap : self.span.start]


def lexeme(kind: str, span: Span, gap: int) -> Lexeme:
    token = Lexeme(span.text)
    token.type, token.span, token.gap = kind, span, gap
    return token


def tokens(source: Source, start: int) -> Iterator[Lexeme]:
    text, gap, at = source.text, start, start
    within: list[Lexeme] = []  # the open f-strings, and the open braces inside them
    while at < len(text) or within:
        in_text = _IN_TEXT.get(within[-1]) if within else None
        match = (in_text or _TOKEN).match(text, at)
        if match is None:
            raise _never_ends(within[-1].span)
        kind, at = str(match.lastgroup), match.end()
        if kind == "SPACE":
            if within and "\n" in match.group() and _on_one_line(within):
                raise _never_ends(within[-1].span)
            continue
        token = lexeme(kind, Span(source, *match.span()), gap)
        if kind == "UNCLOSED":
            raise _never_ends(within[-1].span if within else token.span)
        if kind == "STRAY" or (kind == "NAME" and not f"_{token}".isidentifier()):
            raise _stray(token.span)
        if kind == "F_START" or (within and (kind, token) == ("SIGN", "{")):
            within.append(token)
        elif kind == "F_END" or (within and (kind, token) == ("SIGN", "}")):
            if in_text and kind == "SIGN":
                raise error("syntax", "this `}` closes nothing", token.span, BRACES)
            within.pop()
        gap = at
        yield token


def _on_one_line(within: list[Lexeme]) -> bool:
    return next(token for token in reversed(within) if token != "{") == 'f"'


def _never_ends(start: Span) -> CompileError:
    what, hint = _UNCLOSED[start.text.removeprefix("f")]
    return error("syntax", f"this {what} never ends", start, hint)


def _stray(word: Span) -> CompileError:
    at, sign = next((i, c) for i, c in enumerate(word.text) if not f"_{c}".isidentifier())
    span = Span(word.source, word.start + at, word.start + at + 1)
    message = f"unexpected character `{sign}` (U+{ord(sign):04X})"
    if quoted := _SINGLE_QUOTED.match(span.source.text, span.start):
        span = Span(span.source, *quoted.span())
        return error("syntax", message, span, write(f'"{quoted[1]}"'))
    return error("syntax", message, span, _STRAY.get(sign, ""))
