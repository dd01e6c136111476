"""Reads a response as events or as one whole reply, whichever the server has really sent."""

from __future__ import annotations

import codecs
import io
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
