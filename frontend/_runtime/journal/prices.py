"""Keeps a run's own prices in its journal, for those who read it later."""

from __future__ import annotations

from typing import Any

import msgspec

from kernel._providers import Prices
from kernel.journal._facade import Store, from_json

from ..settings import RunSettings

_KEY = "prices"


def keep_prices(store: Store, settings: RunSettings) -> None:
    """A resume adds to the earlier prices, as it may no longer name a model that they were for."""
    if given := Prices.load(settings.prices).content:
        store.set_meta(_KEY, _kept(store) | msgspec.to_builtins(given, enc_hook=dict))


def prices_of(store: Store, given: Prices) -> Prices:
    """The prices that the run had, but for the models in `given`."""
    return Prices.load(_kept(store) | (given.content or {}))


def _kept(store: Store) -> dict[str, Any]:
    kept: dict[str, Any] = from_json(store.meta.get(_KEY, "{}"), dict[str, Any])
    return kept
