"""Parses JSON that people wrote, and explains their mistakes in plain terms."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from .check import checker
from .model import JSON, Json
from .notation import preview

# Explanations, keyed by a pattern for the text at which the parser stopped.
_MISTAKES = {
    r"\s*\Z": "it ends before the value does",
    r"```": "a Markdown code fence must be removed",
    r"//|/\*|#": "JSON has no comments",
    r"['\u2018\u2019\u201c\u201d]": 'JSON takes only straight double quotes (")',
    r"(True|False|None)\b": "JSON spells it true, false or null",
    r"[^\S \t\r\n]": "this space is not a plain one",
}
_LAST_COMMA = re.compile(r",\s*[]}]")


class NotJson(ValueError):
    """The text is not JSON. The message gives the place and the mistake."""


def read_json(path: str | os.PathLike[str]) -> Json:
    """Read a JSON file. Raises `OSError`, or a `ValueError` whose message can follow its name."""
    try:
        return parse_json(Path(path).read_bytes())
    except UnicodeError:
        raise ValueError("this is not UTF-8 text; save it as UTF-8") from None
    except NotJson as error:
        raise ValueError(f"not JSON: {error}") from None


def parse_json(data: bytes) -> Json:
    """Parse JSON. msgspec is faster, but gives no line numbers and accepts a repeated key."""
    try:
        return checker(JSON)(json.loads(data, object_pairs_hook=_no_repeats))
    except json.JSONDecodeError as error:
        raise NotJson(_explain(error)) from None


def _explain(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "it is empty"
    line = f"line {error.lineno}, " if "\n" in error.doc else ""
    return f"at {line}column {error.colno}, {mistake(error)}"


def mistake(error: json.JSONDecodeError) -> str:
    """What is wrong at the place where the parser stopped."""
    text, at = error.doc, error.pos
    found = next((why for mark, why in _MISTAKES.items() if re.compile(mark).match(text, at)), None)
    if _LAST_COMMA.match(text, max(text.rfind(",", 0, at + 1), 0)) and text[at : at + 1] in ",]}":
        found = found or "JSON has no comma after the last item"
    if error.msg == "Extra data":
        found = found or "more follows the first value"
    return found or _lowered(error.msg)


def _lowered(message: str) -> str:
    return message[0].lower() + message[1:].removesuffix(" at").removesuffix(" starting")


def _no_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    result: dict[str, Json] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {preview(key)} is there twice")
        result[key] = value
    return result
