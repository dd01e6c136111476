"""Lays source out in one style. Only the white space between tokens and comments changes."""

from __future__ import annotations

import re

from ..._compiler import CompileError, collector_paused, concrete, desugar, read
from .pieces import pieces
from .printer import printed

__all__ = ["format_source"]

_BOM = "\ufeff"


@collector_paused()
def format_source(text: str, file: str) -> str:
    """The text in the one style. Raises `CompileError` if it has a syntax error.

    A byte-order mark stays, and lines end as the last line of the text does.
    """
    tree = read(text, file)
    if problems := desugar(tree)[1]:
        raise CompileError(problems)
    endings = re.findall("\r\n?|\n", text)
    newline = "\r\n" if endings[-1:] == ["\r\n"] else "\n"
    # A space can decide a parse: `f (x)` in the condition that ends a signature is a call, and
    # `f(x)` there may be the body. So the result is read back, and such spaces stay if it differs.
    for keep_apart in (False, True):
        result = printed(pieces(tree, endings, keep_apart), newline)
        if _terminals(read(result, file)) == _terminals(tree):
            return _BOM * text.startswith(_BOM) + result
    return text


def _terminals(tree: concrete.File) -> list[tuple[str, str]]:
    return [(token.type, token) for token in tree.tokens()]
