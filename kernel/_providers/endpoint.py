"""One server: its client, and what has been learnt of each of its models."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import trio

from .._types import Json
from .._util import without_secrets
from .address import Address
from .clients import close_client, open_client
from .decoder import Decoder, Garbled, record
from .dialect import Attempt, Lessons
from .failures import Failure, classify, root_cause, unreachable
from .habits import Habits, habits
from .throttle import Throttle

_LINGER = 1.0  # seconds to wait for the end of a body after its last event, to keep the connection
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie|passw", re.I)
_KEY_HINT = "an endpoint in a program is sent only the key that its agent names with api_key_env"


class Endpoint:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.url = address.url
        self.lessons: dict[str, Lessons] = defaultdict(Lessons)  # by model
        self.throttles: dict[str | None, Throttle] = defaultdict(Throttle)
        self._loading = trio.Lock()
        self._sent: Mapping[str, str] = {}  # the last request's headers
        self._sdk: Any = None
        self._client: Any = None

    async def load(self) -> None:
        if self._client is None:
            async with self._loading:
                if self._client is None:
                    self._sdk, self._client = await open_client(self.address)
                    if self.address.client is not None:
                        url = self._client.base_url.copy_with(userinfo=b"", query=None)
                        self.url = str(url).rstrip("/")

    def habits(self, model: str) -> Habits:
        return habits(self.address.provider, self.url, model)

    async def aclose(self) -> None:
        if self._client is not None:
            await close_client(self.address, self._client)

    async def post(self, attempt: Attempt, relay: Callable[[], Awaitable[None]] | None) -> None:
        """Send a request and feed its decoder, with a call of `relay` after each event.

        Raises `Failure`.
        """
        import httpx2

        sdk, url = self._sdk, self.url
        try:
            # The SDKs' own streams drop or raise on what they do not expect: take the response.
            response = await self._client.post(
                attempt.path, body=attempt.body, cast_to=httpx2.Response, stream=True
            )
        except sdk.APIStatusError as error:
            self._sent = error.request.headers
            try:
                body = _parsed(error.response.text)
            except httpx2.StreamError:
                body = error.message
            failure = classify(url, error.status_code, error.response.headers, body)
            failure.cost = None if failure.kind == "misfit" else "free"
            if self.address.is_foreign and error.status_code in (401, 403):
                failure.message = f"{self.printable(failure.message)[:800]} ({_KEY_HINT})"
            if error.status_code in (404, 405):
                failure.message += f" (the path was {error.request.url.path})"
            raise failure from None
        except sdk.APIConnectionError as error:
            unsent = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
            if isinstance(error.__cause__, unsent):
                raise unreachable(url, error) from None
            why = root_cause(error)
            raise Failure(f"the connection to {url} broke before any reply: {why}", 4) from None
        except httpx2.HTTPError as error:
            raise Failure(
                f"{url} answered an error, and then broke: {root_cause(error)}", cost="free"
            ) from None
        except UnicodeError as error:
            why = error.args[-1]
            raise Failure(f"text for {url} is not Unicode: {why}", 1, cost="unsent") from None
        except Exception as error:
            if self.address.client is None:
                raise
            message = f"{self.address.client_name} failed: {error!r}"  # as a rule, to get a token
            raise Failure(message, 1, cost="unsent") from None
        self._sent = response.request.headers
        try:
            await self._read(response, attempt.decoder, relay)
        except (sdk.APIError, httpx2.HTTPError, OSError, trio.BrokenResourceError) as error:
            if not attempt.decoder.stop:
                raise Failure(f"the stream from {url} broke: {root_cause(error)}") from None
        except ImportError as error:
            raise Failure(f"the stream from {url} cannot be read: {error}", 1) from None
        except (Garbled, RecursionError, UnicodeError) as error:
            raise self.garbled(error) from None
        finally:
            await response.aclose()

    async def inquire(self, path: str, body: Json) -> dict[str, Json]:
        """What the server's own API says, even as an error. It is empty if there is no such API."""
        import httpx2

        send = self._client.get if body is None else partial(self._client.post, body=body)
        try:
            response = await send(self.url.removesuffix("/v1") + path, cast_to=httpx2.Response)
        except self._sdk.APIStatusError as error:
            response = error.response
        except self._sdk.APIConnectionError as error:
            raise Failure(f"the connection to {self.url} broke: {root_cause(error)}") from None
        return said if isinstance(said := _parsed(response.text), dict) else {}

    def garbled(self, why: object) -> Failure:
        protocol = f"the {self.address.provider} protocol"
        return Failure(f"the reply from {self.url} is not in {protocol}: {why}", 1)

    async def _read(
        self, response: Any, decoder: Decoder, relay: Callable[[], Awaitable[None]] | None
    ) -> None:
        import httpx2

        form = response.headers.get("content-type", "")
        decoder.signs = f"server: {response.headers.get('server')}\n"
        if re.search("json|html", form):
            await response.aread()
            if not re.match(r"\s*(data|event)?:", response.text):
                decoder.signs += response.text
                decoder.feed(self._event(_parsed(response.text), True))
                decoder.is_over = True
                return
        events: Any
        if "vnd.amazon.eventstream" in form and self.address.client is not None:
            events = self._client._make_sse_decoder().aiter_bytes(response.aiter_bytes())
        else:
            response.headers["content-type"] = "text/event-stream"  # not every server says so
            events = aiter(httpx2.EventSource(response, None))
        is_first = True
        with trio.CancelScope() as lingering:
            async with aclosing(events):
                async for event in events:
                    if decoder.is_over or not (data := event.data.strip()):
                        continue
                    if data == "[DONE]":
                        decoder.is_over = True
                    else:
                        body = _parsed(data)
                        if event.event == "error" and not (type(body) is dict and "error" in body):
                            body = {"error": body}
                        elif body is data and decoder.stop:
                            return
                        elif body is data:
                            where = "in the middle of an event"
                            raise Failure(f"the stream from {self.url} broke {where}")
                        decoder.feed(self._event(body, is_first))
                        decoder.signs += data * is_first
                        is_first = False
                    if relay is not None:
                        await relay()
                    if decoder.is_over:
                        lingering.relative_deadline = _LINGER

    def _event(self, body: Json, is_first: bool) -> dict[str, Json]:
        """Check an event, and raise `Failure` if it is an error."""
        event = record(body[0] if type(body) is list and len(body) == 1 else body)
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            failure = classify(self.url, 200, {}, event)
            failure.cost = "free" if is_first and failure.kind != "misfit" else None
            raise failure
        return event

    def printable(self, message: str) -> str:
        """Cut `message` to one short line, and hide the key, which some servers quote back."""
        sent = [value for name, value in self._sent.items() if _SECRET_HEADER.search(name)]
        keys = [value.removeprefix("Bearer ") for value in sent]
        message = without_secrets(message, keys if self.address.client else [self.address.key])
        return "".join(c if c.isprintable() else " " for c in message[:1000])


def _parsed(text: str) -> Json:
    """The JSON in `text`, or else `text` itself. Unlike msgspec, `json` takes half a surrogate."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
