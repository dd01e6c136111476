"""A client and a server of trio-websocket."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import trio
from trio_websocket import (
    ConnectionClosed,
    WebSocketConnection,
    WebSocketRequest,
    open_websocket,
    serve_websocket,
)

from .servers import HOST


@asynccontextmanager
async def serving(handler: Callable[[WebSocketRequest], Awaitable[None]]) -> AsyncIterator[int]:
    """Serve WebSockets on loopback, and give the port."""
    async with trio.open_nursery() as nursery:
        server = await nursery.start(serve_websocket, handler, HOST, 0, None)
        yield server.port
        nursery.cancel_scope.cancel()


async def echo(request: WebSocketRequest) -> None:
    socket = await request.accept()
    with suppress(ConnectionClosed):
        while True:
            await socket.send_message(await socket.get_message())


async def report(socket: WebSocketConnection) -> None:
    with suppress(ConnectionClosed):
        while True:
            await socket.send_message("reading")
            await trio.sleep(0.01)


async def a_sender_learns_that_the_server_has_closed() -> None:
    async def take_one(request: WebSocketRequest) -> None:
        socket = await request.accept()
        await socket.get_message()

    async with serving(take_one) as port, open_websocket(HOST, port, "/", use_ssl=False) as socket:
        await report(socket)


async def a_reader_learns_that_the_server_has_gone() -> None:
    async def close_in_a_hurry(request: WebSocketRequest) -> None:
        socket = await request.accept()
        await socket.send_message("goodbye")
        with trio.move_on_after(0.05):
            await socket.aclose()

    async with (
        serving(close_in_a_hurry) as port,
        open_websocket(HOST, port, "/", use_ssl=False) as socket,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(report, socket)
        with suppress(ConnectionClosed):
            while True:
                await socket.get_message()
