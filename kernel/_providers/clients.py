"""Builds the SDK client for an address: the library's own, or the one that the user makes."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from inspect import isawaitable
from typing import Any

from .._util import in_own_thread
from ..errors import RunError
from .address import Address

_CONNECT_TIMEOUT = 10  # the agent's own timeout covers the rest


async def open_client(address: Address) -> tuple[Any, Any]:
    """Return the SDK and its client. To import the one and build the other blocks for seconds."""
    try:
        sdk = await in_own_thread(import_module, address.provider, abandon_on_cancel=True)
        build = address.client or partial(_build, sdk, address)
        client = await in_own_thread(build, abandon_on_cancel=True)
        if address.client is not None:
            client = _adopt(sdk, await client if isawaitable(client) else client)
    except Exception as error:  # a bad host name, proxy variable or certificate file, or user code
        why = f"{type(error).__name__}: {error}"
        raise RunError(f"cannot set up {address.client_name}: {why}") from None
    return sdk, client


async def close_client(address: Address, client: Any) -> None:
    """The user's own client loses only its connections, as its maker may hand it out again."""
    if address.client is None:
        await client.close()
        return
    http = client._client
    for transport in filter(None, [http._transport, *http._mounts.values()]):
        await transport.aclose()


def _adopt(sdk: Any, client: Any) -> Any:
    """A copy of the user's client that leaves retries and spans to this library."""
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
    return client.with_options(max_retries=0, timeout=timeout, **quiet)


def _build(sdk: Any, address: Address) -> Any:
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    options = {
        "api_key": address.key or "none",  # Left out, the SDK looks for other credentials.
        "base_url": address.url,
        "max_retries": 0,
        "timeout": sdk.Timeout(None, connect=_CONNECT_TIMEOUT),
        "http_client": sdk.DefaultAsyncHttpxClient(
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # none: runs share a client
            event_hooks={"request": [partial(_confine_headers, address)]},
        ),
    }
    if address.provider == "anthropic":
        client = sdk.AsyncAnthropic(open_telemetry=False, **options)
    else:
        client = sdk.AsyncOpenAI(**options)
        client.organization = client.project = client.admin_api_key = None
    # No option keeps an SDK from reading headers from the environment.
    client._custom_headers.clear()
    client._custom_headers.update(address.headers)
    return client


async def _confine_headers(address: Address, request: Any) -> None:
    """Take the user's headers off a redirect to another origin. httpx takes off only the key."""
    import httpx2

    home, url = httpx2.URL(address.url), request.url
    if url.netloc != home.netloc or url.scheme not in (home.scheme, "https"):
        for name, _ in address.headers:
            request.headers.pop(name, None)
