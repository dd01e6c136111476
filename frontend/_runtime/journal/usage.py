"""Adds up a journal's charges by agent: what servers reported, and what was only assumed."""

from __future__ import annotations

from typing import Any

from kernel._providers import Prices
from kernel.door import Usage
from kernel.journal._facade import charges, unmetered_calls

from .replay import Recording


async def usage_by_agent(recording: Recording, prices: Prices) -> dict[str, dict[str, Any]]:
    store = recording.store
    # Format 1 does not say whether a failed or interrupted call was sent, so those are not counted.
    sql = (
        "SELECT id, name FROM calls WHERE model IS NOT NULL "
        "AND (id > ? OR status IN ('done', 'cancelled'))"
    )
    agents: dict[int, str] = dict(store.query(sql, unmetered_calls(store)))
    rows: dict[str, dict[str, Any]] = {}
    counted: set[int] = set()
    for call, charge in sorted(charges(store), key=lambda pair: pair[0]):
        if call not in agents:
            continue
        row = rows.setdefault(agents[call], {"calls": 0, **_NOTHING})
        row["calls"] += call not in counted
        counted.add(call)
        _add(row, prices, charge.model, Usage() if charge.is_assumed else charge.usage)
        if charge.is_assumed and charge.usage != Usage():
            assumed = row.setdefault("assumed", {"requests": 0, **_NOTHING})
            assumed["requests"] += 1
            _add(assumed, prices, charge.model, charge.usage)
    return rows


_NOTHING = {"input_tokens": 0, "output_tokens": 0, "cost": 0}


def _add(row: dict[str, Any], prices: Prices, model: str, usage: Usage) -> None:
    cost = prices.cost(model, usage)
    row["input_tokens"] += usage.input_tokens
    row["output_tokens"] += usage.output_tokens
    row["cost"] = None if cost is None or row["cost"] is None else row["cost"] + cost
