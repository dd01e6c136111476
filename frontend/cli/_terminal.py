"""Messages for the user."""

from __future__ import annotations

import sys
from contextlib import suppress

from kernel._text import inert


def say(text: str, end: str = "\n") -> None:
    """Write to standard error. That nobody is listening is no reason to stop."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(inert(text), end=end, file=sys.stderr, flush=True)
