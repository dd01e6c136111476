"""A run's connections to model servers, and the checks of a model's settings."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import attrs
import msgspec
import trio

from ..door import Model, ModelCall, Reply
from ..errors import RunError, SettingsError
from .address import Address, address

# The protocols are imported where they are used, as a scripted run needs none of them.
if TYPE_CHECKING:
    from .endpoint import Endpoint


def require(model: Model) -> None:
    """Raise `SettingsError` if no call to `model` could succeed."""
    address(model)
    if model.provider == "anthropic":
        from .anthropic import reasoning

        reasoning(model)


def refuses_temperature(model: Model) -> str | None:
    """The reason why `model` accepts no temperature, or None if it accepts one."""
    if model.provider == "anthropic":
        return "Anthropic's API accepts no temperature, so none is sent; set the effort instead"
    return None


class Providers:
    """The connections of one run, with at most `max_in_flight` requests at each endpoint."""

    def __init__(self, max_in_flight: int = 16) -> None:
        self._max_in_flight = max_in_flight
        self._endpoints: dict[Address, Endpoint] = {}

    async def __aenter__(self) -> Providers:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with trio.CancelScope(shield=True):
            while self._endpoints:
                await self._endpoints.popitem()[1].aclose()

    async def call(self, request: ModelCall) -> Reply:
        """Return the model's reply, or raise `RunError`."""
        from .anthropic import ask as ask_anthropic
        from .endpoint import Endpoint
        from .openai import ask as ask_openai

        try:
            where = address(request.model)
            if where not in self._endpoints:
                self._endpoints[where] = Endpoint(where, self._max_in_flight)
            endpoint = self._endpoints[where]
            ask = ask_anthropic if where.provider == "anthropic" else ask_openai
            async with endpoint.slot(request.model.timeout):
                start = trio.current_time()
                reply = await ask(endpoint, request)
        except SettingsError as error:  # A control message can change the model during a run.
            raise RunError(str(error)) from None
        return attrs.evolve(_repair_surrogates(reply), seconds=trio.current_time() - start)


def _repair_surrogates(reply: Reply) -> Reply:
    """Join surrogate pairs that a stream split between events, and replace lone halves."""
    text = json.dumps(attrs.asdict(reply), ensure_ascii=False)
    repaired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return reply if repaired == text else msgspec.convert(json.loads(repaired), Reply)
