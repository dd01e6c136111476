"""Adds up a journal's charges: what servers reported, and what was only assumed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import attrs
import msgspec

from kernel._doors import Budget
from kernel._providers import Prices
from kernel.door import Charge, Usage
from kernel.journal import Store

from ..batches import Spent
from ..settings import RunSettings


@attrs.frozen
class _Total:
    """A session's charges up to the id `last`, added up so that no later turn reads them."""

    terms: list[Any]  # the flags and prices that they were measured by
    last: int | None = None
    calls: int = 0
    amounts: dict[str, float] = attrs.Factory(dict)


async def go_on_spending(budget: Budget, store: Store, settings: RunSettings) -> None:
    """Charge a new budget with the store's calls, and keep the run's prices for later readers.

    Earlier prices stay, as a resume may no longer name a model that they were for.
    """
    if given := msgspec.to_builtins(Prices.load(settings.prices).content, enc_hook=dict):
        store.set("prices", _prices(store) | given)
    if not budget.flags:
        return
    known, terms = store.get("spent", _Total), [budget.flags, given]
    if known is None or known.terms != terms:
        known = _Total(terms)
    charges: Iterable[tuple[int, Charge]] = store.charges(after=known.last)
    last = None
    if store.is_session:
        charges, last = await store.apart(lambda: ([*charges], store.last_final_charge()))
    total = budget.count_earlier(charges, known.calls, known.amounts)
    if last is not None:
        store.set("spent", _Total(terms, last, *total))


def _prices(store: Store) -> dict[str, Any]:
    return store.get("prices", dict[str, Any]) or {}


@attrs.frozen
class Tally:
    """Some requests, and their cost in dollars, which is `None` if a price is unknown."""

    requests: int = 0
    usage: Usage = attrs.Factory(Usage)
    cost: float | None = 0

    def __add__(self, other: Tally) -> Tally:
        if not self.requests or not other.requests:
            return self if self.requests else other
        pairs = zip(attrs.astuple(self.usage), attrs.astuple(other.usage), strict=True)
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Tally(self.requests + other.requests, Usage(*map(sum, pairs)), cost)

    def as_json(self) -> dict[str, Any]:
        input, output = self.usage.input_tokens, self.usage.output_tokens
        return {"input_tokens": input, "output_tokens": output, "cost": self.cost}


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
    cost = lru_cache(4096)(Prices.load(_prices(store) | (prices.content or {})).cost)
    found: dict[int, Spending] = {}
    for call, charge in store.charges(only_sent=True):
        spending = found.setdefault(call, Spending(calls=1))
        tally = Tally(1, charge.usage, cost(charge))
        if charge.is_assumed:
            spending.assumed += tally
        else:
            spending.reported += tally
    return found


def usage_by_agent(store: Store, prices: Prices) -> dict[str, dict[str, Any]]:
    by_call, agents = spending_by_call(store, prices), defaultdict[str, Spending](Spending)
    for made in store.calls():
        if (call := by_call.get(made.id)) is not None:
            agent = agents[made.name]
            agent.calls += 1
            agent.reported += call.reported
            if call.assumed.cost is None:  # the model has no price, so do not show it as free
                agent.reported += Tally(1, cost=None)
            if call.assumed.usage != Usage():  # there may be no worst case
                agent.assumed += call.assumed
        elif made.model is not None and made.status == "done":  # a reply with no charge
            agents[made.name].from_cache += 1
    return {name: _row(spending) for name, spending in agents.items()}


def _row(spending: Spending) -> dict[str, Any]:
    row = {"calls": spending.calls, **spending.reported.as_json()}
    if count := spending.assumed.requests:
        row["assumed"] = {"requests": count, **spending.assumed.as_json()}
    if spending.from_cache:
        row["from_cache"] = spending.from_cache
    return row


def spent_by_run(store: Store) -> defaultdict[int, Spent]:
    """What each input has cost so far. Its time is that in which any of its calls was under way."""
    found: defaultdict[int, Spent] = defaultdict(Spent)
    charges = defaultdict(list)
    for id, charge in store.charges():
        charges[id].append(charge)
    ends: dict[int, float] = {}
    for call in store.calls():
        spent = found[call.run]
        spent.calls += call.id in charges
        spent.charges += [charge for charge in charges.pop(call.id, ()) if not charge.is_assumed]
        if call.seconds is not None:
            counted_to = max(call.started, ends.get(call.run, 0))
            ends[call.run] = max(counted_to, call.started + call.seconds)
            spent.seconds += ends[call.run] - counted_to
    return found
