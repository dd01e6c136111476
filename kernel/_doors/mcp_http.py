"""The HTTP client for MCP servers. It keeps what the SDK drops of an error: its status and body."""

from __future__ import annotations

import json
from contextlib import aclosing, suppress
from typing import Any

import httpx2
import trio

from .._providers import classify

_PAUSES = 0.5, 1, 2, 4, 8, 16, 32  # seconds, after a 429 that names none


class Client(httpx2.AsyncClient):
    """Rewrites a refusal of a tool call as a JSON-RPC error, whose code is the HTTP status."""

    def __init__(self, token: str | None, statuses: list[int], patience: float) -> None:
        headers = {"authorization": f"Bearer {token}"} if token else {}
        # A call has the agent's timeout.
        super().__init__(headers=headers, timeout=httpx2.Timeout(30, read=None))
        self._statuses = statuses  # of the requests that start the connection
        self._patience = patience  # seconds that one request may wait to be let in

    async def _send_in_turn(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """A 429 says that nothing was done, so even a call with an effect is safe to repeat."""
        deadline = trio.current_time() + self._patience
        for usual in _PAUSES:
            response = await super().send(request, **options)
            if response.status_code != 429:
                return response
            pause = classify("", 429, response.headers, "").retry_after or usual
            if trio.current_time() + pause >= deadline:
                return response
            await response.aclose()
            await trio.sleep(pause)
        return await super().send(request, **options)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        response = await self._send_in_turn(request, **options)
        if json.loads(request.content).get("method") != "tools/call":
            self._statuses.append(response.status_code)
        elif response.is_error:
            async with aclosing(response):
                await response.aread()
            return _explained(request, response)
        return response


def _explained(request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
    status, words = response.status_code, response.text
    if status == 400 and "mcp-session-id" in request.headers and _blames_session(words):
        status = 404  # as the protocol asks; its reference server answers 400
    elif status != 401 and _is_json_rpc(words):
        return response
    error = {"code": status, "message": f"the server answered {status}: {words}"}
    body = {"jsonrpc": "2.0", "id": None, "error": error}
    return httpx2.Response(status, json=body, request=request)


def _blames_session(words: str) -> bool:
    return any(sign in words.lower() for sign in ("session id", "session-id", "session not found"))


def _is_json_rpc(words: str) -> bool:
    with suppress(ValueError, RecursionError):
        match json.loads(words):
            case {"jsonrpc": "2.0", "id": _, "error": {"code": int(), "message": str()}}:
                return True
    return False
