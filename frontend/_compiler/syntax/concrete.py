"""The lossless tree: every token as it was written, grouped by the rules of the grammar.

Each token holds the spaces and comments before it, so the tokens of a file spell all of it.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from ..diagnostics import Diagnostic, Source
from .tokens import Lexeme


@attrs.define(eq=False, repr=False)
class Branch:
    rule: str
    parts: list[Branch | Lexeme]

    def tokens(self) -> Iterator[Lexeme]:
        """A row of operators nests as deep as it is long, so this does not recurse."""
        left: list[Branch | Lexeme] = [self]
        while left:
            if isinstance(part := left.pop(), Lexeme):
                yield part
            else:
                left += reversed(part.parts)


@attrs.frozen(eq=False, repr=False)
class Broken:
    """What lies between the last sound declaration and the next."""

    text: Lexeme
    problem: Diagnostic

    def tokens(self) -> Iterator[Lexeme]:
        yield self.text


@attrs.frozen(eq=False, repr=False)
class File:
    source: Source
    declarations: list[Branch | Broken]
    end: Lexeme  # empty, but it holds the last comments
    skipped: list[int]  # the starts of the declarations that `read` was told to leave out, and did

    def tokens(self) -> Iterator[Lexeme]:
        for declaration in self.declarations:
            yield from declaration.tokens()
        yield self.end
