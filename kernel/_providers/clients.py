"""What carries requests to an address: this library's own client, or the user's, of an SDK."""

from __future__ import annotations

import json
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib import import_module
from inspect import isawaitable
from typing import Any

import httpx2

from .._types import Json
from .._util import in_own_thread
from ..errors import RunError
from .address import Address
from .failures import Failure
from .pool import Pool

_CONNECT_TIMEOUT = 10  # the agent's own timeout covers the rest
_ANTHROPIC_VERSION = "2026-10-21"
_POOL = 8  # connections to a proxy. A pool looks at each twice for each request, so it is small
_SPARE_FILES = 256
# A router forgets a connection that is silent for minutes, as it is until a whole reply comes.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 60)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")
    if hasattr(socket, name)
]


async def open_client(address: Address) -> OwnClient | UsersClient:
    try:
        if address.client is None:
            return await in_own_thread(OwnClient, address, abandon_on_cancel=True)
        sdk = await in_own_thread(import_module, address.provider, abandon_on_cancel=True)
        client = await in_own_thread(address.client, abandon_on_cancel=True)
        return UsersClient(address, sdk, await client if isawaitable(client) else client)
    except Exception as error:  # a bad host name, proxy variable or certificate file, or user code
        why = f"{type(error).__name__}: {error}"
        raise RunError(f"cannot set up {address.client_name}: {why}") from None


class OwnClient:
    """httpx alone, as an SDK would double the cost of a request. Proxies get many small pools."""

    def __init__(self, address: Address) -> None:
        self.url, self._address = address.url, address
        self._home = httpx2.URL(address.url)
        self._trust = httpx2.create_ssl_context()
        self._trust.set_alpn_protocols(["http/1.1"])
        self._direct = Pool(self._trust, _CONNECT_TIMEOUT, _KEEP_ALIVE)
        usual = {
            "accept": "application/json",
            "accept-encoding": "gzip",
            "authorization": f"Bearer {address.key or 'none'}",
            "content-type": "application/json",
            "user-agent": "plumb-kernel",
        }
        if address.provider == "anthropic":
            usual["anthropic-version"] = _ANTHROPIC_VERSION
        self._headers = httpx2.Headers(usual)
        self._headers.update(dict(address.headers))
        self._pools: list[httpx2.AsyncClient] = []
        self._free: list[httpx2.AsyncClient] = []  # a pool, once for each place in it
        self._add_pool()

    @asynccontextmanager
    async def send(self, path: str, body: Json) -> AsyncIterator[httpx2.Response]:
        """POST `body`, or GET if it is `None`, and give the response, whatever its status."""
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        method, content = ("GET", None) if body is None else ("POST", text.encode())
        url = self.url + path if path.startswith("/") else path
        request = httpx2.Request(method, url, headers=self._headers, content=content)
        if not self._free:
            self._add_pool()
        pool = self._free.pop()  # the last to be used, whose connection is still open
        try:
            async with aclosing(await pool.send(request, stream=True)) as response:
                yield response
        finally:
            self._free.append(pool)

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()

    def _add_pool(self) -> None:
        pool = httpx2.AsyncClient(
            verify=self._trust,
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
            follow_redirects=True,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # none: runs share a client
            event_hooks={"request": [self._confine_headers]},
        )
        for transport in _transports(pool):  # to pass in a transport would turn off the proxies
            transport._pool._socket_options = _KEEP_ALIVE
        _transports(pool)[0]._pool = self._direct
        self._pools.append(pool)
        self._free += [pool] * _POOL
        _allow_files(len(self._pools) * _POOL + _SPARE_FILES)

    async def _confine_headers(self, request: httpx2.Request) -> None:
        """Take the user's headers off a redirect to another origin. httpx takes only the key."""
        home, url = self._home, request.url
        if url.netloc != home.netloc or url.scheme not in (home.scheme, "https"):
            for name, _ in self._address.headers:
                request.headers.pop(name, None)


class UsersClient:
    """A copy of the user's client that leaves retries and spans to this library."""

    def __init__(self, address: Address, sdk: Any, client: Any) -> None:
        if not isinstance(client, sdk._base_client.AsyncAPIClient):
            kind = type(client)
            makers = {base.__module__.partition(".")[0] for base in kind.__mro__}
            need = f"an async client of the {sdk.__name__} SDK"
            if other := makers & {"anthropic", "openai"} - {sdk.__name__}:
                need += f': give the agent provider: "{other.pop()}"'
            elif hasattr(sdk, f"Async{kind.__name__}"):
                need += f": use Async{kind.__name__}"
            raise TypeError(f"it returned {kind.__name__}, and not {need}")
        if (timeout := client.timeout) == sdk.DEFAULT_TIMEOUT:
            timeout = sdk.Timeout(None, connect=_CONNECT_TIMEOUT)
        quiet = {"open_telemetry": False} if sdk.__name__ == "anthropic" else {}
        self._client = client.with_options(max_retries=0, timeout=timeout, **quiet)
        self._sdk, self._name = sdk, address.client_name
        self.url = str(self._client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")

    @asynccontextmanager
    async def send(self, path: str, body: Json) -> AsyncIterator[httpx2.Response]:
        send = self._client.get if body is None else partial(self._client.post, body=body)
        try:
            # The SDKs' own streams drop or raise on what they do not expect: take the response.
            response = await send(path, cast_to=httpx2.Response, stream=True)
        except self._sdk.APIStatusError as error:
            response = error.response
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            raise cause if isinstance(cause, httpx2.HTTPError) else httpx2.ReadError("") from cause
        except (httpx2.HTTPError, UnicodeError):
            raise
        except Exception as error:  # as a rule, it failed to get a token
            raise Failure(f"{self._name} failed: {error!r}", 1, cost="unsent") from None
        async with aclosing(response):
            if "vnd.amazon.eventstream" in response.headers.get("content-type", ""):
                events, head = self._as_events(response), response.headers.copy()
                head.pop("content-encoding", None)
                yield httpx2.Response(200, headers=head, content=events, request=response.request)
            else:
                yield response

    async def _as_events(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        """Bedrock's frames, as server-sent events."""
        try:
            async for event in self._client._make_sse_decoder().aiter_bytes(response.aiter_bytes()):
                data = event.data.replace("\n", " ")
                yield f"event: {event.event}\ndata: {data}\n\n".encode()
        except self._sdk.APIError as error:
            raise OSError from error

    async def aclose(self) -> None:
        """It loses only its connections, as its maker may hand it out again."""
        for transport in _transports(self._client._client):
            await transport.aclose()


def _transports(client: httpx2.AsyncClient) -> list[Any]:
    return [*filter(None, [client._transport, *client._mounts.values()])]


def _allow_files(count: int) -> None:
    """Each connection is an open file, of which a shell often allows only 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 2 * count:
            with suppress(ValueError, OSError):
                wanted = 2 * count if hard < 0 else min(2 * count, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
