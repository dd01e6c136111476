"""A Starlette application, called as an ASGI server would call it."""

import trio
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message


async def a_client_may_leave_before_its_answer() -> None:
    async def home(request: Request) -> Response:
        await trio.sleep(0.01)
        return PlainTextResponse("ok")

    async def stamp(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = await call_next(request)
        response.headers.append("via", "stamp")
        return response

    messages = [{"type": "http.request"}]

    async def receive() -> Message:
        await trio.lowlevel.checkpoint()
        return messages.pop() if messages else {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        await trio.lowlevel.checkpoint()

    layers = [Middleware(BaseHTTPMiddleware, dispatch=stamp)] * 2
    app = Starlette(routes=[Route("/", home)], middleware=layers)
    await app({"type": "http", "method": "GET", "path": "/", "headers": []}, receive, send)
