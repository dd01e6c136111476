"""Keeps the values that a program makes within the limits for input.

A value's size is that of its compact JSON, so a part that is shared counts each time. Only parts
are ever encoded: they are within the limit already, which the whole may pass many times over.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import msgspec

from .model import MAX_NESTING, Json

EXACT = 2.0**53
MAX_INT_BITS = 14_000  # Just under the 4300 digits that Python agrees to write.
MAX_BYTES = 64 << 20
SHORT = MAX_BYTES // 6 - 1  # so many characters fit, even if each is written as an escape

_encode = msgspec.json.Encoder().encode


def size(value: Json) -> int:
    return len(_encode(value))


def require_size(count: int) -> None:
    if count > MAX_BYTES:
        raise OverflowError(f"the value would grow past the limit of {MAX_BYTES >> 20} MiB")


def tally(may_nest: bool) -> Callable[[Json], Json]:
    """A function to pass each part of one new list or record through, as the part is made."""
    total = 1

    def add(part: Json) -> Json:
        nonlocal total
        length = len(_encode(part))
        total += length + 1
        if total > MAX_BYTES:
            require_size(total)
        if may_nest and length >= 2 * MAX_NESTING:
            _require_room_above(part)
        return part

    return add


def within_limits(whole: Json) -> Json:
    """Return a new list or record, or raise `OverflowError`."""
    add = tally(True)
    for part in whole.values() if isinstance(whole, dict) else whole:
        add(part)
    return whole


def _require_room_above(part: Json) -> None:
    level = [part] if isinstance(part, (list, dict)) else []
    for _ in range(MAX_NESTING - 1):
        if not level:
            return
        below = {
            id(item): item
            for whole in level
            for item in (whole.values() if isinstance(whole, dict) else whole)
            if isinstance(item, (list, dict))
        }
        level = list(below.values())
    if level:
        raise OverflowError(f"the value would grow past the nesting limit of {MAX_NESTING} levels")


def normal_number(number: float) -> float:
    """Return the one form that a number has inside a program: `85.0` becomes `85`."""
    if isinstance(number, int):
        if number.bit_length() <= MAX_INT_BITS:
            return number
    elif number.is_integer():
        # Beyond this, an int would spell out digits that the float never had.
        return int(number) if -EXACT <= number <= EXACT else number
    elif math.isfinite(number):
        return number
    raise OverflowError("the number is too large")
