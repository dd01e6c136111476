"""The connections to a server with no proxy before it: h11 on trio's streams, beneath httpx.

httpcore's pool takes a dozen checkpoints for a request, and yields a stream chunk by chunk.
"""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress
from ssl import SSLContext, SSLError
from typing import Any, Self

import h11
import trio
from httpcore2 import ReadError, Request, Response, TrioBackend, UnsupportedProtocol

_IDLE = 4.0  # seconds for which a connection is kept. Many servers close it after five
_TICK = 1 / 16  # seconds between the reads of a stream. Its multiples are exact
_EAGER = 0.1  # seconds for which a stream is first read as it comes, so a quick one never waits
_BACKLOG = 16_384  # bytes in one read, which show that more is waiting
_BROKEN = h11.ProtocolError, trio.BrokenResourceError, trio.ClosedResourceError


class Pool:
    def __init__(self, trust: SSLContext, timeout: float, options: Any) -> None:
        self._trust, self._timeout, self._options = trust, timeout, options  # for connecting
        self._idle = defaultdict[str, deque[_Connection]](deque)  # by origin, the oldest first
        self._ticked: trio.Event | None = None

    async def handle_async_request(self, request: Request) -> Response:
        if request.url.scheme not in (b"http", b"https"):
            raise UnsupportedProtocol("it redirects to a URL that is not HTTP's")
        idle = self._idle[str(origin := request.url.origin)]
        while idle and idle[0].expiry < trio.current_time():
            idle.popleft().socket.close()
        while idle and idle[-1].socket.is_readable():  # so the server has closed it
            idle.pop().socket.close()
        if idle:
            return await idle.pop().ask(request)
        host, port = origin.host.decode(), origin.port
        link = await TrioBackend().connect_tcp(host, port, self._timeout, None, self._options)
        if origin.scheme == b"https":
            link = await link.start_tls(self._trust, host.removesuffix("."), self._timeout)
        return await _Connection(link, self, idle).ask(request)

    async def tick(self) -> None:
        """Wait for a moment that all streams share. The first to come keeps the time for all."""
        if self._ticked is not None:
            return await self._ticked.wait()
        self._ticked = trio.Event()
        try:
            return await trio.sleep_until((trio.current_time() // _TICK + 1) * _TICK)
        finally:
            self._ticked.set()
            self._ticked = None

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().socket.close()


class _Connection:
    """It is also the body of its current response."""

    def __init__(self, link: Any, pool: Pool, idle: deque[_Connection]) -> None:
        self.socket = link.get_extra_info("socket")
        self._tls = link.get_extra_info("ssl_object")
        self._stream, self._pool, self._idle = link._stream, pool, idle
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=100 * 1024)
        self.expiry = self._eager_until = 0.0
        self._size = 0  # of the last read

    async def ask(self, sent: Any) -> Response:
        try:
            head = h11.Request(method=sent.method, target=sent.url.target, headers=sent.headers)
            events: Any = head, *map(h11.Data, sent.stream), h11.EndOfMessage()
            with suppress(trio.BrokenResourceError):  # it may refuse before it has read it all
                await self._stream.send_all(b"".join(map(self._http.send, events)))
            while not isinstance(event := self._http.next_event(), h11.Response):
                if event is h11.NEED_DATA and not await self._receive():
                    raise ReadError("the server closed it")
        except BaseException as error:
            self.socket.close()
            if isinstance(error, _BROKEN):
                raise ReadError from error
            raise
        self._eager_until = trio.current_time() + _EAGER
        return Response(event.status_code, headers=[*event.headers], content=self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        """All that a read brings. To wake for a token costs more than to decode it, so it waits."""
        piece = bytearray()
        try:
            while not piece and self._http.their_state in (h11.SEND_BODY, h11.ERROR):
                while type(event := self._http.next_event()) is h11.Data:
                    piece += event.data
                if event is h11.NEED_DATA and not piece:
                    if self._size < _BACKLOG and trio.current_time() > self._eager_until:
                        await self._pool.tick()
                    await self._receive()
        except _BROKEN as error:
            if not piece:  # which may hold the reply's end. The next call fails again
                raise ReadError from error
        if not piece:
            raise StopAsyncIteration
        return bytes(piece)

    async def _receive(self) -> bool:
        """Take in all that has come, unless that is the end. TLS gives one record at a time."""
        data = await self._stream.receive_some()
        with suppress(SSLError):  # as a rule, there is no more
            while self._tls and (record := self._tls.read(_BACKLOG)):
                data += record
        self._http.receive_data(data)
        self._size = len(data)
        return bool(data)

    async def aclose(self) -> None:
        """Keep the connection only if the response was read to its end, and nothing followed."""
        is_done = self._http.our_state is self._http.their_state is h11.DONE
        if is_done and self._http.trailing_data == (b"", False):
            self._http.start_next_cycle()
            self.expiry = trio.current_time() + _IDLE
            self._idle.append(self)
        else:
            self.socket.close()
