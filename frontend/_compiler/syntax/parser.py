"""Runs the grammar over the tokens, and says in words what went wrong."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping

from kernel._types import MAX_NESTING

from ..diagnostics import CompileError, Source, Span, did_you_mean, error
from .automaton import Automaton, Unexpected
from .concrete import Branch, Broken, File
from .limits import NODES, SOURCE_BYTES, too_deep, too_large, too_long
from .terminals import Terminals, spellings
from .tokens import BRACES, Lexeme, lexeme, tokens

_DECLARATION = re.compile(
    r"^(?:let +\w+ *[:<(]|type +\w+ *=|(?:const|protocol) +\w+ *[:=])", re.MULTILINE
)
_LOCAL = r"\b(const|protocol) +\w+ *$"
_SPELT = {"DEFINE": "=", "STEP_DOT": "."}
_BRACKETS = {"(": ")", "[": "]", "{": "}", "F_START": "F_END"}
# Each unclosed comment is searched to the end of the file, so errors are rationed.
MOST_ERRORS = 20

# Prefix operators nest without brackets. No level of a program within the limit holds more
# than this many symbols on the parser's stack.
_SYMBOLS_PER_LEVEL = 20

# Where the first sign of a row may stand, the whole row is summed up by its phrase.
_PHRASES = {
    "an expression": "NUMBER STRING F_START NAME true false null not if - . ( [ {",
    "a type": "STRING NAME ( [ { !",
    "an operator": "/ * % + - ?? = == != < <= > >= is && and || or . [ (",
    "a stage": "STAGE BARE_STAGE",
    "`agent`, `python`, `human`, `tool`": "BODY",
    "a name": "NAME KEY",
    "`⊗`": "⊗ *",
    "`|`": "| +",
}


def normalised(text: str) -> str:
    """The text that spans count in: it has no byte-order mark, and each line ends in LF."""
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))


def read(text: str, file: str, known: Mapping[int, int] = {}) -> File:
    """A declaration with an error becomes `Broken`. Raises `CompileError` for too long a text.

    `known` has the start and end of declarations that an editor has read already. Each is left
    out, unless the text before it has made it part of something else.
    """
    if len(text) > SOURCE_BYTES or len(text.encode(errors="replace")) > SOURCE_BYTES:
        start = Span(Source(file, text[:200]), 0, 0)
        hint = "keep long prompts in files, and list them under `prompts`"
        raise too_long(start, hint)
    source = Source(file, normalised(text))
    declarations: list[Branch | Broken] = []
    skipped: list[int] = []
    position, errors, size, terminals = 0, 0, len(source.text), Terminals(source)
    while True:
        parser = Automaton()
        try:
            end = _run(parser, source, position, terminals, known)
        except CompileError as failure:
            (problem,) = failure.diagnostics
        else:
            declarations += parser.declarations()
            if end.span.start not in known:
                return File(source, declarations, end, skipped)
            skipped.append(end.span.start)
            position = known[end.span.start]
            continue
        errors += 1
        sound = parser.declarations()
        gap = [*sound[-1].tokens()][-1].span.end if sound else position
        # An unfinished declaration may take the first words of the next before it fails.
        own, line = _DECLARATION.search(source.text, gap), problem.span.start - problem.span.column
        after = min(own.end(), problem.span.start) if own else problem.span.start
        following = _DECLARATION.search(source.text, max(position + 1, after, line + 1))
        goes_on = following and problem.code == "syntax" and errors < MOST_ERRORS
        position = following.start() if following and goes_on else size
        declarations += *sound, Broken(lexeme("BROKEN", Span(source, gap, position), gap), problem)


def _run(
    parser: Automaton, source: Source, start: int, terminals: Terminals, stops: Container[int]
) -> Lexeme:
    """Feed it the tokens from `start` on. Gives the end of the file, or the stop that it met."""
    unclosed: list[Lexeme] = []
    last = lexeme("$END", Span(source, start, start), start)
    stages, stop = 0, len(source.text)
    try:
        for token in tokens(source, start):
            if token.span.start in stops and parser.takes("$END"):
                stop = token.span.start
                break
            kind = token.type = terminals.of(token, last, unclosed, parser)
            parser.feed(token)
            last = token
            if kind in _BRACKETS:
                unclosed.append(token)
            elif kind in (")", "]", "}", "F_END"):
                unclosed.pop()
            if len(unclosed) > MAX_NESTING or parser.height() > MAX_NESTING * _SYMBOLS_PER_LEVEL:
                raise too_deep(token.span)
            stages += kind in ("STAGE", "BARE_STAGE", "GENERIC")
            if stages > NODES:
                raise too_large("the program", token.span, "split it into several programs")
        gap = last.span.end
        token = lexeme("$END", Span(source, gap, gap), gap)
        parser.feed(token)
        return lexeme("$END", Span(source, stop, stop), gap)
    except Unexpected:
        expected = {_SPELT.get(each, each) for each in parser.expected()} - {"GENERIC"}
        message = f"expected {_in_words(expected)}, found {_describe(token)}"
        raise error("syntax", message, token.span, _hint(token, last, expected, unclosed)) from None


def _in_words(expected: set[str]) -> str:
    left, phrases = expected - {"$END"}, []
    for phrase, signs in _PHRASES.items():
        row = signs.split()
        if row[0] in left and (phrase != "a type" or "(" in left):
            phrases.append(phrase)
            left -= set(row)
    if "STRING" in left:
        phrases.append("a string")
    *others, final = phrases + [f"`{sign}`" for sign in sorted(left - {"STRING"})]
    return f"{', '.join(others)} or {final}" if others else final


def _describe(token: Lexeme) -> str:
    if token.type in ("STRING", "KEY", "F_START"):
        return "a string"
    return f"`{token[:40]}`" if token else "the end of the file"


def _hint(token: Lexeme, last: Lexeme, expected: set[str], unclosed: list[Lexeme]) -> str:
    if any(opening.type == "F_START" for opening in unclosed[-2:]):
        return BRACES
    if token == "=" and unclosed and (local := re.search(_LOCAL, _line_before(token))):
        return f"a `{local[1]}` stands at the top of a file, outside every process"
    if "as" in expected and token in ("|", "+", "where"):
        return "put this step's type in parentheses: `(A | B) as name`"
    if "as" in expected:
        return "a dot follows each step, and a protocol ends with `. loop` or `. end`"
    if token == "," and {"⊗", ";"} <= expected and unclosed[-1].before:
        return "the arguments of a process touch its name, as in `name(a, b)`"
    if last.type == "STAGE":
        return f"`{last}` is a stage, and is written `{last}(...)`"
    if last == ";":
        return "`;` goes between two elements; a chain needs nothing at its end"
    if token in ("⊗", "*") and "spawn" in expected:
        return "a tensor goes in parentheses: `(a ⊗ b)`"
    if token in (".", "/") and "use" in expected and last.type == "NAME" and not unclosed:
        return 'a path goes between quotes: `use "lib/name.plumb"`'
    if token == "!" and "not" in expected:
        return "write `not`"
    if token in ("=", "==", "!=", "<", "<=", ">", ">=", "is") and "and" in expected:
        return "comparisons do not chain: join them with `and`"
    if token.startswith("/") and "/" not in expected:
        return "a comment starts with `#`"
    if token == "=" and ":" in expected:
        return f"write `{last}: ...`" if "," in expected else f"write `let {last} : !A -> !B = ...`"
    ending = token.type == "$END" or token in (")", "]", "}", "let")
    if ending and unclosed and token != _BRACKETS[unclosed[-1].type]:
        bracket = unclosed[-1]
        return f"the `{bracket}` on line {bracket.span.line} has no `{_BRACKETS[bracket]}` yet"
    words = [word for word, name in spellings().items() if {word, name} & expected]
    return did_you_mean(token, words) if token.type == "NAME" else ""


def _line_before(token: Lexeme) -> str:
    return token.span.source.text[token.span.start - token.span.column + 1 : token.span.start]
