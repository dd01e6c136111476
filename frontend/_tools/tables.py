"""Costs and tables, as every command prints them."""

from __future__ import annotations

from collections.abc import Sequence

from .._compiler import columns


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.4f}"


def aligned(rows: Sequence[Sequence[str]], *, left: int = 1) -> str:
    """A line for each row. The first `left` columns are flush left, and the rest flush right."""
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        padding = " " * (widths[place] - columns(cell))
        return cell + padding if place < left else padding + cell

    return "".join("  ".join(padded(*each) for each in enumerate(r)).rstrip() + "\n" for r in rows)
