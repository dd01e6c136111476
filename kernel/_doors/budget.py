"""The door that holds a whole run to its limits on model calls, tokens and dollars.

The unit is the request: each is reserved before it is sent, and settled once. The arithmetic is an
`Account`, which is immutable and never waits. msgspec can encode it, as it can an `Ask` and a
`Grant`. So whoever keeps it needs only to apply one operation at a time: `Budget` uses a `TVar`.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Awaitable, Iterable
from functools import lru_cache
from itertools import count
from typing import Any, Literal, TypeAlias

import attrs
import trio

from .. import door
from .._allowance import Allowance
from .._providers import (
    Prices,
    charge_of,
    is_hourly,
    prompt_bound,
    prompt_size,
    prompt_with_uses,
    reply_bound,
    web_tools,
    with_room,
    with_uses,
)
from ..door import Charge, Door, InFront, Model, ModelCall, Outcome, Permit, Reply, Site, Usage
from ..errors import BudgetSpent, RunError, SettingsError
from ..stm import TVar, Tx, atomically, atomically_nowait
from .script import MADE_UP

_MOST_USES = 20  # of one web tool, in one request

Amounts: TypeAlias = dict[str, float]  # tokens or dollars, by the flag that limits them


@attrs.frozen
class Claim:
    """A request's worst case under one limit: a fixed part, and a part for each token of reply."""

    limit: float
    fixed: float
    per_token: float

    def amount(self, length: int) -> float:
        return self.fixed + self.per_token * length

    def room(self, taken: float) -> float:
        """The longest reply, in tokens, that fits beside what is `taken`."""
        left = self.limit - taken - self.fixed
        return left / self.per_token if self.per_token else math.copysign(math.inf, left)


@attrs.frozen
class Ask:
    """What one request needs."""

    key: str  # names its hold
    max_calls: float | None  # None unless it is a call's first request, which counts as the call
    claims: dict[str, Claim] = attrs.Factory(dict)  # by flag
    least: int = 0  # tokens of reply
    wanted: int = 0


@attrs.frozen
class Grant:
    verdict: Literal["go", "wait", "no calls", "no room"]
    length: int = 0  # the tokens of reply that it may ask for
    tightest: str = ""  # the flag of the limit that leaves the least room
    used: float = 0  # of that limit


@attrs.frozen
class Account:
    calls: int = 0
    spent: Amounts = attrs.Factory(dict)
    holds: dict[str, Amounts] = attrs.Factory(dict)  # of the requests under way, by key
    held: Amounts = attrs.Factory(dict)  # the sum of the holds

    def reserve(self, ask: Ask, *, may_wait: bool = True) -> tuple[Account, Grant]:
        """Hold a request's worst case. The account changes only if the verdict is "go".

        A request that does not fit waits for those under way, and then gets what is left.
        Without `may_wait` it gets that at once, and their holds count as used.
        """
        if ask.max_calls is not None and self.calls >= ask.max_calls:
            return self, Grant("no calls")
        calls = self.calls + (ask.max_calls is not None)
        if not ask.claims:
            return Account(calls, self.spent, self.holds, self.held), Grant("go", ask.wanted)
        room, flag = min((claim.room(self._taken(f)), f) for f, claim in ask.claims.items())
        if room < ask.wanted:
            if may_wait and self.holds:
                return self, Grant("wait")
            if room < ask.least:
                return self, Grant("no room", 0, flag, self._taken(flag))
        length = int(min(room, ask.wanted))
        hold = {f: claim.amount(length) for f, claim in ask.claims.items()}
        after = Account(calls, self.spent, {**self.holds, ask.key: hold}, _sum(self.held, hold))
        return after, Grant("go", length, flag, self._taken(flag))

    def settle(self, key: str, amounts: Amounts) -> Account:
        """Replace a hold with what its request cost. Settling it again changes nothing."""
        if key not in self.holds:
            return self
        holds = {other: hold for other, hold in self.holds.items() if other != key}
        # The holds are summed afresh, as subtraction would leave rounding errors behind.
        return Account(self.calls, _sum(self.spent, amounts), holds, _sum(*holds.values()))

    def refund(self) -> Account:
        """Take back the count of a call that sent no request."""
        return attrs.evolve(self, calls=self.calls - 1)

    def charge(self, calls: int, amounts: Amounts) -> Account:
        """Add what an earlier process spent."""
        return Account(self.calls + calls, _sum(self.spent, amounts), self.holds, self.held)

    def _taken(self, flag: str) -> float:
        return self.spent.get(flag, 0) + self.held.get(flag, 0)


def _sum(*parts: Amounts) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for flag, amount in part.items():
            total[flag] = total.get(flag, 0) + amount
    return total


