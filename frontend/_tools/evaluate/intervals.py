"""95% intervals for a mean, and for the mean of paired differences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import TypeAlias

Interval: TypeAlias = tuple[float, float] | None  # None for too few cases, or an unscored one

_Z = NormalDist().inv_cdf(0.975)


def of_mean(scores: Sequence[float]) -> Interval:
    """Wilson's for scores of 0 and 1, which has width even if all are equal. Else Student's."""
    if not _is_binary(scores):
        return _student(scores)
    n, mean = len(scores), fmean(scores)
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(mean * (1 - mean) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    return _around(mean, centre, half, 0)


def of_difference(first: Sequence[float], second: Sequence[float]) -> Interval:
    """Of `second` less `first`: Bonett and Price's for scores of 0 and 1, and else Student's."""
    differences = [b - a for a, b in zip(first, second, strict=True)]
    if not (_is_binary(first) and _is_binary(second)):
        return _student(differences)
    n = len(differences) + 2
    gained, lost = ((differences.count(change) + 1) / n for change in (1, -1))
    half = _Z * math.sqrt((gained + lost - (gained - lost) ** 2) / n)
    return _around(fmean(differences), gained - lost, half, -1)


def _is_binary(scores: Sequence[float]) -> bool:
    return set(scores) <= {0, 1}


def _around(mean: float, centre: float, half: float, least: float) -> Interval:
    return min(mean, max(least, centre - half)), max(mean, min(1.0, centre + half))


def _student(values: Sequence[float]) -> Interval:
    if len(values) < 2 or not all(map(math.isfinite, values)):
        return None
    mean, half = fmean(values), _t(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return mean - half, mean + half


def _t(freedom: int) -> float:
    """The 97.5th percentile of Student's distribution, by bisection on its angle."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, freedom) < 0.95 else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """The chance that |t| is under sqrt(freedom) tan(angle). It is a finite sum."""
    sine, cosine, is_odd = math.sin(angle), math.cos(angle), freedom % 2
    term, total = cosine if is_odd else 1.0, 0.0
    for k in range(2 + is_odd, freedom + 1, 2):
        total += term
        term *= cosine**2 * (k - 1) / k
    return 2 / math.pi * (angle + sine * total) if is_odd else sine * total
