"""A budget's arithmetic, on plain data. It has no clock, does no I/O, and never waits.

The unit is the request: each is reserved before it is sent, and settled once. An `Account` is
immutable, and msgspec can encode it, as it can an `Ask` and a `Grant`. So whoever keeps it needs
only to apply one operation at a time: `Budget` keeps it in a `TVar`.

To keep it elsewhere, subclass `Budget` and override three methods:

- `_reserve(site, ask)` applies `Account.reserve`, and asks again after a settlement for as long as
  the verdict is "wait". If it is cancelled, it must leave nothing held.
- `_settle(site, key, amounts)` applies `Account.settle`, for each grant whose ask had claims.
- `_refund(site)` applies `Account.refund`, for a call that sent no request.

The last two run in cancelled tasks too, and with a paid reply in hand, so they must shield their
waits. A key is unique within one `Budget`: an account that several share needs a prefix for each.
"""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import attrs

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
