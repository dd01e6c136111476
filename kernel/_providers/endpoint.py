"""One server: its client, its cap on requests in flight, and the backoff that its users share."""

from __future__ import annotations

import json
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import Any

import attrs
import trio

from .._types import Json
from ..door import Reply, Usage
from ..errors import RunError
from .address import Address

_FIRST_PAUSE = 0.5  # seconds, doubled after each failure
_CONNECT_TIMEOUT = 10
_TRANSIENT_STATUSES = (408, 409, 429)
_TRANSIENT_TYPES = (
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "server_error",
    "timeout_error",
)
# These errors come with a 429, but a retry cannot succeed.
_OUT_OF_MONEY = re.compile("spend_limit_reached|insufficient_quota")


@attrs.define(auto_exc=True)
class Failure(Exception):
    """A request failed. It may be tried up to `attempts` times in all."""

    message: str
    attempts: int = 6
    retry_after: float = 0
    usage: Usage = attrs.field(factory=Usage)  # what the failed request cost


def charged(reply: Reply, extra: Usage) -> Reply:
    """Return `reply` with `extra`, the usage of other requests made for it, added to its own."""
    pairs = zip(attrs.astuple(reply.usage), attrs.astuple(extra), strict=True)
    return attrs.evolve(reply, usage=Usage(*map(sum, pairs)))


class Endpoint:
    def __init__(self, address: Address, max_in_flight: int) -> None:
        self.address = address
        self._slots = trio.Semaphore(max_in_flight)
        self._loading = trio.Lock()
        self._sdk: Any = None
        self._client: Any = None
        self._paused_until = float("-inf")

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()

    @asynccontextmanager
    async def slot(self, timeout: float) -> AsyncIterator[None]:
        """Hold a slot for one call. The timeout starts once the SDK is loaded and it has one."""
        async with self._loading:
            if self._client is None:
                self._sdk, self._client = await trio.to_thread.run_sync(
                    _load, self.address, abandon_on_cancel=True
                )
        async with self._slots:
            with trio.move_on_after(max(timeout, 0)) as scope:
                yield
        if scope.cancelled_caught:
            raise RunError(
                f"timeout: no full reply from {self.address.url} in {timeout:g} seconds; "
                "raise the agent's timeout to wait longer",
                "timeout",
            )

    async def post(self, path: str, body: Json, read: Callable[[list[Json]], Reply]) -> Reply:
        """Stream a request, and `read` its events. Either step may end in a `Failure`."""
        failures: list[Failure] = []
        while True:
            while trio.current_time() < self._paused_until:  # Others may extend the pause.
                await trio.sleep_until(self._paused_until)
            try:
                reply = await self._attempt(path, body, read)
            except Failure as failure:
                failures.append(failure)
            else:
                for earlier in failures:
                    reply = charged(reply, earlier.usage)
                return reply
            self._back_off(failures[-1], len(failures))

    def _back_off(self, failure: Failure, count: int) -> None:
        message = self._printable(failure.message)
        if count >= failure.attempts:
            raise RunError(message if count == 1 else f"{message} (tried {count} times)")
        now = trio.current_time()
        if failure.retry_after and now + failure.retry_after > trio.current_effective_deadline():
            raise RunError(
                f"{message} (it asks for a wait of {failure.retry_after:.0f} seconds, "
                "which is past the agent's timeout)"
            )
        pause = failure.retry_after or _FIRST_PAUSE * 2 ** (count - 1)
        self._paused_until = max(self._paused_until, now + pause)

    async def _attempt(self, path: str, body: Json, read: Callable[[list[Json]], Reply]) -> Reply:
        sdk, url = self._sdk, self.address.url
        stream = None
        try:
            # The SDKs' typed helpers raise on a cut-off reply and lose its usage: take raw events.
            stream = await self._client.post(
                path, body=body, cast_to=object, stream=True, stream_cls=sdk.AsyncStream[object]
            )
            async with stream:
                return read([event async for event in stream])
        except sdk.APIConnectionError as error:
            cause = str(error.__cause__ or "") or error.message
            if stream is None:
                raise Failure(f"cannot reach {url}; is the server running? {cause}", 4) from None
            raise Failure(f"the stream from {url} broke: {cause}") from None
        except sdk.APIError as error:
            raise _classify(url, error) from None
        except json.JSONDecodeError:
            raise Failure(f"the stream from {url} broke in the middle of an event") from None
        except UnicodeError as error:
            raise Failure(f"text to or from {url} is not Unicode: {error.args[-1]}", 1) from None
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            protocol = f"the {self.address.provider} protocol"
            raise Failure(f"the reply from {url} is not in {protocol}: {error!r}", 1) from None

    def _printable(self, message: str) -> str:
        """Cut `message` to one short line, and hide the key, which some servers quote back."""
        if key := self.address.key:
            # A placeholder such as "x" is hidden only where it stands alone.
            pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
            message = re.sub(pattern, "[key]", message)
        return "".join(c if c.isprintable() else " " for c in message[:1000])


def _load(address: Address) -> tuple[Any, Any]:
    """Import an SDK and build its client, which blocks for seconds."""
    sdk = import_module(address.provider)
    options = {
        "api_key": address.key or "none",  # Left out, the SDK looks for other credentials.
        "base_url": address.url,
        "max_retries": 0,
        "timeout": sdk.Timeout(None, connect=_CONNECT_TIMEOUT),
    }
    try:
        if address.provider == "anthropic":
            return sdk, sdk.AsyncAnthropic(open_telemetry=False, **options)
        return sdk, sdk.AsyncOpenAI(**options)
    except Exception as error:  # A bad host name, proxy variable or certificate file.
        raise RunError(f"cannot set up a client for {address.url}: {error}") from None


def _classify(url: str, error: Any) -> Failure:
    """Decide whether to retry an error that came as an HTTP status or as a stream's event."""
    detail = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
    if not isinstance(detail, dict):
        detail = {"message": detail}
    status = getattr(error, "status_code", 200)
    headers = error.response.headers if status != 200 else {}
    if status == 200 and isinstance(detail.get("code"), int):
        status = detail["code"]
    transient = (
        status in _TRANSIENT_STATUSES
        or status >= 500
        or (status == 200 and detail.get("type") in _TRANSIENT_TYPES)
    )
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    answer = "an error" if status == 200 else status
    message = f"{url} answered {answer}: {detail.get('message') or error.message}"
    if not transient or _OUT_OF_MONEY.search(str(detail)):
        return Failure(message, attempts=1)
    return Failure(message, retry_after=_retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0, date.timestamp() - time.time())
    return 0
