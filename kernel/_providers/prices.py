"""What tokens cost."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Annotated, Any

import attrs
import msgspec

from .._types import preview, read_json
from ..door import Charge, Model, Usage
from ..errors import SettingsError
from .address import DEFAULT_MODEL
from .habits import habits

_Dollars = Annotated[float, msgspec.Meta(ge=0)]


# Only a struct lets msgspec refuse a misspelt field, which would otherwise be priced as input.
class _Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. The cache's prices default to that of input."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None
    cache_write_1h: _Dollars | None = None  # by default, twice that of input
    searches: _Dollars | None = None  # for a thousand

    def of(self, usage: Usage) -> float:
        read, written = usage.cached_tokens, usage.cache_write_tokens
        hourly = usage.hour_write_tokens
        return (
            (usage.input_tokens - read - written) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + (written - hourly) * (self.input if self.cache_write is None else self.cache_write)
            + hourly * (2 * self.input if self.cache_write_1h is None else self.cache_write_1h)
            + usage.output_tokens * self.output
        ) / 1e6


def is_hourly(model: Model) -> bool:
    """Whether the user has asked for the dearer entries that last an hour."""
    mark = model.extra.get("cache_control")
    return isinstance(mark, dict) and mark.get("ttl") == "1h"


def model_name(model: Model) -> str:
    """The name to price a call by. A script is priced as the model that it stands in for."""
    return model.model or DEFAULT_MODEL


def charge_of(model: Model, usage: Usage, *, is_assumed: bool = False) -> Charge:
    """The charge for `usage`, with the service that prices it if that is not the provider's own."""
    endpoint = model.endpoint or os.environ.get(f"{model.provider.upper()}_BASE_URL") or ""
    if model.client or re.search(r"[@?#]", endpoint):
        endpoint = ""  # a journal stores it, and such a URL may hold a secret; none gets a request
    return Charge(model_name(model), usage, is_assumed, endpoint.strip() or None)


def total_cost(costs: Iterable[float | None]) -> float | None:
    """The sum, or `None` if any part is unknown."""
    costs = [*costs]
    return None if None in costs else round(sum(filter(None, costs), 0.0), 12)


@attrs.frozen(eq=False, repr=False)
class Prices:
    """The prices of models: from the user's own table, or else from genai-prices."""

    content: dict[str, Any] | None  # the JSON source, from which `load` rebuilds the prices
    _table: Mapping[str, _Price]

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Mapping[str, Any] | None) -> Prices:
        if source is None:
            return cls(None, {})
        label = "the prices" if isinstance(source, Mapping) else f"the prices {source}"
        table, entry = {}, ""
        try:
            content = source if isinstance(source, Mapping) else read_json(source)
            for model, price in msgspec.convert(content, dict[str, Any]).items():
                entry = f"for {preview(model)}: "
                table[model] = msgspec.convert(price, _Price)
        except OSError as error:
            raise SettingsError(f"cannot read {label}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            example = '{"my-model": {"input": 0.5, "output": 2}}'
            hint = f"write the like of {example}, in dollars for a million tokens"
            raise SettingsError(f"{label}: {entry}{error}\nhint: {hint}") from None
        return cls(dict(content), table)

    def total(self, charges: Iterable[Charge]) -> float | None:
        """The cost of them all. A look-up is slow, so a row of equal charges gets only one."""
        costs = ((self.cost(charge), len([*row])) for charge, row in groupby(charges))
        return total_cost(cost and cost * count for cost, count in costs)

    def cost(self, charge: Charge) -> float | None:
        """The cost in US dollars, or `None` if the price is unknown."""
        cost = self._of_tokens(charge.model, charge.usage, charge.endpoint)
        if cost is None or not charge.usage.searches:
            return cost
        if (own := self._table.get(charge.model)) is None or (fee := own.searches) is None:
            fee = habits("", "", charge.model).search_price
        return cost + fee * charge.usage.searches / 1000

    def _of_tokens(self, model: str, usage: Usage, endpoint: str | None) -> float | None:
        if model in self._table:
            return self._table[model].of(usage)
        if stated := habits("", "", model).price:
            return _Price(**stated).of(usage)
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=usage.hour_write_tokens or None,
            output_tokens=usage.output_tokens,
        )
        for url in dict.fromkeys([endpoint, None]):  # the service's own price, or else the maker's
            with suppress(LookupError):
                price = genai_prices.calc_price(counts, model, provider_api_url=url)
                return float(price.total_price)
        return None

    def require(self, models: Iterable[Model]) -> None:
        for model in sorted(models, key=model_name):
            if self.cost(charge := charge_of(model, Usage())) is None:
                raise SettingsError(
                    f"--max-cost needs the price of {charge.model}, which is unknown: "
                    "give it with --prices FILE, or use --max-tokens"
                )
