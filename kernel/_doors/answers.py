"""What a person types, as a value."""

from __future__ import annotations

from contextlib import suppress

import msgspec

from .._types import STRING, Json, Type, checker

_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def read_answer(text: str, type: Type) -> Json:
    """Take JSON, a yes or no, or plain text: the first that fits. Else raise `ValueError`."""
    if type is STRING:
        return text
    check, text = checker(type), text.strip()
    readings: list[Json] = [text]
    if text.lower() in _WORDS:
        readings.insert(0, _WORDS[text.lower()])
    with suppress(ValueError, RecursionError):
        readings.insert(0, msgspec.json.decode(text))
    for reading in readings:
        with suppress(ValueError):
            return check(reading)
    return check(readings[0])
