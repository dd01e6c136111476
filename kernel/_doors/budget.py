"""The door that holds a whole run to its limits on model calls, tokens and dollars."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from typing import Any

import attrs
import trio

from .._charges import Charge
from .._providers import Prices, model_name, priced_endpoint, prompt_bound, prompt_size
from ..door import Door, Model, ModelCall, Reply, Site, Usage
from ..errors import BudgetSpent, SettingsError
from ..stm import TVar, Tx, atomically, atomically_nowait
from .account import Account, Amounts, Ask, Claim, Grant
from .bill import Bill, Hold
from .made_up import MADE_UP
from .model_door import ModelDoor


def limits_by_flag(calls: int | None, tokens: int | None, cost: float | None) -> dict[str, float]:
    """Return the limits that are set. Raises `SettingsError` for a negative one."""
    limits = {"--max-calls": calls, "--max-tokens": tokens, "--max-cost": cost}
    for flag, most in limits.items():
        if most is not None and not most >= 0:
            raise SettingsError(f"{flag} must be 0 or more, not {most}")
    return {flag: most for flag, most in limits.items() if most is not None}


class Budget(ModelDoor):
    """Before a request is sent, one transaction checks that its worst case fits, and holds that.

    One that does not fit waits for those under way, and then gets what is left as `max_tokens`.
    """

    def __init__(
        self,
        inner: Door,
        max_calls: int | None,
        max_tokens: int | None,
        max_cost: float | None,
        prices: Prices,
    ) -> None:
        super().__init__(inner)
        self._limits = limits_by_flag(max_calls, max_tokens, max_cost)  # on tokens and dollars
        self._max_calls = self._limits.pop("--max-calls", None)
        self._prices = prices
        self._account = TVar(Account(), "the budget's account")
        self._keys = count()
        self._counts_calls = self._max_calls not in (None, math.inf)
        # By model: the most tokens that its server has added to a prompt, beyond our bound.
        self._overheads: dict[tuple[str | None, str | None], int] = {}

    def _charge(self, charges: Iterable[tuple[int, Charge]]) -> None:
        """Count earlier processes' requests, by their calls' ids. The default limit does not."""
        if not self._limits and not self._counts_calls:
            return
        calls, account, measure = set(), self._account.value, lru_cache(1024)(self._measure)
        for call, charge in charges:
            calls.add(call)
            account = account.charge(0, measure(charge))
        atomically_nowait(self._account.set, account.charge(len(calls), {}))

    async def _call_model(self, site: Site, request: ModelCall) -> Any:
        self._keep_allowance(site._allowance)
        if not (self._limits or self._counts_calls or site._ledger):
            await trio.lowlevel.checkpoint()
            return await self.inner.call(site, request)
        bill = Bill(self, site, request)
        try:
            reply: Reply = await bill.run(self.inner)
        finally:
            if self._counts_calls and bill.is_counted and bill.last is None:
                if site._allowance is not None:
                    site._allowance.take()
                await self._refund(site)
        if reply.stop == "cut" and (hold := bill.last) and hold.grant.length < hold.ask.wanted:
            flag = hold.grant.tightest
            used = hold.grant.used + self._measure(hold.charge(reply)).get(flag, 0)
            reached = self._reached(flag, used, "it cut a reply short")
            reached._paid = reply
            raise reached
        return reply

    def _keep_allowance(self, allowance: Any) -> None:
        """An input's allowance ends loops, so it counts every call that `max_calls` does not."""
        if allowance is None:
            return
        if allowance.left > 0:
            if self._max_calls is None:
                allowance.take()
        elif self._max_calls is not None:
            raise BudgetSpent("too many model calls for one input have reached no server")
        else:
            while allowance.parent is not None:
                allowance = allowance.parent
            error = _out_of_calls(allowance.most, " (the default for each input)")
            error._by_default = True
            raise error

    # A budget whose account is kept in another process overrides the next three methods.

    async def _reserve(self, site: Site, ask: Ask) -> Grant:
        def reserve(tx: Tx) -> Grant:
            account, grant = self._account.get(tx).reserve(ask)
            tx.check(grant.verdict != "wait")
            if grant.verdict == "go":
                self._account.set(tx, account)
            return grant

        return await atomically(reserve)

    async def _settle(self, site: Site, key: str, amounts: Amounts) -> None:
        atomically_nowait(self._account.modify, lambda account: account.settle(key, amounts))

    async def _refund(self, site: Site) -> None:
        atomically_nowait(self._account.modify, Account.refund)

    async def _hold(self, site: Site, request: ModelCall, extra: int, *, is_first: bool) -> Hold:
        model = request.model
        overhead = self._overheads.get(_server_of(model), 0)
        if model.provider in MADE_UP:
            worst = Usage(prompt_size(request, bytes_per_token=4))
        else:
            size = prompt_bound(request) + extra + overhead
            worst = Usage(size, cache_write_tokens=size)
        claims = {}
        if self._limits:
            name, endpoint, size = model_name(model), priced_endpoint(model), worst.input_tokens

            def measure(usage: Usage) -> Amounts:
                return self._measure(Charge(name, usage, True, endpoint))

            if "--max-cost" in self._limits:  # most prices make a cache write dearest, but not all
                ways = worst, Usage(size), Usage(size, cached_tokens=size)
                worst = max(ways, key=lambda usage: measure(usage)["--max-cost"])
            fixed, longer = measure(worst), measure(attrs.evolve(worst, output_tokens=1000))
            for flag, limit in self._limits.items():
                claims[flag] = Claim(limit, fixed[flag], (longer[flag] - fixed[flag]) / 1000)
        most = math.inf if self._max_calls is None else self._max_calls
        # OpenAI's API refuses a shorter reply.
        shortest = min(16, model.max_tokens) if model.provider == "openai" else 1
        lengths = max(shortest, 1 + (model.thinking_budget or 0)), model.max_tokens
        ask = Ask(str(next(self._keys)), most if is_first else None, claims, *lengths)
        grant = await self._reserve(site, ask)
        if grant.verdict == "no calls":
            raise _out_of_calls(most)
        if grant.verdict == "no room":
            raise self._reached(grant.tightest, grant.used, "the next call could pass it")
        return Hold(ask, grant, model, worst, overhead)

    async def _release(self, site: Site, hold: Hold, charge: Charge | None) -> None:
        if charge and (excess := charge.usage.input_tokens - hold.prompt.input_tokens) > 0:
            server = _server_of(hold.model)
            self._overheads[server] = max(self._overheads.get(server, 0), hold.overhead + excess)
        await self._settle(site, hold.ask.key, self._measure(charge))

    def _measure(self, charge: Charge | None) -> Amounts:
        amounts: Amounts = {}
        if charge is None or charge.usage == Usage():
            return amounts
        if "--max-tokens" in self._limits:
            amounts["--max-tokens"] = charge.usage.input_tokens + charge.usage.output_tokens
        if "--max-cost" in self._limits:
            if (cost := self._prices.cost(charge.model, charge.usage, charge.endpoint)) is None:
                why = f"the price of {charge.model} is unknown"
                raise BudgetSpent(f"--max-cost cannot be kept, as {why}")
            amounts["--max-cost"] = cost
        return amounts

    def _reached(self, flag: str, used: float, why: str) -> BudgetSpent:
        limit = f"{flag} {self._limits[flag]:.10g}"
        return BudgetSpent(f"the run has reached {limit}: {why} ({used:.10g} used)")


def _server_of(model: Model) -> tuple[str | None, str | None]:
    return model.endpoint, model.model


def _out_of_calls(most: float, note: str = "") -> BudgetSpent:
    return BudgetSpent(f"the run has reached --max-calls {most}{note}")
