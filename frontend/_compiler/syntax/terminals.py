"""Decides which terminal of the grammar a token is, by where it stands."""

from __future__ import annotations

from functools import cache

from ..diagnostics import Source
from .automaton import Automaton, tables
from .brackets import Brackets
from .tokens import BARE_STAGES, BODIES, STAGES, Lexeme, following

# These may follow a whole expression, where `.type` could also be `.` and a new declaration.
_AFTER_EXPRESSIONS = frozenset({"let", "type", "const", "protocol", "use", "where"})
_BODY_WORDS = frozenset({*STAGES, *BARE_STAGES, *BODIES, "plumb"})


@cache
def spellings() -> dict[str, str]:
    """The grammar's terminal for each keyword and sign."""
    return {
        **{sign: sign for sign in tables()["signs"]},
        "→": "->",
        **dict.fromkeys(STAGES, "STAGE"),
        **dict.fromkeys(BARE_STAGES, "BARE_STAGE"),
        **dict.fromkeys(BODIES, "BODY"),
    }


class Terminals:
    def __init__(self, source: Source) -> None:
        self._spellings = spellings()
        self._brackets = Brackets(source)

    def of(self, token: Lexeme, last: Lexeme, unclosed: list[Lexeme], parser: Automaton) -> str:
        touches_dot = last.type == "." and token.gap == token.span.start
        if token.type == "STRING" and touches_dot:
            return "KEY"
        if token.type == "SIGN":
            if token == "=" and parser.takes("DEFINE") and self._ends_signature(token, parser):
                return "DEFINE"
            if token == "." and parser.takes("STEP_DOT") and not _is_in_a_path(token):
                return "STEP_DOT"
            return self._spellings.get(token, "SIGN")
        if token.type != "NAME" or (touches_dot and token in _AFTER_EXPRESSIONS):
            return token.type
        if (keyword := self._spellings.get(token)) and parser.takes(keyword):
            has_arguments = token == "barrier" and self._brackets.of_barrier(token, unclosed)
            return "STAGE" if has_arguments else keyword
        is_use = self._brackets.touch(token) and parser.takes("GENERIC")
        return "GENERIC" if is_use and self._brackets.of_use(token, last, unclosed) else "NAME"

    def _ends_signature(self, sign: Lexeme, parser: Automaton) -> bool:
        """After a `where`, it could also be a comparison."""
        if not parser.takes("="):
            return True
        word, after = following(sign, 2)
        if word in BARE_STAGES:  # or a field: `where parent = id and ...`
            return after not in ("=", "->", "and", "or", "&&", "||")
        return word in _BODY_WORDS or self._brackets.is_generic(word)


def _is_in_a_path(dot: Lexeme) -> bool:
    """Whether the dot after a step's type is that of `module.Type`."""
    (word,) = following(dot, 1)
    is_name = word.type == "NAME" and word not in ("send", "recv", "loop", "end")
    return is_name and not (dot.before or word.before)
