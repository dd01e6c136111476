"""One server: its client, and what has been learnt of each of its models."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from importlib import import_module
from typing import Any

import trio

from .._types import Json
from .._util import in_own_thread, without_secrets
from ..errors import RunError
from .address import Address
from .decoder import Decoder, Garbled, record
from .dialect import Attempt, Dialect
from .failures import Failure, classify
from .throttle import Throttle

_CONNECT_TIMEOUT = 10
_LINGER = 1.0  # seconds to wait for the end of a body after its last event, to keep the connection
_KEY_HINT = "an endpoint in a program is sent only the key that its agent names with api_key_env"


class Endpoint:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.dialects: dict[str | None, Dialect] = {}  # by model
        self.throttles: dict[str | None, Throttle] = defaultdict(Throttle)
        self._loading = trio.Lock()
        self._sdk: Any = None
        self._client: Any = None

    async def load(self) -> None:
        if self._client is None:
            async with self._loading:
                if self._client is None:
                    loading = in_own_thread(_load, self.address, abandon_on_cancel=True)
                    self._sdk, self._client = await loading

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def post(self, attempt: Attempt, relay: Callable[[], Awaitable[None]] | None) -> None:
        """Send a request and feed its decoder, with a call of `relay` after each event.

        Raises `Failure`.
        """
        import httpx2

        sdk, url = self._sdk, self.address.url
        try:
            # The SDKs' own streams drop or raise on what they do not expect: take the response.
            response = await self._client.post(
                attempt.path, body=attempt.body, cast_to=httpx2.Response, stream=True
            )
        except sdk.APIStatusError as error:
            try:
                body = _parsed(error.response.text)
            except httpx2.StreamError:
                body = error.message
            failure = classify(url, error.status_code, error.response.headers, body)
            failure.cost = None if failure.kind == "misfit" else "free"
            if self.address.is_foreign and error.status_code in (401, 403):
                failure.message = f"{self.printable(failure.message)[:800]} ({_KEY_HINT})"
            raise failure from None
        except sdk.APIConnectionError as error:
            why = str(error.__cause__ or "") or error.message
            unsent = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
            if isinstance(error.__cause__, unsent):
                message = f"cannot reach {url}; is the server running? {why}"
                raise Failure(message, 4, cost="unsent") from None
            raise Failure(f"the connection to {url} broke before any reply: {why}", 4) from None
        except httpx2.HTTPError as error:
            raise Failure(
                f"{url} answered an error, and then broke: {error}", cost="free"
            ) from None
        except UnicodeError as error:
            why = error.args[-1]
            raise Failure(f"text for {url} is not Unicode: {why}", 1, cost="unsent") from None
        try:
            await self._read(response, attempt.decoder, relay)
        except (sdk.APIError, httpx2.HTTPError, OSError, trio.BrokenResourceError) as error:
            if not attempt.decoder.stop:
                raise Failure(f"the stream from {url} broke: {error}") from None
        except (Garbled, RecursionError, UnicodeError) as error:
            raise self.garbled(error) from None
        finally:
            await response.aclose()

    def garbled(self, why: object) -> Failure:
        protocol = f"the {self.address.provider} protocol"
        return Failure(f"the reply from {self.address.url} is not in {protocol}: {why}", 1)

    async def _read(
        self, response: Any, decoder: Decoder, relay: Callable[[], Awaitable[None]] | None
    ) -> None:
        import httpx2

        if re.search("json|html", response.headers.get("content-type", "")):
            await response.aread()
            if not re.match(r"\s*(data|event)?:", response.text):
                decoder.feed(self._event(_parsed(response.text), True))
                decoder.is_over = True
                return
        response.headers["content-type"] = "text/event-stream"  # not every server says so
        events: Any = aiter(httpx2.EventSource(response, None))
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
                            raise Failure(f"the stream from {self.address.url} broke {where}")
                        decoder.feed(self._event(body, is_first))
                        is_first = False
                    if relay is not None:
                        await relay()
                    if decoder.is_over:
                        lingering.relative_deadline = _LINGER

    def _event(self, body: Json, is_first: bool) -> dict[str, Json]:
        """Check an event, and raise `Failure` if it is an error."""
        event = record(body[0] if type(body) is list and len(body) == 1 else body)
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            failure = classify(self.address.url, 200, {}, event)
            failure.cost = "free" if is_first and failure.kind != "misfit" else None
            raise failure
        return event

    def printable(self, message: str) -> str:
        """Cut `message` to one short line, and hide the key, which some servers quote back."""
        message = without_secrets(message, [self.address.key])
        return "".join(c if c.isprintable() else " " for c in message[:1000])


def _parsed(text: str) -> Json:
    """The JSON in `text`, or else `text` itself. Unlike msgspec, `json` takes half a surrogate."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _load(address: Address) -> tuple[Any, Any]:
    """Import an SDK and build its client, which blocks for seconds."""
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    sdk = import_module(address.provider)
    options = {
        "api_key": address.key or "none",  # Left out, the SDK looks for other credentials.
        "base_url": address.url,
        "max_retries": 0,
        "timeout": sdk.Timeout(None, connect=_CONNECT_TIMEOUT),
    }
    try:
        options["http_client"] = sdk.DefaultAsyncHttpxClient(
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # none: runs share a client
            event_hooks={"request": [partial(_confine_headers, address)]},
        )
        if address.provider == "anthropic":
            client = sdk.AsyncAnthropic(open_telemetry=False, **options)
        else:
            client = sdk.AsyncOpenAI(**options)
            client.organization = client.project = client.admin_api_key = None
        # No option keeps an SDK from reading headers from the environment.
        client._custom_headers.clear()
        client._custom_headers.update(address.headers)
    except Exception as error:  # A bad host name, proxy variable or certificate file.
        raise RunError(f"cannot set up a client for {address.url}: {error}") from None
    return sdk, client


async def _confine_headers(address: Address, request: Any) -> None:
    """Take the user's headers off a redirect to another origin. httpx takes off only the key."""
    import httpx2

    home, url = httpx2.URL(address.url), request.url
    if url.netloc != home.netloc or url.scheme not in (home.scheme, "https"):
        for name, _ in address.headers:
            request.headers.pop(name, None)
