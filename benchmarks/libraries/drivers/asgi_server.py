"""Hypercorn's trio worker, with a WebSocket client."""

from functools import partial

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, Scope
from trio_websocket import open_websocket_url

from .servers import HOST


async def a_client_may_close_before_its_echo() -> None:
    errors: list[Exception] = []

    async def echo(scope: Scope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if scope["type"] != "websocket":
            raise NotImplementedError
        await receive()
        await send({"type": "websocket.accept"})
        while (event := await receive())["type"] == "websocket.receive":
            try:
                await send({"type": "websocket.send", "text": event["text"]})
            except Exception as error:
                errors.append(error)

    config = Config.from_mapping(bind=f"{HOST}:0", errorlog=None)
    async with trio.open_nursery() as nursery:
        stop = trio.Event()
        [url] = await nursery.start(partial(serve, echo, config, shutdown_trigger=stop.wait))
        async with open_websocket_url(url.replace("http", "ws")) as socket:
            await socket.send_message("goodbye")
        stop.set()
    if errors:
        raise errors[0]
