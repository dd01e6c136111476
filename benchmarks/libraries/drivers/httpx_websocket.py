"""The client of httpx-ws, against an echo server."""

import httpx
from httpx_ws import aconnect_ws

from .servers import HOST
from .websocket import echo, serving


async def messages_echo_while_pings_keep_the_line_alive() -> None:
    async with (
        serving(echo) as port,
        httpx.AsyncClient(verify=False, trust_env=False) as client,
        aconnect_ws(
            f"http://{HOST}:{port}/", client, keepalive_ping_interval_seconds=0.05
        ) as socket,
    ):
        for word in ("one", "two", "three"):
            await socket.send_text(word)
            assert await socket.receive_text() == word
