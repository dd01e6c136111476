"""A run's connections to model servers, and the checks of a model's settings."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import TYPE_CHECKING

import trio

from .._util import per_loop
from ..door import Model, ModelCall, Reply, Site
from ..errors import Fatal, RunError, SettingsError
from .address import Address, address, with_room

# The protocols are imported where they are used, as a scripted run needs none of them.
if TYPE_CHECKING:
    from .endpoint import Endpoint


# The fields of a request that the budget and the protocols rely on.
_OWN_FIELDS = {
    **dict.fromkeys(
        ["max_tokens", "max_completion_tokens", "max_output_tokens"], "use the setting max_tokens"
    ),
    **dict.fromkeys(["messages", "input"], "the agent's conversation fills it"),
    "model": "use the setting model",
    "n": "an agent takes one reply",
    "stream": "a reply is streamed whenever that is of use",
}


def is_offline() -> bool:
    return os.environ.get("PLUMB_OFFLINE", "").strip().lower() not in ("", "0", "false", "no")


def require(model: Model) -> None:
    """Raise `SettingsError` if no call to `model` could succeed."""
    if not is_offline():  # or else only a cache or a journal will answer, which needs no key
        address(model)
    if model.api not in (None, "chat", "responses"):
        raise SettingsError(f'api is {model.api!r}: use "chat" or "responses"')
    if model.api and model.provider != "openai":
        raise SettingsError('the setting api goes with the provider "openai"')
    if clash := sorted(model.extra.keys() & _OWN_FIELDS):
        raise SettingsError(f"extra cannot set {clash[0]}: {_OWN_FIELDS[clash[0]]}")
    if not isinstance(model.extra.get("tools") or [], list):
        raise SettingsError("tools in extra is a list of the provider's own tools")
    if model.provider == "anthropic":
        from .anthropic import reasoning

        reasoning(with_room(model))


def refuses_temperature(model: Model) -> str | None:
    """The reason why `model` accepts no temperature, or None if it accepts one."""
    if model.provider == "anthropic":
        return "Anthropic's API accepts no temperature, so none is sent; set the effort instead"
    return None


@per_loop
def _shared_endpoints() -> dict[Address, Endpoint]:
    """Those of this event loop, which closes them when it ends."""
    endpoints: dict[Address, Endpoint] = {}

    async def keep() -> None:
        try:
            await trio.sleep_forever()
        finally:
            await _close(endpoints)

    trio.lowlevel.spawn_system_task(keep)
    return endpoints


async def _close(endpoints: dict[Address, Endpoint]) -> None:
    with trio.CancelScope(shield=True):
        while endpoints:
            await endpoints.popitem()[1].aclose()


class Providers:
    """A run's way to model servers, with at most `max_in_flight` requests at each.

    By default that is the most of 16, the run's `jobs`, and those of any `each` that calls. With
    `shares`, it uses the clients, and what they have learnt, of all runs on its event loop.
    """

    def __init__(
        self, max_in_flight: int | None = None, jobs: int = 0, shares: bool = False
    ) -> None:
        self._max_in_flight, self._jobs, self._shares = max_in_flight, jobs, shares
        self._slots = defaultdict[object, trio.CapacityLimiter](lambda: trio.CapacityLimiter(1))
        self._endpoints: dict[Address, Endpoint] = {}

    async def __aenter__(self) -> Providers:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await _close(self._endpoints)

    async def call(self, request: ModelCall, site: Site | None = None) -> Reply:
        """Return the model's reply, or raise `RunError`."""
        if is_offline():
            hint = "give the agent's replies in a script, bind a function to it, or use a cache"
            raise Fatal(f"PLUMB_OFFLINE is set, so no request goes to a model\nhint: {hint}")
        from .endpoint import Endpoint
        from .exchange import Exchange

        try:
            where = address(request.model)
            endpoints = _shared_endpoints() if self._shares else self._endpoints
            if where not in endpoints:
                endpoints[where] = Endpoint(where)
            site = site or Site("", "", 0)
            slots = self._slots[where.provider, where.url]
            most = self._max_in_flight or max(16, self._jobs, site.record.jobs)
            if most > slots.total_tokens:
                slots.total_tokens = most
            return await Exchange(endpoints[where], slots, request, site).ask()
        except SettingsError as error:  # A control message can change the model during a run.
            raise RunError(str(error)) from None
