"""The door that holds a whole run to its limits on model calls, tokens and dollars."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import attrs
import trio

from .._providers import Prices, model_name, prompt_bound, prompt_size, usage_bound
from ..door import Door, InFront, ModelCall, Reply, Request, Site, Usage
from ..errors import BudgetSpent, RunError, SettingsError
from ..stm import TVar, Tx, atomically, atomically_nowait
from .made_up import MADE_UP

CALLS_PER_INPUT = 100

_Measure: TypeAlias = Callable[[str, Usage], float]  # what a call to the named model counts for


@attrs.frozen(eq=False, repr=False)
class Claim:
    """A call's worst case on one meter: a fixed part, and a part for each token of its reply."""

    fixed: float
    per_token: float

    def amount(self, length: int) -> float:
        return self.fixed + self.per_token * length

    def room(self, left: float) -> float:
        """The longest reply, in tokens, that `left` can pay for."""
        left -= self.fixed
        return left / self.per_token if self.per_token else math.copysign(math.inf, left)


@attrs.define(eq=False, repr=False)
class Meter:
    """One limit, on tokens or on dollars: how much is spent, and how much running calls hold."""

    flag: str  # names the limit in messages
    most: float
    measure: _Measure
    spent: TVar[float]
    held: TVar[float]

    def room(self, tx: Tx, claim: Claim) -> float:
        return claim.room(self.most - self.spent.get(tx) - self.held.get(tx))


def limits_by_flag(calls: int | None, tokens: int | None, cost: float | None) -> dict[str, float]:
    """Return the limits that are set. Raises `SettingsError` for a negative one."""
    limits = {"--max-calls": calls, "--max-tokens": tokens, "--max-cost": cost}
    for flag, most in limits.items():
        if most is not None and not most >= 0:
            raise SettingsError(f"{flag} must be 0 or more, not {most}")
    return {flag: most for flag, most in limits.items() if most is not None}


