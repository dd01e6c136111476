"""Makes untrusted text safe to print."""

from __future__ import annotations

import re

# Control characters but for tabs and line ends, and the marks that reorder what follows them.
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Escape the characters that a terminal would obey. JSON text keeps its meaning."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
