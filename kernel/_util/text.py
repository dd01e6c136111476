"""Makes untrusted text safe to print."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Control characters but for tabs and line ends, and the marks that reorder what follows them.
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Escape the characters that a terminal would obey. JSON text keeps its meaning."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret. A placeholder such as "x" is hidden only where it stands alone."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "[key]", text)
    return text
