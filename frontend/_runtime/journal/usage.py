"""Adds up a journal's charges: what servers reported, and what was only assumed."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from typing import Any

import attrs

from kernel._providers import Prices
from kernel.door import Usage
from kernel.journal._facade import Store, charges, unmetered_calls

from .prices import prices_of
from .replay import Recording


@attrs.frozen
class Tally:
    """Some requests, and their cost in dollars, which is `None` if a price is unknown."""

    requests: int = 0
    usage: Usage = attrs.Factory(Usage)
    cost: float | None = 0

    def __add__(self, other: Tally) -> Tally:
        if not self.requests or not other.requests:
            return self if self.requests else other
        a, b = self.usage, other.usage
        usage = Usage(
            a.input_tokens + b.input_tokens,
            a.cached_tokens + b.cached_tokens,
            a.cache_write_tokens + b.cache_write_tokens,
            a.output_tokens + b.output_tokens,
        )
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Tally(self.requests + other.requests, usage, cost)

    def as_json(self) -> dict[str, Any]:
        tokens = {
            "input_tokens": self.usage.input_tokens,
            "output_tokens": self.usage.output_tokens,
        }
        return tokens | {"cost": self.cost}


@attrs.define
class Spending:
    calls: int = 0
    from_cache: int = 0
    reported: Tally = Tally()
    assumed: Tally = Tally()


def spending_by_call(store: Store, prices: Prices) -> dict[int, Spending]:
    """By the id of each call that has a charge. `prices` go before those that the run had.

    Requests are priced singly, as rates have tiers.
    """
    cost, found = lru_cache(4096)(prices_of(store, prices).cost), dict[int, Spending]()
    for call, charge in charges(store):
        spending = found.setdefault(call, Spending(calls=1))
        tally = Tally(1, charge.usage, cost(charge))
        if charge.is_assumed:
            spending.assumed += tally
        else:
            spending.reported += tally
    return found


async def usage_by_agent(recording: Recording, prices: Prices) -> dict[str, dict[str, Any]]:
    store = recording.store
    # Format 1 does not say whether a failed or interrupted call was sent, so those are not counted.
    sql = (
        "SELECT id, name, status FROM calls WHERE model IS NOT NULL "
        "AND (id > ? OR status IN ('done', 'cancelled')) ORDER BY id"
    )
    by_call, agents = spending_by_call(store, prices), defaultdict[str, Spending](Spending)
    for id, name, status in store.query(sql, unmetered_calls(store)):
        if (call := by_call.get(id)) is not None:
            agent = agents[name]
            agent.calls += 1
            agent.reported += call.reported
            if call.assumed.cost is None:  # the model has no price, so do not show it as free
                agent.reported += Tally(1, cost=None)
            if call.assumed.usage != Usage():  # format 1 has no worst case
                agent.assumed += call.assumed
        elif status == "done":  # only the cache gives a reply with no charge
            agents[name].from_cache += 1
    return {name: _row(spending) for name, spending in agents.items()}


def _row(spending: Spending) -> dict[str, Any]:
    row = {"calls": spending.calls, **spending.reported.as_json()}
    if count := spending.assumed.requests:
        row["assumed"] = {"requests": count, **spending.assumed.as_json()}
    if spending.from_cache:
        row["from_cache"] = spending.from_cache
    return row
