"""Runs the grammar over the tokens, and says in words what went wrong."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from kernel._types import MAX_NESTING

from ..diagnostics import CompileError, Diagnostic, Source, Span, did_you_mean, error
from . import tree
from .automaton import Automaton, Unexpected, tables
from .brackets import Brackets
from .limits import NODES, SOURCE_BYTES, too_deep, too_large, too_long
from .tokens import BARE_STAGES, BODIES, STAGES, Lexeme, lexeme, tokens

_DECLARATION = re.compile(r"^(?:let +\w+ *:|type +\w+ *=)", re.MULTILINE)
_BRACKETS = {"(": ")", "[": "]", "{": "}"}

# Prefix operators nest without brackets. No level of a program within the limit holds more
# than this many symbols on the parser's stack.
_SYMBOLS_PER_LEVEL = 20

# Where the first sign of a row may stand, the whole row is summed up by its phrase.
_PHRASES = {
    "an expression": "NUMBER STRING NAME true false null not if - . ( [ {",
    "a type": "STRING NAME ( [ { !",
    "an operator": "/ * % + - ?? = == != < <= > >= is && and || or . [ (",
    "a stage": "STAGE BARE_STAGE",
    "`agent`, `python`, `human`, `tool`": "BODY",
    "a name": "NAME",
    "`⊗`": "⊗ *",
    "`|`": "| +",
}


def parse(text: str, file: str) -> tree.Module:
    """Raises `CompileError`, with the first syntax error of each declaration."""
    if len(text) > SOURCE_BYTES or len(text.encode(errors="replace")) > SOURCE_BYTES:
        start = Span(Source(file, text[:200]), 0, 0)
        hint = "keep long prompts in files, and list them under `prompts`"
        raise too_long(start, hint)
    source = Source(file, re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))
    problems: list[Diagnostic] = []
    position, brackets = 0, Brackets(source)
    while True:
        try:
            declarations = _declarations(source, position, brackets)
        except CompileError as failure:
            (problem,) = failure.diagnostics
            problems.append(problem)
            following = _DECLARATION.search(source.text, max(position + 1, problem.span.start))
            # Each unclosed comment is searched to the end of the file, so errors are rationed.
            if following and problem.code == "syntax" and len(problems) < 20:
                position = following.start()
                continue
        if problems:
            raise CompileError(problems)
        return tree.Module(Span(source, 0, 0), tuple(declarations))


@cache
def _terminals() -> dict[str, str]:
    """The grammar's terminal for each keyword and sign."""
    return {
        **{sign: sign for sign in tables()["signs"]},
        "→": "->",
        **dict.fromkeys(STAGES, "STAGE"),
        **dict.fromkeys(BARE_STAGES, "BARE_STAGE"),
        **dict.fromkeys(BODIES, "BODY"),
    }


def _declarations(source: Source, start: int, brackets: Brackets) -> Any:
    parser = Automaton()
    terminals = _terminals()
    unclosed: list[Lexeme] = []
    last = lexeme("$END", Span(source, start, start))
    stages = 0
    try:
        for token in tokens(source, start):
            terminal = terminals.get(token)
            # LALR merges what may follow a local `let` with what may follow one at the top.
            nested_word = unclosed and token in ("type", "use")
            if terminal and (token.type == "SIGN" or parser.may_take(terminal)):
                token.type = "NAME" if nested_word else terminal
                if token == "barrier" and brackets.are_arguments(token, unclosed):
                    token.type = "STAGE"
            parser.feed(token)
            last = token
            if token in _BRACKETS:
                unclosed.append(token)
            elif token in (")", "]", "}"):
                unclosed.pop()
            if len(unclosed) > MAX_NESTING or parser.height() > MAX_NESTING * _SYMBOLS_PER_LEVEL:
                raise too_deep(token.span)
            stages += token.type in ("STAGE", "BARE_STAGE")
            if stages > NODES:
                raise too_large("the program", token.span, "split it into several programs")
        token = lexeme("$END", Span(source, last.span.end, last.span.end))
        parser.feed(token)
        return parser.result()
    except Unexpected:
        expected = parser.expected()
        message = f"expected {_in_words(expected)}, found {_describe(token)}"
        raise error("syntax", message, token.span, _hint(token, last, expected, unclosed)) from None


def _in_words(expected: set[str]) -> str:
    left, phrases = expected - {"$END"}, []
    for phrase, signs in _PHRASES.items():
        row = signs.split()
        if row[0] in left and (phrase != "a type" or "[" in left):
            phrases.append(phrase)
            left -= set(row)
    if "STRING" in left:
        phrases.append("a string")
    *others, final = phrases + [f"`{sign}`" for sign in sorted(left - {"STRING"})]
    return f"{', '.join(others)} or {final}" if others else final


def _describe(token: Lexeme) -> str:
    return {"$END": "the end of the file", "STRING": "a string"}.get(token.type, f"`{token[:40]}`")


def _hint(token: Lexeme, last: Lexeme, expected: set[str], unclosed: list[Lexeme]) -> str:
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
    if ending and unclosed and token != _BRACKETS[unclosed[-1]]:
        bracket = unclosed[-1]
        return f"the `{bracket}` on line {bracket.span.line} has no `{_BRACKETS[bracket]}` yet"
    words = [word for word, name in _terminals().items() if {word, name} & expected]
    return did_you_mean(token, words) if token.type == "NAME" else ""
