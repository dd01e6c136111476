"""Showing text that may come from anyone."""

from __future__ import annotations

import re
import sys
from contextlib import suppress

# Control characters but for tabs and line ends, and the marks that reorder what follows them.
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Spell out whatever a terminal would obey. JSON text keeps its meaning."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say(text: str, end: str = "\n") -> None:
    """Write to standard error. That nobody is listening is no reason to stop."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(inert(text), end=end, file=sys.stderr, flush=True)
