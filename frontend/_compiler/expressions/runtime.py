"""The operations whose meaning differs from Python's, or whose results must stay within a limit."""

from __future__ import annotations

import math

import msgspec

from kernel._types import (
    SHORT,
    Json,
    normal_number,
    preview,
    require_size,
    size,
)


def to_json(value: Json) -> str:
    return _limited(msgspec.json.encode(value).decode())


def lower(text: str) -> str:
    return _limited(text.lower())


def upper(text: str) -> str:
    return _limited(text.upper())


def _limited(text: str) -> str:
    if len(text) > SHORT:
        require_size(size(text))
    return text


def add_texts(a: str, b: str) -> str:
    if len(a) + len(b) > SHORT:
        require_size(size(a) + size(b) - len('""'))
    return a + b


def add_lists(a: list[Json], b: list[Json]) -> list[Json]:
    if a and b:
        require_size(size(a) + size(b) + len(",") - len("[]"))
    return a + b


def equal(a: Json, b: Json) -> bool:
    """Python holds that `True == 1`, at any depth."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(equal, a, b))
    if type(a) is dict and type(b) is dict:  # not files
        return a.keys() == b.keys() and all(map(equal, a.values(), map(b.get, a)))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def has_item(items: list[Json], wanted: Json) -> bool:
    return any(equal(item, wanted) for item in items)


def item_at(items: list[Json], index: int) -> Json:
    if not 0 <= index < len(items):
        raise IndexError(f"index {preview(index)} is out of range for a list of {len(items)}")
    return items[index]


def divide(a: float, b: float) -> float:
    if not b:
        raise ZeroDivisionError("division by zero")
    # A float would lose digits of a large, exact quotient.
    if isinstance(a, int) and isinstance(b, int) and not a % b:
        return a // b
    return normal_number(a / b)


def remainder(a: float, b: float) -> float:
    if not b:
        raise ZeroDivisionError("division by zero")
    return normal_number(a % b)


def total(numbers: list[float]) -> float:
    return normal_number(sum(numbers))


def nearest(number: float) -> int:
    """Halves round away from zero, where Python's would round to even."""
    whole = math.trunc(number)
    return whole if whole == number else whole + math.trunc((number - whole) * 2)


def split(text: str, separator: str) -> list[str]:
    if len(text) > SHORT // 2:
        cuts = text.count(separator) if separator else len(text) - 1
        require_size(size(text) + len("[]") + cuts * (len('","') - size(separator) + len('""')))
    return text.split(separator) if separator else list(text)


def join(texts: list[str], separator: str) -> str:
    if sum(map(len, texts)) + len(texts) * len(separator) > SHORT:
        gaps = (len(texts) - 1) * (size(separator) - len('""') - len('","'))
        require_size(size(texts) - len("[]") + gaps)
    return separator.join(texts)


def interpolate(*pieces: Json) -> str:
    texts, length = [], 0
    for piece in pieces:
        texts.append(piece if isinstance(piece, str) else to_json(piece))
        length += len(texts[-1])
        require_size(length)  # as it goes: each hole may make a text as long as the limit
    return _limited("".join(texts))


def values(whole: dict[str, Json]) -> list[Json]:
    return list(whole.values())
