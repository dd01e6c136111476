"""Reads a response as events or as one whole reply, whichever the server has really sent."""

from __future__ import annotations

import codecs
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import trio

if TYPE_CHECKING:
    from httpx2 import Response

Relay: TypeAlias = Callable[[], Awaitable[None]]  # passes on what has been read

_TICK = 1 / 16  # seconds between the reads of a stream. Its multiples are exact
_EAGER = 0.1  # seconds for which a stream is first read as it comes, so a quick one never waits
_BACKLOG = 16_384  # bytes in one read, which show that more is waiting


class Body:
    """Splits a body into the names and data of its server-sent events, unless it is whole."""

    def __init__(self, content_type: str) -> None:
        self.is_whole: bool | None = None  # until its first bytes tell
        self._is_said_whole = bool(re.search("json|html", content_type))
        self._held: list[bytes] = []
        self._is_at_return = False
        self._name, self._data = "", list[str]()

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        if self.is_whole is None:
            chunk, self._held = b"".join([*self._held, chunk]), []
            if len(start := chunk.removeprefix(codecs.BOM_UTF8).lstrip()) >= len("retry:"):
                is_event = re.match(rb"(data|event|id|retry)?:", start)
                self.is_whole = not is_event and (self._is_said_whole or start[0] in b"{[")
                chunk = start
        if chunk and self.is_whole is False:  # the two bytes of one line end may come apart
            was_return, self._is_at_return = self._is_at_return, chunk.endswith(b"\r")
            chunk = chunk.removeprefix(b"\n") if was_return else chunk
        self._held.append(chunk)
        if self.is_whole is not False or not (b"\n" in chunk or b"\r" in chunk):
            return
        lines = b"".join(self._held).splitlines(keepends=True)
        self._held = [] if lines[-1].endswith((b"\n", b"\r")) else [lines.pop()]
        for line in lines:
            field, _, value = line.decode(errors="replace").rstrip("\r\n").partition(":")
            if field == "data":
                self._data.append(value)
            elif field == "event":
                self._name = value.strip()
            elif not field and not line.startswith(b":"):
                if data := "\n".join(self._data).strip():
                    yield self._name, data
                self._name, self._data = "", []

    def end(self) -> Iterator[tuple[str, str]]:
        """The whole reply, if it is one. An event that lacks its blank line does not count."""
        if self.is_whole or (self.is_whole is None and self._is_said_whole):
            self.is_whole = True
            yield "", b"".join(self._held).decode(errors="replace")


class Pacer:
    """Within its block, a response's socket is read only at ticks that all streams share.

    To wake for each token costs more than to decode it. The wait must be at the socket: the layers
    above it hand over one chunk or TLS record at a time, and do not tell when they have no more.
    """

    def __init__(self, response: Response, before_read: Relay | None) -> None:
        self.has_begun = False  # from then on, `before_read` is called
        self._before_read = before_read
        self._eager_until, self._is_behind = trio.current_time() + _EAGER, False
        stream = response.extensions.get("network_stream")
        socket: Any = stream and stream.get_extra_info("socket")
        # HTTP/2 shares its socket, and a user's timeout for a read must count only the server.
        is_timed = response.request.extensions.get("timeout", {}).get("read") is not None
        is_ours = hasattr(socket, "__dict__") and response.http_version == "HTTP/1.1"
        self._socket = socket if is_ours and not is_timed else None

    def __enter__(self) -> Self:
        if self._socket is not None:
            self._socket.recv = partial(self._receive, self._socket.recv)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._socket is not None:
            del self._socket.recv

    async def _receive(self, receive: Callable[[int], Awaitable[bytes]], size: int) -> bytes:
        if (now := trio.current_time()) > self._eager_until:
            self.has_begun = True
            if self._before_read is not None:
                await self._before_read()
            if not self._is_behind:
                await trio.sleep_until((now // _TICK + 1) * _TICK)
        data = await receive(size)
        self._is_behind = len(data) >= _BACKLOG
        return data
