"""Values as the page shows them: text with no JSON escapes, in the shape of its lists and records.

Numbers go as text and fields as pairs, since JavaScript would round a long integer and reorder
a record's fields.
"""

from __future__ import annotations

from typing import Any

import msgspec

from kernel._util import inert
from kernel.journal import from_json, to_json

_DEEPEST = 24  # what lies deeper is shown as JSON


def readable(value: Any, depth: int = 0) -> Any:
    """A string, a list, `{"fields": [[name, value], ...]}`, or for all else `{"json": text}`."""
    if isinstance(value, str):
        return inert(value) if value else {"json": '""'}
    if not isinstance(value, list | tuple | dict | int | float | None):  # a file, as it prints
        return readable(from_json(to_json(value)), depth)
    if value and depth < _DEEPEST:
        if isinstance(value, dict):
            return {"fields": [(inert(k), readable(v, depth + 1)) for k, v in value.items()]}
        if isinstance(value, list | tuple):
            return [readable(item, depth + 1) for item in value]
    return {"json": inert(msgspec.json.format(to_json(value), indent=0))}
