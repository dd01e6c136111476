"""The parser's place among the tokens, and what it has looked for there."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterator
from itertools import repeat
from typing import TypeVar

from kernel._types import MAX_NESTING

from ..diagnostics import CompileError, Span
from .hints import unexpected
from .limits import too_deep
from .tokens import CLOSERS, Lexeme, lexeme

T = TypeVar("T")

LOOKED_AT = 10_000  # tokens, in search of the end of a bracket


class Cursor:
    """Every mistake goes to `refuse`. If that returns, the parser imagines what is missing."""

    def __init__(self, tokens: Iterator[Lexeme], start: Span) -> None:
        self.last = lexeme("END", start, start.start)
        self.taken: list[Lexeme] = []
        self.unclosed: list[Lexeme] = []
        self.expected: list[str] = []  # the signs and phrases that could stand at `token`
        self.ahead: deque[Lexeme] = deque()
        self._unreadable: CompileError | None = None
        self._rest = self._endless(tokens)
        self.token = next(self._rest)

    def _endless(self, tokens: Iterator[Lexeme]) -> Iterator[Lexeme]:
        """Text that cannot be read is no error until the parser reaches it."""
        token, kind = self.last, "END"
        try:
            for token in tokens:
                yield token
        except CompileError as failure:
            self._unreadable, kind = failure, "UNREADABLE"
        end = token.span.end
        yield from repeat(lexeme(kind, Span(token.span.source, end, end), end))

    def advance(self) -> Lexeme:
        self.last, self.expected = self.token, []
        self.taken.append(self.last)
        self.token = self.ahead.popleft() if self.ahead else next(self._rest)
        return self.last

    def peek(self, distance: int = 1) -> Lexeme:
        while len(self.ahead) < distance:
            self.ahead.append(next(self._rest))
        return self.ahead[distance - 1] if distance else self.token

    def past_bracket(self, distance: int) -> int:
        """The distance of the token after the round bracket that opens at `distance`."""
        depth = 0
        for at in range(distance, distance + LOOKED_AT):
            token = self.peek(at)
            depth += (token.type == "SIGN") * ((token == "(") - (token == ")"))
            if not (depth and token):
                break
        return at + 1

    def at(self, sign: str) -> bool:
        self.expected.append(sign)
        return self.token == sign

    def take(self, sign: str) -> bool:
        return bool(self.take_any((sign,), sign))

    def take_any(self, signs: Container[str], called: str) -> str:
        """The token if it is one of them, and otherwise "". A word is a keyword only if taken."""
        if self.token not in signs:
            self.expected.append(called)
            return ""
        if self.token.type == "NAME":
            self.token.type = "KEYWORD"
        return str(self.advance())

    def expect(self, sign: str) -> None:
        if not self.take(sign):
            self.fail()

    def open(self, sign: str) -> None:
        self.unclosed.append(self.token)
        if len(self.unclosed) > MAX_NESTING:
            raise too_deep(self.token.span)
        self.expect(sign)

    def close(self, sign: str) -> None:
        self.expect(sign)
        self.unclosed.pop()

    def bracketed(
        self, opening: str, item: Callable[[], T], *, needs_one: bool = False
    ) -> tuple[T, ...]:
        self.open(opening)
        return self.rest_of_list([item()] if needs_one else [], item, CLOSERS[opening])

    def rest_of_list(self, found: list[T], item: Callable[[], T], closer: str) -> tuple[T, ...]:
        """Commas part the items, and one may trail."""
        stuck_at = None
        while not self.at(closer):
            if found and not self.take(","):
                self.fail()
                if not self.token or self.token in (";", *CLOSERS.values()):
                    break
                if self.token is stuck_at:
                    self.advance()
            if not self.at(closer):
                stuck_at = self.token
                found.append(item())
        self.close(closer)
        return tuple(found)

    def since(self, first: Span) -> Span:
        return Span(first.source, first.start, max(first.start, self.last.span.end))

    def fail(self, *wanted: str) -> None:
        """The token has no place here."""
        if self._unreadable and self.token.type == "UNREADABLE":
            raise self._unreadable
        self.refuse(unexpected(self.token, self.last, {*self.expected, *wanted}, self.unclosed))

    def refuse(self, problem: CompileError) -> None:
        raise problem