def limits_by_flag(calls: int | None, tokens: int | None, cost: float | None) -> dict[str, float]:
    """Return the limits that are set. Raises `SettingsError` for a negative one."""
    limits = {"--max-calls": calls, "--max-tokens": tokens, "--max-cost": cost}
    for flag, most in limits.items():
        if most is not None and not most >= 0:
            raise SettingsError(f"{flag} must be 0 or more, not {most}")
    return {flag: most for flag, most in limits.items() if most is not None}


class ModelDoor(InFront):
    """Gives each model call to `_call_model`, and passes on any other request untouched."""

    def call(self, site: Site, request: door.Request) -> Awaitable[Any]:
        if isinstance(request, ModelCall):
            return self._call_model(site, request)
        return self.inner.call(site, request)

    @abstractmethod
    async def _call_model(self, site: Site, request: ModelCall) -> Reply: ...

    def _only_runs_functions(self) -> bool:
        return self.inner._only_runs_functions()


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

    @property
    def flags(self) -> list[str]:
        """The limits that it counts towards. The default limit is none of them."""
        return [*self._limits, *["--max-calls"] * self._counts_calls]

    def count_earlier(
        self, charges: Iterable[tuple[int, Charge]], calls: int, spent: Amounts
    ) -> tuple[int, Amounts]:
        """Count earlier requests: some by their calls' ids, the rest in total. Returns the sum."""
        ids, account, measure = set(), self._account.value, lru_cache(1024)(self._measure)
        for call, charge in charges:
            ids.add(call)
            account = account.charge(0, measure(charge))
        atomically_nowait(self._account.set, account := account.charge(calls + len(ids), spent))
        return account.calls, account.spent

    async def _call_model(self, site: Site, request: ModelCall) -> Reply:
        record = site.record
        self._keep_allowance(record.allowance)
        if not (self._limits or self._counts_calls or record.ledger):
            await trio.lowlevel.checkpoint()
            reply: Reply = await self.inner.call(site, request)
            return reply
        bill = _Bill(self, site, request, await self._hold(site, request, 0, is_first=True))
        try:
            reply = await bill.run(self.inner)
        finally:
            if self._counts_calls and not bill.sent:
                if record.allowance is not None:
                    record.allowance.take()
                await self._refund(site)
        hold = bill.sent[-1] if bill.sent else None
        bill.sent.clear()  # its holds refer to it, and a cycle would wait for the collector
        if reply.stop == "cut" and hold and hold.is_short:
            flag = hold.grant.tightest
            used = hold.grant.used + self._measure(hold.charge(reply)).get(flag, 0)
            record.cut_reply = reply
            raise self._reached(flag, used, "it cut a reply short")
        return reply

    def _keep_allowance(self, allowance: Allowance | None) -> None:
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
            error.by_default = True
            raise error

    # A budget whose account is kept in another process overrides the next three methods. A
    # cancelled `_reserve` must leave nothing held. The other two run in cancelled tasks too, and
    # with a paid reply in hand, so they must shield their waits. A key is unique within one
    # `Budget`: an account that several share needs a prefix for each.

    async def _reserve(self, site: Site, ask: Ask) -> Grant:
        if not (ask.claims or self._counts_calls):
            return Grant("go", ask.wanted)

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

    async def _hold(self, site: Site, request: ModelCall, extra: int, *, is_first: bool) -> _Hold:
        model, uses = with_room(request.model), 0
        overhead = self._overheads.get(_server_of(model), 0)
        if model.provider in MADE_UP:
            worst = Usage(prompt_size(request, bytes_per_token=4))
        else:
            if self._limits and web_tools(model):
                model, uses = self._with_affordable_uses(model)
            size = prompt_with_uses(model, prompt_bound(request) + extra, uses) + overhead
            worst = Usage(size, cache_write_tokens=size, hour_write_tokens=size * is_hourly(model))
        claims = {}
        if self._limits:
            size = worst.input_tokens

            def measure(usage: Usage) -> Amounts:
                return self._measure(charge_of(model, usage))

            if "--max-cost" in self._limits:  # most prices make a cache write dearest, but not all
                ways = worst, Usage(size), Usage(size, cached_tokens=size)
                worst = max(ways, key=lambda usage: measure(usage)["--max-cost"])
            worst = attrs.evolve(worst, searches=uses)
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
        if grant.length != request.model.max_tokens or model.extra is not request.model.extra:
            request = attrs.evolve(request, model=attrs.evolve(model, max_tokens=grant.length))
        return _Hold(request, self, site, ask, grant, worst, overhead)

    def _with_affordable_uses(self, model: Model) -> tuple[Model, int]:
        """Hold a request's web searches to what half of each limit pays for, but allow one.

        What is left plays no part: to change a tool spoils the prompt cache and signed reasoning.
        """
        for most in range(_MOST_USES, 0, -1):
            limited, uses = with_uses(model, most)
            usage = Usage(prompt_with_uses(model, 0, uses), searches=uses)
            amounts = self._measure(charge_of(model, usage))
            if all(2 * amount <= self._limits[flag] for flag, amount in amounts.items()):
                break
        return limited, uses

    async def _release(self, hold: _Hold, charge: Charge | None) -> None:
        if charge and (excess := charge.usage.input_tokens - hold.prompt.input_tokens) > 0:
            server = _server_of(hold.request.model)
            self._overheads[server] = max(self._overheads.get(server, 0), hold.overhead + excess)
        await self._settle(hold.site, hold.ask.key, self._measure(charge))

    def _measure(self, charge: Charge | None) -> Amounts:
        amounts: Amounts = {}
        if charge is None or charge.usage == Usage():
            return amounts
        if "--max-tokens" in self._limits:
            amounts["--max-tokens"] = charge.usage.input_tokens + charge.usage.output_tokens
        if "--max-cost" in self._limits:
            if (cost := self._prices.cost(charge)) is None:
                why = f"the price of {charge.model} is unknown"
                raise BudgetSpent(f"--max-cost cannot be kept, as {why}")
            amounts["--max-cost"] = cost
        return amounts

    def _reached(self, flag: str, used: float, why: str) -> BudgetSpent:
        limit = f"{flag} {self._limits[flag]:.10g}"
        return BudgetSpent(f"the run has reached {limit}: {why} ({used:.10g} used)")


