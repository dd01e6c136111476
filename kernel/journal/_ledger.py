"""What each request to a model cost: stored before it is sent, and settled afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import attrs

from ..door import Charge, Usage
from ._store import Store, from_json

_UNMETERED = "unmetered calls"  # in `meta`: how many calls were recorded in format 1
_CACHE = ""  # in a model's place: it marks a call as free, where no row would mean "not metered"


@attrs.frozen(eq=False, repr=False)
class CallLedger:
    """The `Ledger` of one call."""

    _store: Store
    _call: int

    @classmethod
    def open(cls, store: Store, call: int) -> CallLedger:
        """Call this before the call's row is put, so that no crash leaves the row unexplained."""
        if _UNMETERED not in store.meta:
            store.set_meta(_UNMETERED, store.calls)
        return cls(store, call)

    def add(self, charge: Charge) -> int:
        self.settle(id := self._store.new_charge_id(), charge)
        return id

    def waive(self) -> None:
        self.add(Charge(_CACHE, Usage(), False))

    async def sync(self) -> None:
        await self._store.sync()

    def settle(self, id: int, charge: Charge | None) -> None:
        if charge is None:
            self._store.put("drop charge", id)
        else:
            row = charge.model, *attrs.astuple(charge.usage), int(charge.is_assumed)
            self._store.put("charge", id, self._call, *row, charge.endpoint)


def unmetered_calls(store: Store) -> int:
    """The id of the last call that was recorded in format 1, or 0."""
    return int(from_json(store.meta.get(_UNMETERED, str(store.calls)), int))


def charges(store: Store) -> Iterator[tuple[int, Charge]]:
    """Yield each charge, after the id of its call. A reservation that is unsettled is assumed."""
    sql = "SELECT * FROM charges WHERE id > ? ORDER BY id LIMIT 1024"
    for row in store.scan(sql):
        if row[2] != _CACHE:
            yield row[1], _charge(*row[2:])
    yield from _derived_charges(store)


@lru_cache(1024)
def _charge(*row: Any) -> Charge:
    model, *tokens, is_assumed, endpoint = row
    return Charge(model, Usage(*tokens), bool(is_assumed), endpoint)


def _derived_charges(store: Store) -> Iterator[tuple[int, Charge]]:
    """One charge for each call of format 1, and for each reply that no budget has charged.

    Format 1 has no worst case for a call without a reply, so its assumed usage is zero.
    """
    sql = """
        SELECT id, model, iif(status = 'done', json_extract(result, '$.usage'), '{}') FROM calls
        WHERE id NOT IN (SELECT call FROM charges) AND model IS NOT NULL
        AND (status = 'done' OR status != 'suspended' AND id <= ?) ORDER BY id
    """
    for id, model, text in store.query(sql, unmetered_calls(store)):
        usage = from_json(text, Usage)
        yield id, Charge(model, usage, not usage.input_tokens)
