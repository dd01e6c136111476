"""Reads a person's typed answer as a value of a type."""

from __future__ import annotations

from contextlib import suppress

import msgspec

from .._types import STRING, Json, Type, checker

_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def read_answer(text: str, type: Type) -> Json:
    """Read `text` as JSON, yes or no, or plain text, whichever fits first, or raise `Misfit`."""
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
