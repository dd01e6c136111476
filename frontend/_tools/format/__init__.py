"""Lays source out in one style. Only the white space between tokens and comments changes."""

from __future__ import annotations

import re

from ..._compiler import collector_paused, read
from .pieces import pieces
from .printer import printed

__all__ = ["format_source"]

_BOM = "\ufeff"


@collector_paused()
def format_source(text: str, file: str) -> str:
    """The text in the one style. Raises `CompileError` if it has a syntax error.

    A byte-order mark stays, and lines end as the last line of the text does.
    """
    endings = re.findall("\r\n?|\n", text)
    newline = "\r\n" if endings[-1:] == ["\r\n"] else "\n"
    return _BOM * text.startswith(_BOM) + printed(pieces(read(text, file), endings), newline)
