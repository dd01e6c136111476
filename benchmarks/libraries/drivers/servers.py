"""Servers for the clients under test."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

HOST = "127.0.0.1"


@asynccontextmanager
async def serving(handler: Callable[[trio.SocketStream], Awaitable[None]]) -> AsyncIterator[int]:
    """Serve TCP on loopback, and give the port."""
    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, handler, 0, host=HOST))
        yield listeners[0].socket.getsockname()[1]
        nursery.cancel_scope.cancel()


async def say_ok(stream: trio.SocketStream) -> None:
    """Answer each HTTP request, which has no body, after 10 ms."""
    request = b""
    with suppress(trio.BrokenResourceError):
        async for data in stream:
            request += data
            if request.endswith(b"\r\n\r\n"):
                request = b""
                await trio.sleep(0.01)
                await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
