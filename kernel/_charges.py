"""What a request to a model costs, as the budget tells it to a journal."""

from __future__ import annotations

from typing import Protocol

import attrs

from .door import Usage


@attrs.frozen
class Charge:
    """The cost of one request. A call may make several."""

    model: str  # the name that has a price
    usage: Usage
    is_assumed: bool  # the server reported no usage, so this is the most that it can have billed
    endpoint: str | None = None  # a service may have its own price for the model


class Ledger(Protocol):
    """Keeps the charges of one call, so that a later process can count them."""

    def add(self, charge: Charge) -> int:
        """Store a charge, and return its id."""

    def waive(self) -> None:
        """Store that the call made no request, as a cache answered it."""

    async def sync(self) -> None:
        """Wait until what is stored would survive a crash."""

    def settle(self, id: int, charge: Charge | None) -> None:
        """Replace a reservation with what the request cost. `None` means that it cost nothing."""