class Budget(InFront):
    """Before a call starts, one transaction checks that its worst case fits, and holds that much.

    A call that does not fit waits for the running ones, and then gets what is left as `max_tokens`.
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
        limits_by_flag(max_calls, max_tokens, max_cost)
        self._max_calls = max_calls
        limits: list[tuple[str, float | None, _Measure]] = [
            ("--max-tokens", max_tokens, _tokens),
            ("--max-cost", max_cost, partial(_dollars, prices)),
        ]
        self._meters = [
            Meter(flag, most, measure, TVar(0, f"{flag} spent"), TVar(0, f"{flag} held"))
            for flag, most, measure in limits
            if most is not None
        ]
        self._admitted = 0
        self._calls = TVar(0, "calls made")
        self._under_way = TVar(0, "calls under way")

    def _charge(self, model: str, usage: Usage) -> None:
        """Count a call that an earlier process made. The default limit on calls ignores it."""

        def add(tx: Tx) -> None:
            self._calls.modify(tx, lambda count: count + (self._max_calls is not None))
            for meter in self._meters:
                meter.spent.set(tx, meter.spent.get(tx) + meter.measure(model, usage))

        atomically_nowait(add)

    def admit(self, count: int) -> None:
        self._admitted += count
        self.inner.admit(count)

    def _only_runs_functions(self) -> bool:
        return self.inner._only_runs_functions()

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, ModelCall):
            return self._call_model(site, request)
        return self.inner.call(site, request)

    async def _call_model(self, site: Site, request: ModelCall) -> Any:
        if not self._meters:
            await self._take_call(site)
            return await self.inner.call(site, request)
        claims = self._claims(request)
        length, tightest = await self._hold(site, request, claims)
        held = [claim.amount(length) for claim in claims]
        spent = [0.0 for _ in held]
        # The server never reports the usage of an abandoned call, so charge its worst case.
        abandoned = spent if request.model.provider in MADE_UP else held
        try:
            sent = attrs.evolve(request, model=attrs.evolve(request.model, max_tokens=length))
            reply: Reply = await self.inner.call(site, sent)
            usage = reply.usage if reply.usage.input_tokens else usage_bound(sent, reply)
            spent = [meter.measure(model_name(request.model), usage) for meter in self._meters]
        except (trio.Cancelled, RunError) as error:
            if isinstance(error, trio.Cancelled) or error.reason == "timeout":
                spent = abandoned
            raise
        finally:
            await self._release(site, held, spent)
        if reply.stop == "cut" and length < request.model.max_tokens:
            reached = _reached(tightest, "it cut a reply short")
            reached._paid = reply
            raise reached
        return reply

    # A budget whose account is kept in another process overrides the next three methods.

    def _take_call(self, site: Site) -> Awaitable[None]:
        return atomically(self._count)

    async def _hold(self, site: Site, request: ModelCall, claims: list[Claim]) -> tuple[int, Meter]:
        return await atomically(self._reserve, request, claims)

    async def _release(self, site: Site, held: list[float], spent: list[float]) -> None:
        atomically_nowait(self._settle, held, spent)

    def _count(self, tx: Tx) -> None:
        most, default = self._max_calls, ""
        if most is None:
            most = CALLS_PER_INPUT * max(1, self._admitted)
            default = f" (the default: {CALLS_PER_INPUT} for each input)"
        if (calls := self._calls.get(tx)) >= most:
            error = out_of_calls(most, default)
            error._by_default = bool(default)
            raise error
        self._calls.set(tx, calls + 1)

    def _claims(self, request: ModelCall) -> list[Claim]:
        made_up = request.model.provider in MADE_UP
        size = prompt_size(request, bytes_per_token=4) if made_up else prompt_bound(request)
        worst = Usage(size, cache_write_tokens=0 if made_up else size)
        claims = []
        for meter in self._meters:
            fixed = meter.measure(model_name(request.model), worst)
            longer = meter.measure(
                model_name(request.model), attrs.evolve(worst, output_tokens=1000)
            )
            claims.append(Claim(fixed, (longer - fixed) / 1000))
        return claims

    def _reserve(self, tx: Tx, request: ModelCall, claims: list[Claim]) -> tuple[int, Meter]:
        self._count(tx)
        rooms = [meter.room(tx, claim) for meter, claim in zip(self._meters, claims, strict=True)]
        room, wanted = min(rooms), request.model.max_tokens
        tightest = self._meters[rooms.index(room)]
        if room < wanted:
            tx.check(not self._under_way.get(tx))
            if room < 1 + (request.model.thinking_budget or 0):
                raise out_of_room(tightest)
        length = int(min(room, wanted))
        self._under_way.modify(tx, lambda count: count + 1)
        for meter, claim in zip(self._meters, claims, strict=True):
            meter.held.set(tx, meter.held.get(tx) + claim.amount(length))
        return length, tightest

    def _settle(self, tx: Tx, held: list[float], spent: list[float]) -> None:
        self._under_way.modify(tx, lambda count: count - 1)
        for meter, released, amount in zip(self._meters, held, spent, strict=True):
            meter.held.set(tx, meter.held.get(tx) - released)
            meter.spent.set(tx, meter.spent.get(tx) + amount)


def _tokens(model: str, usage: Usage) -> float:
    return usage.input_tokens + usage.output_tokens


def _dollars(prices: Prices, model: str, usage: Usage) -> float:
    if (cost := prices.cost(model, usage)) is None:
        raise BudgetSpent(f"--max-cost cannot be kept, as the price of {model} is unknown")
    return cost


def out_of_calls(most: float, note: str = "") -> BudgetSpent:
    return BudgetSpent(f"the run has reached --max-calls {most}{note}")


def out_of_room(meter: Meter) -> BudgetSpent:
    return _reached(meter, "the next call could pass it")


def _reached(meter: Meter, why: str) -> BudgetSpent:
    used = f"{meter.spent.value:.10g} used"
    return BudgetSpent(f"the run has reached {meter.flag} {meter.most:.10g}: {why} ({used})")
