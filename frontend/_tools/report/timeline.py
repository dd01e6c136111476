"""Where calls go on the timeline. A span is a start and an end, and spans come sorted by start."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import TypeAlias

import attrs

Span: TypeAlias = tuple[float, float]

_SHORTEST_PAUSE = 0.25  # seconds
_PAUSE_SHARE = 0.06  # of the busy time: the most that one pause is given
_PAUSES_SHARE = 0.3  # and all of them together


@attrs.define
class Stretch:
    """Time that is drawn to scale. Between two lies a pause, such as the wait for a resume."""

    start: float
    end: float
    x: float = 0  # where it starts on the axis, which is in seconds


def fold(spans: Sequence[Span]) -> tuple[list[Stretch], list[float]]:
    """Shorten each long time with no call under way. Also returns each span's place on the axis."""
    busy = sum(stretch.end - stretch.start for stretch in _join(spans, _SHORTEST_PAUSE)[0])
    stretches, homes = _join(spans, max(_SHORTEST_PAUSE, _PAUSE_SHARE * busy))
    pause = max(busy, 0.001) * min(_PAUSE_SHARE, _PAUSES_SHARE / max(len(stretches) - 1, 1))
    x = 0.0
    for stretch in stretches:
        stretch.x = x
        x += stretch.end - stretch.start + pause
    places = [home.x + (start - home.start) for (start, _), home in zip(spans, homes, strict=True)]
    return stretches, places


def _join(spans: Sequence[Span], within: float) -> tuple[list[Stretch], list[Stretch]]:
    stretches: list[Stretch] = []
    homes = []
    for start, end in spans:
        if not stretches or start - stretches[-1].end > within:
            stretches.append(Stretch(start, end))
        stretches[-1].end = max(stretches[-1].end, end)
        homes.append(stretches[-1])
    return stretches, homes


def stack(lanes: Sequence[str], spans: Sequence[Span]) -> list[int]:
    """For each span, the first row of its lane that is free."""
    taken: dict[str, list[tuple[float, int]]] = defaultdict(list)
    free: dict[str, list[int]] = defaultdict(list)
    rows = []
    for lane, (start, end) in zip(lanes, spans, strict=True):
        while taken[lane] and taken[lane][0][0] <= start:
            heappush(free[lane], heappop(taken[lane])[1])
        rows.append(heappop(free[lane]) if free[lane] else len(taken[lane]))
        heappush(taken[lane], (end, rows[-1]))
    return rows
