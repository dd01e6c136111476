"""Tells the arguments of `barrier(...)` from a new chain that starts with a bracket."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from itertools import islice

from ..diagnostics import CompileError, Source
from .tokens import RESERVED, Lexeme, tokens


class Brackets:
    def __init__(self, source: Source) -> None:
        self._source = source

    def are_arguments(self, word: Lexeme, unclosed: list[Lexeme]) -> bool:
        """Whether a bracket follows `word`, and cannot be the start of a chain."""
        following: list[Lexeme] = []
        with suppress(CompileError):  # the parser reports it
            following += islice(tokens(self._source, word.span.end), 3)
        if len(following) < 3 or following[0] != "(":
            return False
        if not unclosed or unclosed[-1] != "{":  # no chain can start here
            return True
        bracket, first, second = following
        scopes = [None, *(opening.span.start for opening in unclosed)]
        if first in ("(", *RESERVED) or second == ".":
            return False
        if any((scope, first) in self._declared for scope in scopes):
            return False
        # The program is wrong unless it says `matched`. The layout decides which error it gets.
        return first == "matched" or bracket.span.start == word.span.end

    @cached_property
    def _declared(self) -> set[tuple[int | None, str]]:
        """Each process and parameter, with the place of the `{` of its body, if it is in one."""
        declared: set[tuple[int | None, str]] = set()
        scopes: list[int | None] = [None]
        parameters: list[str] | None = None
        last = ""
        with suppress(CompileError):  # the parser reports it
            for token in tokens(self._source, 0):
                if token == "{":
                    scopes.append(token.span.start)
                    declared.update((scopes[-1], name) for name in parameters or ())
                    parameters = None
                elif token == "}" and scopes[1:]:
                    scopes.pop()
                elif (last, token) == ("plumb", "("):
                    parameters = []
                elif token.type == "NAME" and last == "let":
                    declared.add((scopes[-1], token))
                elif token.type == "NAME" and parameters is not None:
                    parameters = [*parameters, token] if last in ("(", ",") else None
                last = token
        return declared
