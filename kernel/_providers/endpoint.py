"""One server: its client, and the reading of its responses, and what its models have taught."""

from __future__ import annotations

import codecs
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

import msgspec
import trio

from .._types import Json
from .._util import in_own_thread, without_secrets
from .address import Address
from .attempt import Attempt
from .failures import Failure, classify, root_cause, unreachable
from .fields import Garbled, record
from .habits import Habits, habits
from .refusals import Lessons
from .throttle import Throttle

if TYPE_CHECKING:
    from httpx2 import Response

    from .clients import OwnClient, UsersClient

Relay: TypeAlias = Callable[[], Awaitable[None]]  # passes on what has been read

_LINGER = 1.0  # seconds to wait for the end of a body after its last event, to keep the connection
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie|passw", re.I)
_KEY_HINT = "an endpoint in a program is sent only the key that its agent names with api_key_env"


class Endpoint:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.url = address.url
        self.lessons: dict[str, Lessons] = defaultdict(Lessons)  # by model
        self.throttles: dict[str, Throttle] = defaultdict(Throttle)  # likewise
        self._loading = trio.Lock()
        self._sent: Mapping[str, str] = {}  # the last request's headers
        self._client: OwnClient | UsersClient | None = None

    async def load(self) -> None:
        """To import httpx and to load certificates blocks, so threads do that."""
        if self._client is None:
            async with self._loading:
                if self._client is None:
                    clients = await in_own_thread(import_module, ".clients", __package__)
                    self._client = await clients.open_client(self.address)
                    self.url = self._client.url

    def habits(self, model: str) -> Habits:
        return habits(self.address.provider, self.url, model)

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    async def post(self, attempt: Attempt, body: Json, relay: Relay | None) -> None:
        """Send a request, feed its events to `attempt` and `relay` them, or raise `Failure`."""
        import httpx2

        assert self._client is not None
        url, response = self.url, None
        try:
            async with self._client.send(attempt.path, body) as response:
                self._sent = response.request.headers
                if not response.is_success:
                    raise await self._refusal(response)
                await self._read(response, attempt, relay)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise unreachable(url, error) from None
        except (httpx2.HTTPError, OSError, trio.BrokenResourceError) as error:
            why = root_cause(error)
            if response is None:
                raise Failure(f"the connection to {url} broke before any reply: {why}", 4) from None
            if not attempt.stop:
                raise Failure(f"the stream from {url} broke: {why}") from None
        except ImportError as error:
            raise Failure(f"the stream from {url} cannot be read: {error}", 1) from None
        except (Garbled, RecursionError, UnicodeError) as error:
            if response is None:
                message = f"text for {url} is not Unicode: {error.args[-1]}"
                raise Failure(message, 1, cost="unsent") from None
            raise self.garbled(error) from None

    async def _refusal(self, response: Response) -> Failure:
        import httpx2

        status = response.status_code
        try:
            await response.aread()
            body = _parsed(response.text)
        except (httpx2.HTTPError, httpx2.StreamError) as error:
            body = f"an error, and then it broke: {root_cause(error)}"
        failure = classify(self.url, status, response.headers, body)
        failure.status, failure.cost = status, None if failure.kind == "misfit" else "free"
        if self.address.is_foreign and status in (401, 403):
            failure.message = f"{self.printable(failure.message)[:800]} ({_KEY_HINT})"
        if status in (404, 405):
            failure.message += f" (the path was {response.request.url.path})"
        return failure

    async def inquire(self, path: str, body: Json) -> dict[str, Json]:
        """What the server's own API says, even as an error. It is empty if there is no such API."""
        import httpx2

        assert self._client is not None
        try:
            async with self._client.send(self.url.removesuffix("/v1") + path, body) as response:
                await response.aread()
        except (httpx2.HTTPError, OSError) as error:
            raise Failure(f"the connection to {self.url} broke: {root_cause(error)}") from None
        return said if isinstance(said := _parsed(response.text), dict) else {}

    def garbled(self, why: object) -> Failure:
        protocol = f"the {self.address.provider} protocol"
        return Failure(f"the reply from {self.url} is not in {protocol}: {why}", 1)

    async def _read(self, response: Response, attempt: Attempt, relay: Relay | None) -> None:
        body = Body(response.headers.get("content-type", ""))

        def take(name: str, data: str) -> None:
            if attempt.is_over or data == "[DONE]":
                attempt.is_over = True
                return
            event = _parsed(data)
            if name == "error" and not (type(event) is dict and "error" in event):
                event = {"error": event}
            elif event is data and attempt.stop:
                return
            elif event is data and (not body.is_whole or data.startswith("{")):
                raise Failure(f"the stream from {self.url} broke in the middle of an event")
            event = record(event[0] if type(event) is list and len(event) == 1 else event)
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                failure = classify(self.url, 200, {}, event)
                failure.cost = "free" if not attempt.signs and failure.kind != "misfit" else None
                raise failure
            attempt.feed(event)
            attempt.signs = attempt.signs or f"server: {response.headers.get('server')}\n{data}"
            attempt.is_over |= bool(body.is_whole)

        with trio.CancelScope() as lingering:
            async with aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    for name, data in body.feed(chunk):
                        take(name, data)
                    if relay is not None:  # before the lingering, which would cut it short
                        await relay()
                    if attempt.is_over and lingering.deadline == math.inf:
                        lingering.relative_deadline = _LINGER
            for name, data in body.end():
                take(name, data)

    def printable(self, message: str) -> str:
        """Cut `message` to one short line, and hide the key, which some servers quote back."""
        sent = (value for name, value in self._sent.items() if _SECRET_HEADER.search(name))
        keys = {self.address.key, *(value.removeprefix("Bearer ") for value in sent)}
        message = without_secrets(message, keys - {"none"})  # which stands for no key
        return "".join(c if c.isprintable() else " " for c in message[:1000])


class Body:
    """Splits a body into the names and data of its server-sent events, unless it is whole."""

    def __init__(self, content_type: str) -> None:
        self.is_whole: bool | None = None  # until its first bytes tell
        self._is_said_whole = bool(re.search("json|html", content_type))
        characters = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        self._held: list[str] = []

    def feed(self, chunk: bytes, *, is_last: bool = False) -> Iterator[tuple[str, str]]:
        self._held.append(text := self._decoder.decode(chunk, is_last))
        if self.is_whole is None and len(start := "".join(self._held).lstrip()) >= len("retry:"):
            is_event = re.match(r"(data|event|id|retry)?:", start)
            self.is_whole = not is_event and (self._is_said_whole or start[0] in "{[")
            self._held = [start]
        if self.is_whole is False and "\n" in text:
            *events, rest = "".join(self._held).split("\n\n")
            self._held = [rest]
            for event in events:
                name, lines = "", []
                for line in event.split("\n"):
                    field, _, value = line.partition(":")
                    if field == "data":
                        lines.append(value)
                    elif field == "event":
                        name = value.strip()
                if data := "\n".join(lines).strip():
                    yield name, data

    def end(self) -> Iterator[tuple[str, str]]:
        """The whole reply, if it is one. An event that lacks its blank line does not count."""
        yield from self.feed(b"", is_last=True)
        if self.is_whole or (self.is_whole is None and self._is_said_whole):
            self.is_whole = True
            yield "", "".join(self._held)


def _parsed(text: str) -> Json:
    """The JSON in `text`, or else `text` itself. Unlike msgspec, `json` takes half a surrogate."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
