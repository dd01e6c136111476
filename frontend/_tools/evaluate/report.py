"""The results of an evaluation, with their 95% intervals, as data and as a table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist, fmean, stdev
from typing import Any, TypeAlias

from kernel._providers import total_cost
from kernel._types import preview

from ..._compiler import printable
from ..._runtime import Record, record_as_json
from ..tables import aligned, dollars
from .trial import NO_SCORE, Result

Interval: TypeAlias = tuple[float, float] | None  # None for too few cases, or an unscored one

_Z = NormalDist().inv_cdf(0.975)
_CHANGES_SHOWN = 10
_LONGEST_NAME = 40  # characters


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    return {"variants": [_variant(result, results[0]) for result in results]}


def _variant(result: Result, first: Result) -> dict[str, Any]:
    cases = [
        record_as_json(record, case.place) | {"expected": case.expected, "score": _known(score)}
        for case, record, score in zip(result.cases, result.records, result.scores, strict=True)
    ]
    changed = [
        {key: cases[n][key] for key in ("file", "line", "input")}
        | {"before": _known(first.scores[n]), "after": _known(result.scores[n])}
        for n in _changed(first, result)
    ]
    interval = of_difference(first.scores, result.scores)
    difference = {"mean": _known(result.mean - first.mean), "interval": interval}
    return {
        "name": result.name,
        "mean": _known(result.mean),
        "interval": of_mean(result.scores),
        "failures": sum(record.error is not None for record in result.records),
        **_totals(result.records),
        "seconds": round(result.seconds, 6),
        "judge": _totals(result.judging),
        "difference": None if result is first else difference,
        "changed": changed,
        "cases": cases,
    }


def _known(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _totals(records: Sequence[Record]) -> dict[str, Any]:
    counts = ("calls", "input_tokens", "output_tokens")
    sums = {name: sum(getattr(record, name) for record in records) for name in counts}
    return sums | {"cost": total_cost([record.cost for record in records])}


def _changed(first: Result, other: Result) -> list[int]:
    """The cases whose score differs, the worst loss first."""
    pairs = enumerate(zip(first.scores, other.scores, strict=True))
    gains = {n: after - before for n, (before, after) in pairs if after != before}
    return sorted(gains, key=gains.__getitem__)


def as_table(results: Sequence[Result]) -> str:
    def spending(totals: dict[str, Any]) -> list[str]:
        tokens, cost = totals["input_tokens"] + totals["output_tokens"], totals["cost"]
        return [f"{totals['calls']:,}", f"{tokens:,}", dollars(cost)]

    rows = [["variant", "mean", "95% interval", "failures", "calls", "tokens", "cost", "time"]]
    names = [_short_name(number, result.name) for number, result in enumerate(results, 1)]
    for name, each in zip(names, as_json(results)["variants"], strict=True):
        mean = ["none", ""]
        if each["mean"] is not None:
            mean = [f"{each['mean']:.3f}", _span(each["interval"], "")]
        time = f"{each['seconds']:.1f} s"
        rows.append([name, *mean, f"{each['failures']:,}", *spending(each), time])
    judging = _totals([record for result in results for record in result.judging])
    if judging["calls"]:
        rows.append(["(the judge)", "", "", "", *spending(judging), ""])
    lines: list[str] = []
    if any(result.mean == NO_SCORE for result in results):
        lines += "", "0 may not be the worst score, so a variant with a failed case has no mean."
    for name, result in zip(names[1:], results[1:], strict=True):
        lines += "", *_comparison(f"{name} against {names[0]}", results[0], result)
    return aligned(rows) + "".join(f"{line}\n" for line in lines)


def _short_name(number: int, name: str) -> str:
    """A name may hold a whole prompt. Two may differ only in what is cut, so it gets a number."""
    if len(name) > _LONGEST_NAME:
        name = f"[{number}] {name[:20]}...{name[-13:]}"
    return printable(name)


def _comparison(title: str, first: Result, other: Result) -> Iterator[str]:
    changed, interval = _changed(first, other), of_difference(first.scores, other.scores)
    better = sum(other.scores[n] > first.scores[n] for n in changed)
    gain = _known(other.mean - first.mean)
    difference = "no mean to compare" if gain is None else f"{gain:+.3f} ({_span(interval, '+')})"
    yield printable(
        f"{title}: {difference}; {better} better, {len(changed) - better} worse, "
        f"of {len(first.scores):,} cases"
    )
    for n in changed[:_CHANGES_SHOWN]:
        case, change = other.cases[n], f"{_score(first.scores[n])} -> {_score(other.scores[n])}"
        yield printable(f"  {case.place}: {change}  {preview(case.input)}")
    if len(changed) > _CHANGES_SHOWN:
        yield f"  and {len(changed) - _CHANGES_SHOWN:,} more: --format json lists them all"


def _score(score: float) -> str:
    return "failed" if score == NO_SCORE else f"{score:g}"


def _span(interval: Interval, sign: str) -> str:
    return "too few cases" if interval is None else " to ".join(f"{x:{sign}.3f}" for x in interval)


def of_mean(scores: Sequence[float]) -> Interval:
    """Wilson's for scores of 0 and 1, which has width even if all are equal. Else Student's."""
    if not set(scores) <= {0, 1}:
        return _student(scores)
    n, mean = len(scores), fmean(scores)
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(mean * (1 - mean) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    return _around(mean, centre, half, 0)


def of_difference(first: Sequence[float], second: Sequence[float]) -> Interval:
    """Of `second` less `first`: Bonett and Price's for scores of 0 and 1, and else Student's."""
    differences = [b - a for a, b in zip(first, second, strict=True)]
    if not {*first, *second} <= {0, 1}:
        return _student(differences)
    n = len(differences) + 2
    gained, lost = ((differences.count(change) + 1) / n for change in (1, -1))
    half = _Z * math.sqrt((gained + lost - (gained - lost) ** 2) / n)
    return _around(fmean(differences), gained - lost, half, -1)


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
