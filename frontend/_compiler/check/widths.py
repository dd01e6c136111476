"""Decides which streams meet which inputs across a `;`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple


class Slot(NamedTuple):
    """The inputs of one element on the right of a `;`."""

    least: int
    stretches: bool = False  # takes as many more as there are
    accepts_one: bool = True  # one stream may serve it alone


def share_out(copies: Sequence[bool], slots: Sequence[Slot]) -> list[list[int]] | None:
    """For each slot, the places of its streams; None if there is no way, or more than one.

    `copies` says of each stream whether it leaves a `copy`, which repeats it as needed.
    """
    needed = sum(slot.least for slot in slots)
    stretching = sum(slot.stretches for slot in slots)
    elastic = sum(copies)
    fixed = len(copies) - elastic
    if not needed:
        return None
    if (fixed, elastic) == (1, 0):
        if not all(slot.accepts_one for slot in slots):
            return None
        return [[0] * (1 if slot.stretches else slot.least) for slot in slots]
    repeats = 1
    if elastic:
        total = max(needed, fixed + 2 * elastic) if stretching else needed
        repeats = (total - fixed) // elastic
        if repeats < 1 or (elastic > 1 and repeats > 2):
            return None
    places = [place for place, copy in enumerate(copies) for _ in range(repeats if copy else 1)]
    spare = len(places) - needed
    if spare < 0 or (spare and stretching != 1):
        return None
    rest = iter(places)
    return [list(islice(rest, slot.least + spare * slot.stretches)) for slot in slots]