@attrs.define(eq=False, repr=False)
class _Hold(Permit):
    """What a budget has reserved for one request."""

    budget: Budget
    site: Site
    ask: Ask
    grant: Grant
    prompt: Usage  # at worst
    overhead: int  # the part of `prompt` that the server is known to add
    sent: list[_Hold] = attrs.Factory(list)  # those of its call that were sent
    _entry: int | None = None  # in the ledger

    @property
    def is_short(self) -> bool:
        return self.grant.length < self.ask.wanted

    def charge(self, outcome: Outcome) -> Charge | None:
        """The cost of the request: as the server reports it, or else the most that it can be."""
        model = self.request.model
        if outcome == "unsent":
            return None
        if outcome == "free" or (outcome == "unknown" and model.provider in MADE_UP):
            return charge_of(model, Usage())
        reported, written = Usage(), self.grant.length
        if isinstance(outcome, Usage):
            reported = outcome
        elif isinstance(outcome, Reply):
            reported = outcome.usage
            if not reported.output_tokens and outcome.stop != "cut":
                written = min(written, reply_bound(outcome))
        if reported.input_tokens and reported.output_tokens:
            return charge_of(model, reported)
        prompt = reported if reported.input_tokens else self.prompt
        usage = attrs.evolve(prompt, output_tokens=reported.output_tokens or written)
        return charge_of(model, usage, is_assumed=usage != reported)

    def record(self, outcome: Outcome) -> None:
        if (ledger := self.site.record.ledger) is not None:
            charge = self.charge(outcome)
            if self._entry is not None:
                ledger.settle(self._entry, charge)
            elif charge is not None:
                self._entry = ledger.add(charge)

    async def begin(self) -> None:
        if (ledger := self.site.record.ledger) is not None:
            self.record("unknown")
            await ledger.sync()

    def withdraw(self) -> None:
        self.record("free")

    async def settle(self, outcome: Outcome) -> None:
        if outcome != "unsent":
            self.sent.append(self)
        self.record(outcome)
        if self.ask.claims:
            await self.budget._release(self, self.charge(outcome))


class _Bill:
    """The `Meter` of one call.

    The first request is reserved before the call goes on, so that the doors behind the budget see
    only calls that start. A provider takes that permit, and asks for another for each further
    request. If nothing takes it, as with a script, the whole call is charged as one request.
    """

    def __init__(self, budget: Budget, site: Site, request: ModelCall, first: _Hold) -> None:
        self._budget, self._site, self._request, self._first = budget, site, request, first
        self._is_taken = False
        self.sent = first.sent

    async def run(self, inner: Door) -> Reply:
        first, record = self._first, self._site.record
        outcome: Outcome = "unknown"
        record.meter = self
        try:
            if first.request.model.provider in MADE_UP:
                first.record("unknown")
            reply: Reply = await inner.call(self._site, first.request)
            outcome = reply
            return reply
        except RunError as error:
            outcome = "unknown" if error.reason == "timeout" else "free"
            raise
        finally:
            record.meter = None
            if not self._is_taken:
                await first.settle(outcome)

    async def permit(self, request: ModelCall, extra: int = 0) -> Permit:
        first = self._first
        if not self._is_taken:
            self._is_taken = True
            if request is first.request and not extra:
                return first
            await first.settle("unsent")  # a door on the way has changed the request
        # What was left for the first request says nothing of what is left for this one.
        wanted = self._request if request is first.request else request
        hold = await self._budget._hold(self._site, wanted, extra, is_first=False)
        hold.sent = self.sent
        return hold


def _server_of(model: Model) -> tuple[str | None, str | None]:
    return model.endpoint, model.model


def _out_of_calls(most: float, note: str = "") -> BudgetSpent:
    return BudgetSpent(f"the run has reached --max-calls {most}{note}")
