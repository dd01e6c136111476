"""From samples to Markdown tables and a chart."""

from __future__ import annotations

from html import escape
from statistics import median
from typing import TypeAlias

from .rows import ROWS, US, Row, Target, is_ours

# For each side of a row, one figure from each repeat.
Samples: TypeAlias = dict[str, list[float]]


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def verdict(row: Row, target: Target, samples: Samples) -> list[str]:
    """The cells of one line. A ratio is taken within each repeat, as the machine's speed drifts."""
    values, unit, bound = samples[target.side], f" {row.unit}", target.bound
    meaning = ""
    if target.others:
        other = min(target.others, key=lambda side: median(samples[side]))
        costs = [ours / theirs for ours, theirs in zip(values, samples[other], strict=True)]
        values = costs if target.kind == "cost" else [1 / cost for cost in costs]
        unit, meaning = "×", f" the {'time' if target.kind == 'cost' else 'speed'} of {other}"
    middle = median(values)
    cells = [
        row.title if target.side == US else f"{row.title}: {target.side}",
        f"**{figure(middle)}{unit}**{meaning}",
        f"{figure(min(values))} to {figure(max(values))}",
    ]
    if bound is None:
        return [*cells, "none", ""]
    sign, met = ("≤", middle <= bound) if target.kind == "cost" else ("≥", middle >= bound)
    return [*cells, f"{sign} {bound:g}{unit}", "met" if met else "**missed**"]


def table(head: list[str], lines: list[list[str]]) -> str:
    top, *rest = (f"| {' | '.join(cells)} |" for cells in [head, *lines])
    return "\n".join([top, "|---" * len(head) + "|", *rest])


def ratios(results: dict[str, Samples]) -> str:
    lines = [
        verdict(ROWS[name], target, samples)
        for name, samples in results.items()
        for target in ROWS[name].targets
        if samples.keys() >= set(target.others)
    ]
    return table(["Work", "Median", "Range", "Target", ""], lines) if lines else ""


def medians(name: str, samples: Samples) -> str:
    sides = "; ".join(f"{side}: {figure(median(values))}" for side, values in samples.items())
    return f"{sides} ({ROWS[name].unit})"


def times(results: dict[str, Samples]) -> str:
    return table(["Row", "Medians"], [[f"`{n}`", medians(n, s)] for n, s in results.items()])


WIDTH, AXIS, BARS, LINE = 430, 180, 220, 22


def panel(row: Row, samples: Samples) -> list[str]:
    scale = BARS / max(map(max, samples.values()))
    parts = [
        f'<text y="12"><tspan font-weight="bold">{escape(row.title)}</tspan>'
        f'<tspan dx="8" fill="#59636e">{row.unit}</tspan></text>'
    ]
    for n, side in enumerate(sorted(samples, key=lambda side: median(samples[side])), 1):
        values, y = samples[side], 12 + n * LINE
        low, high = (AXIS + scale * value for value in (min(values), max(values)))
        parts += [
            f'<text x="{AXIS - 56}" y="{y}" text-anchor="end">{escape(side)}</text>',
            f'<rect x="{AXIS}" y="{y - 12}" width="{max(1, scale * median(values)):.1f}" '
            f'height="15" fill="{"#0969da" if is_ours(row, side) else "#afb8c1"}"/>',
            f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#1f2328"/>',
            f'<text x="{AXIS - 6}" y="{y}" text-anchor="end">{figure(median(values))}</text>',
        ]
    return parts


def chart(results: dict[str, Samples]) -> str:
    """A panel for each charted row, two abreast, each with its own linear scale."""
    shown = [(ROWS[name], samples) for name, samples in results.items() if ROWS[name].charted]
    shown.sort(key=lambda item: -len(item[1]))
    parts, top = [], 16
    for first in range(0, len(shown), 2):
        pair = shown[first : first + 2]
        for column, (row, samples) in enumerate(pair):
            place = f'<g transform="translate({16 + column * WIDTH} {top})">'
            parts += [place, *panel(row, samples), "</g>"]
        top += LINE * (2 + max(len(samples) for _, samples in pair))
    note = "Shorter is faster. Blue is plumb. A bar is the median, and its line the range."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * WIDTH + 16}" height="{top + 20}" '
            'font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            f'<text x="16" y="{top + 4}" fill="#59636e">{note}</text>',
            "</svg>\n",
        ]
    )
