"""The requests of one model call, each reserved and then charged, to a budget and a journal."""

from __future__ import annotations

from typing import Protocol

import attrs

from .._charges import Charge, Ledger
from .._providers import Outcome, model_name, priced_endpoint, reply_bound
from ..door import Door, Model, ModelCall, Reply, Site, Usage
from ..errors import RunError
from .account import Ask, Grant
from .made_up import MADE_UP


@attrs.define(eq=False, repr=False)
class Hold:
    """What a budget has reserved for one request."""

    ask: Ask
    grant: Grant
    model: Model
    prompt: Usage  # at worst
    overhead: int  # the part of `prompt` that the server is known to add

    def charge(self, outcome: Outcome) -> Charge | None:
        """The cost of the request: as the server reports it, or else the most that it can be."""
        if outcome == "unsent":
            return None
        name, endpoint = model_name(self.model), priced_endpoint(self.model)
        if outcome == "free" or (outcome == "unknown" and self.model.provider in MADE_UP):
            return Charge(name, Usage(), False, endpoint)
        reported, written = Usage(), self.grant.length
        if isinstance(outcome, Usage):
            reported = outcome
        elif isinstance(outcome, Reply):
            reported = outcome.usage
            if not reported.output_tokens and outcome.stop != "cut":
                written = min(written, reply_bound(outcome))
        if reported.input_tokens and reported.output_tokens:
            return Charge(name, reported, False, endpoint)
        prompt = reported if reported.input_tokens else self.prompt
        usage = attrs.evolve(prompt, output_tokens=reported.output_tokens or written)
        return Charge(name, usage, usage != reported, endpoint)


class Holder(Protocol):
    """What a bill needs of its budget."""

    async def _hold(self, site: Site, request: ModelCall, extra: int, *, is_first: bool) -> Hold:
        """Reserve a request, or raise `BudgetSpent`. The first of a call counts as the call."""

    async def _release(self, site: Site, hold: Hold, charge: Charge | None) -> None:
        """Replace a hold with what its request cost."""


@attrs.define(eq=False, repr=False)
class _Permit:
    _bill: Bill
    hold: Hold
    request: ModelCall
    _entry: int | None = None  # in the ledger

    def record(self, outcome: Outcome) -> None:
        if (ledger := self._bill.ledger) is not None:
            charge = self.hold.charge(outcome)
            if self._entry is not None:
                ledger.settle(self._entry, charge)
            elif charge is not None:
                self._entry = ledger.add(charge)

    async def begin(self) -> None:
        if self._bill.ledger is not None:
            self.record("unknown")
            await self._bill.ledger.sync()

    def withdraw(self) -> None:
        self.record("free")

    async def settle(self, outcome: Outcome) -> None:
        if outcome != "unsent":
            self._bill.last = self.hold
        self.record(outcome)
        if self.hold.ask.claims:
            await self._bill.budget._release(self._bill.site, self.hold, self.hold.charge(outcome))


class Bill:
    """The `Meter` of one call.

    The first request is reserved before the call goes on, so that the doors behind the budget see
    only calls that start. A provider takes that permit, and asks for another for each further
    request. If nothing takes it, as with a script, the whole call is charged as one request.
    """

    def __init__(self, budget: Holder, site: Site, request: ModelCall) -> None:
        self.budget = budget
        self.site = site
        self.ledger: Ledger | None = site._ledger
        self.is_counted = False  # as a call
        self.last: Hold | None = None  # of the last request that was sent
        self._request = self._passed_on = request
        self._untaken: _Permit | None = None

    async def run(self, door: Door) -> Reply:
        first = self._untaken = await self._reserve(self._request, 0, is_first=True)
        self._passed_on, self.is_counted = first.request, True
        outcome: Outcome = "unknown"
        self.site._meter = self
        try:
            if first.request.model.provider in MADE_UP:
                first.record("unknown")
            reply: Reply = await door.call(self.site, first.request)
            outcome = reply
            return reply
        except RunError as error:
            outcome = "unknown" if error.reason == "timeout" else "free"
            raise
        finally:
            self.site._meter = None
            if self._untaken is not None:
                self._untaken = None
                await first.settle(outcome)

    async def permit(self, request: ModelCall, extra: int = 0) -> _Permit:
        first, self._untaken = self._untaken, None
        if first is not None:
            if request is first.request and not extra:
                return first
            await first.settle("unsent")  # a door on the way has changed the request
        # What was left for the first request says nothing of what is left for this one.
        wanted = self._request if request is self._passed_on else request
        return await self._reserve(wanted, extra, is_first=False)

    async def _reserve(self, request: ModelCall, extra: int, *, is_first: bool) -> _Permit:
        hold = await self.budget._hold(self.site, request, extra, is_first=is_first)
        if hold.grant.length < request.model.max_tokens:
            model = attrs.evolve(request.model, max_tokens=hold.grant.length)
            request = attrs.evolve(request, model=model)
        return _Permit(self, hold, request)
