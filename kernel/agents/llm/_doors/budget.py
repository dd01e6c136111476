"""One budget for a whole run."""

from __future__ import annotations

from typing import Any

from ....door import Door, ModelCall, Request, Site
from ....errors import BudgetSpent, SettingsError
from ....stm import TVar, Tx, atomically

CALLS_PER_INPUT = 100


class Budget(Door):
    """Seeing room and taking it are one transaction, so no two calls share a place."""

    def __init__(self, inner: Door, max_calls: int | None) -> None:
        if max_calls is not None and max_calls < 0:
            raise SettingsError(f"--max-calls must be 0 or more, not {max_calls}")
        self._inner = inner
        self._max_calls = max_calls
        self._admitted = 0
        self._calls = TVar(0, "budget.calls")

    def admit(self, count: int) -> None:
        self._admitted += count

    def emitted(self, values: list[Any]) -> None:
        self._inner.emitted(values)

    async def call(self, site: Site, request: Request) -> Any:
        if isinstance(request, ModelCall):
            await atomically(self._reserve)
        return await self._inner.call(site, request)

    def _reserve(self, tx: Tx) -> None:
        most, default = self._max_calls, ""
        if most is None:
            most = CALLS_PER_INPUT * max(1, self._admitted)
            default = f" (the default: {CALLS_PER_INPUT} for each input)"
        if (calls := self._calls.get(tx)) >= most:
            raise BudgetSpent(f"the run has reached --max-calls {most}{default}")
        self._calls.set(tx, calls + 1)
