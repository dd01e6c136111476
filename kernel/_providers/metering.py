"""How a provider tells the run's budget of each request that it sends."""

from __future__ import annotations

from typing import Literal, Protocol, TypeAlias

import attrs

from ..door import ModelCall, Reply, Usage

# How a request ended: with a reply; with none, but with the server's count; before it was sent;
# refused by the server, which bills nothing for that; or at a cost that nobody has told us.
Outcome: TypeAlias = Reply | Usage | Literal["unsent", "free", "unknown"]


class Permit(Protocol):
    """Leave to send one request. Whoever gets one must `settle` it, however the request ends."""

    @property
    def request(self) -> ModelCall:
        """What may be sent. Its `max_tokens` can be lower than was asked for."""

    async def begin(self) -> None:
        """Call this last before sending. From its return on, a crash costs the worst case."""

    def withdraw(self) -> None:
        """Undo `begin`, as the server has turned the request away. It may begin again."""

    async def settle(self, outcome: Outcome) -> None:
        """Charge the request. This works in a cancelled task, and raises no `Cancelled`."""


class Meter(Protocol):
    """Gives out the permits of one call. It reaches a provider as `Site._meter`."""

    async def permit(self, request: ModelCall, extra: int = 0) -> Permit:
        """Reserve a request whose prompt has `extra` more tokens, or raise `BudgetSpent`.

        This can wait for other requests, so the caller must hold nothing that they need.
        """


@attrs.frozen
class Unmetered:
    """The permit of a call that has no budget."""

    request: ModelCall

    async def begin(self) -> None:
        pass

    def withdraw(self) -> None:
        pass

    async def settle(self, outcome: Outcome) -> None:
        pass
