"""From samples to a Markdown table and a chart."""

from __future__ import annotations

from html import escape
from statistics import median
from typing import TypeAlias

from .rows import ROWS, US, Row, Target, is_ours

# For each side of a row, one figure from each repeat.
Samples: TypeAlias = dict[str, list[float]]


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def verdict(row: Row, target: Target, samples: Samples) -> str:
    """A ratio is taken within each repeat, as the machine's speed drifts."""
    values, times, meaning = samples[target.side], "", ""
    if target.others:
        other = min(target.others, key=lambda side: median(samples[side]))
        costs = [ours / theirs for ours, theirs in zip(values, samples[other], strict=True)]
        values = costs if target.kind == "cost" else [1 / cost for cost in costs]
        times, meaning = "×", f" the {'time' if target.kind == 'cost' else 'speed'} of {other}"
    middle, bound = median(values), target.bound
    text = f"**{figure(middle)}{times}**{meaning}"
    if len(values) > 1:
        text += f" ({figure(min(values))}-{figure(max(values))})"
    if bound is not None:
        sign, met = ("≤", middle <= bound) if target.kind == "cost" else ("≥", middle >= bound)
        text += f", {'meets' if met else '**misses**'} {sign}{bound:g}{times}"
    return text if target.side == US else f"{target.side}: {text}"


def medians(name: str, samples: Samples) -> str:
    sides = "; ".join(f"{side}: {figure(median(values))}" for side, values in samples.items())
    return f"{sides} ({ROWS[name].unit})"


def table(results: dict[str, Samples]) -> str:
    lines = ["| Work | Medians | Against the target |", "|---|---|---|"]
    for name, samples in results.items():
        row = ROWS[name]
        measured = [target for target in row.targets if samples.keys() >= set(target.others)]
        verdicts = "<br>".join(verdict(row, target, samples) for target in measured)
        lines.append(f"| `{name}`: {row.title} | {medians(name, samples)} | {verdicts} |")
    return "\n".join(lines)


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
