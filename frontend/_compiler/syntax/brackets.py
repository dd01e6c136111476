"""Tells a list of arguments from a new chain that starts with a bracket."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from ..diagnostics import CompileError, Source
from .tokens import LETTER, RESERVED, Lexeme, ahead, following, tokens

_TOUCHING = re.compile(rf"(?:\.{LETTER}+)?\((?!\*)")  # `(*` starts a comment
_LOOKED_AT = 10_000  # tokens


class Brackets:
    def __init__(self, source: Source) -> None:
        self._source = source

    def of_barrier(self, word: Lexeme, unclosed: list[Lexeme]) -> bool:
        """Whether a bracket follows `word`, and cannot be the start of a chain."""
        bracket, first, second = following(word, 3)
        if bracket != "(" or not second:
            return False
        if not unclosed or unclosed[-1] != "{":  # no chain can start here
            return True
        if first in ("(", *RESERVED) or second == "." or self._is_plain(first, unclosed):
            return False
        # The program is wrong unless it names a kind. The layout decides which error it gets.
        return first in ("matched", "arrival") or bracket.span.start == word.span.end

    def touch(self, word: Lexeme) -> bool:
        """Whether `word` starts `name(` or `module.name(`."""
        return bool(_TOUCHING.match(self._source.text, word.span.end))

    def is_generic(self, word: Lexeme) -> bool:
        """Whether `word` starts a use that ends a `let`, and not a call in a condition."""
        return self.touch(word) and _after_bracket(word) not in ("=", "->", "and", "or")

    def of_use(self, word: Lexeme, last: Lexeme, unclosed: list[Lexeme]) -> bool:
        """Whether the bracket that touches `word` holds arguments."""
        if last.type == "spawn":  # its first bracket may hold its ends
            after = _after_bracket(word)
            return after == "(" and not after.before and not self._is_plain(word, unclosed)
        if last.type == "DEFINE":
            return True
        rest = following(word, 5)
        first, second = rest[3:] if rest[0] == "." else rest[1:3]
        if self._is_plain(word, unclosed):
            return second == "," or (first.type != "NAME" and first != "(")
        # Of a module's process, only the bracket can tell: no argument has a sign of a chain.
        return not any(t.type == "SIGN" and t in (";", "⊗", "@") for t in _bracket(ahead(word)))

    def _is_plain(self, name: str, unclosed: list[Lexeme]) -> bool:
        scopes = [None, *(opening.span.start for opening in unclosed)]
        found = (self._declared.get((scope, name)) for scope in reversed(scopes))
        return next((plain for plain in found if plain is not None), False)

    @cached_property
    def _declared(self) -> dict[tuple[int | None, str], bool]:
        """Whether each process and stream is plain, by the `{` of the body that it is in."""
        declared: dict[tuple[int | None, str], bool] = {}
        scopes: list[int | None] = [None]
        streams: list[str] | None = None
        before, last = "", ""
        with suppress(CompileError):  # the parser reports it
            for token in tokens(self._source, 0):
                if token.type == "F_TEXT":
                    continue
                if before == "let":
                    declared[scopes[-1], last] = token not in ("<", "(")
                if token == "{":
                    scopes.append(token.span.start)
                    declared |= {(scopes[-1], name): True for name in streams or ()}
                    streams = None
                elif token == "}" and scopes[1:]:
                    scopes.pop()
                elif (last, token) == ("plumb", "("):
                    streams = []
                elif token.type == "NAME" and streams is not None:
                    streams = [*streams, token] if last in ("(", ",") else None
                before, last = last, token
        return declared


def _bracket(rest: Iterator[Lexeme]) -> Iterator[Lexeme]:
    """The tokens up to the end of the next pair of round brackets."""
    depth = 0
    for token in islice(rest, _LOOKED_AT):
        yield token
        depth += (token.type == "SIGN") * ((token == "(") - (token == ")"))
        if not token or (token == ")" and not depth):
            break


def _after_bracket(word: Lexeme) -> Lexeme:
    rest = ahead(word)
    for _ in _bracket(rest):
        pass
    return next(rest)
