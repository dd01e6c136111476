"""The one form of each number."""

from __future__ import annotations

import math

EXACT = 2.0**53
MAX_INT_BITS = 14_000  # Just under the 4300 digits that Python agrees to write.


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
