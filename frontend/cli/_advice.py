"""What a run says, beside its results, about paying less."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from kernel._events import Instrument
from kernel._providers import Prices
from kernel.door import ModelWork

from .._compiler import all_graphs, ir
from .._runtime import RunSettings, open_cache
from .._tools.tables import dollars
from ._stdio import say

_MANY = 10  # inputs


@contextmanager
def cache_with_summary(settings: RunSettings) -> Iterator[RunSettings]:
    """Open the cache, if there is one, and say at the end what it has saved."""
    with open_cache(settings) as settings:
        try:
            yield settings
        finally:
            if not isinstance(cache := settings.cache, str | os.PathLike | None):
                hits, prices = cache.hits.total(), Prices.load(settings.prices)
                saved = prices.total(cache.hits.elements())
                tokens = sum(
                    count * (hit.usage.input_tokens + hit.usage.output_tokens)
                    for hit, count in cache.hits.items()
                )
                money = "(the price is unknown)" if saved is None else f"and {dollars(saved)}"
                say(f"cache: {hits:,} hit{'s' * (hits != 1)}, saved {tokens:,} tokens {money}")


class LongMemory(Instrument):
    """Hints once at `--each`, when an agent is sent its answers to many other inputs."""

    follows = (ModelWork,)

    def __init__(self, graph: ir.Graph) -> None:
        self._forgetful = {
            node.name
            for each in all_graphs(graph)
            for node in each.nodes
            if isinstance(node.stage, ir.Agent) and "max_history" in node.stage.settings
        }
        self._admitted, self._has_spoken = 0, False

    def admitted(self, count: int) -> None:
        self._admitted += count

    @contextmanager
    def during(self, work: ModelWork) -> Iterator[None]:
        site, is_long = work.site, len(work.request.history) + 1 >= _MANY
        is_due = is_long and self._admitted >= _MANY and site.name not in self._forgetful
        if is_due and not self._has_spoken:
            self._has_spoken = True
            say(
                f"hint: {site.name} remembers every earlier input, and is paid to read them all "
                "again in each call. If the inputs are independent, add --each"
            )
        yield
