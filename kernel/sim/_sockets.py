"""trio's sockets and resolver, on the simulated network."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

import attrs
import trio

from ._network import Network
from ._tcp import Socket

_T = TypeVar("_T")

_CONNECT_TIMEOUT = 127  # seconds, after which Linux stops sending SYN


def open_socket(network: Network, family: int, type: int, proto: int) -> Socket:
    type &= ~(getattr(socket, "SOCK_NONBLOCK", 0) | getattr(socket, "SOCK_CLOEXEC", 0))
    if family not in (socket.AF_INET, socket.AF_INET6):
        name = socket.AddressFamily(family).name
        kind = "Unix sockets" if name == "AF_UNIX" else "sockets of this family"
        network.world.refuse(f"{kind} ({name}) cannot be simulated: use TCP")
    if type != socket.SOCK_STREAM:
        kind = "UDP sockets" if type == socket.SOCK_DGRAM else "sockets of this type"
        network.world.refuse(
            f"{kind} ({socket.SocketKind(type).name}) cannot be simulated: use TCP"
        )
    return Socket(network, network.here(), family, proto)


@attrs.frozen
class Provider(trio.abc.SocketFactory, trio.abc.HostnameResolver):
    _network: Network

    def socket(self, family: int = socket.AF_INET, type: int = 1, proto: int = 0) -> TrioSocket:
        return TrioSocket(open_socket(self._network, family, type, proto))

    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        found = self._network.getaddrinfo(*args, **kwargs)
        await trio.lowlevel.cancel_shielded_checkpoint()
        return [(socket.AddressFamily(f), socket.SocketKind(t), *rest) for f, t, *rest in found]

    async def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        await trio.lowlevel.checkpoint()
        return self._network.getnameinfo(sockaddr, flags)


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self._sock, name))


class TrioSocket(trio.socket.SocketType):
    """Its checkpoints are those of trio's own sockets, so it is cancelled where they are."""

    def __init__(self, sock: Socket) -> None:
        self._sock = sock  # anyio reads this attribute of trio's sockets

    family, type, proto = map(_forwarded, ("family", "type", "proto"))
    getsockname, getpeername = _forwarded("getsockname"), _forwarded("getpeername")
    getsockopt, setsockopt = _forwarded("getsockopt"), _forwarded("setsockopt")
    listen, shutdown, close = map(_forwarded, ("listen", "shutdown", "close"))
    fileno, is_readable = _forwarded("fileno"), _forwarded("is_readable")
    set_inheritable, did_shutdown_SHUT_WR = _forwarded("set_inheritable"), _forwarded("sent_fin")
    # These are refused.
    dup, detach, get_inheritable = map(_forwarded, ("dup", "detach", "get_inheritable"))
    sendto, recvfrom, recvfrom_into = map(_forwarded, ("sendto", "recvfrom", "recvfrom_into"))
    sendmsg, recvmsg, recvmsg_into = map(_forwarded, ("sendmsg", "recvmsg", "recvmsg_into"))

    def __repr__(self) -> str:
        return f"<simulated socket {self._sock}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sock.close()

    async def _when(self, is_ready: Callable[[], bool], call: Callable[[], _T]) -> _T:
        await trio.lowlevel.checkpoint_if_cancelled()
        blocked = False
        try:
            return call()
        except BlockingIOError:
            blocked = True
        finally:
            if not blocked:
                await trio.lowlevel.cancel_shielded_checkpoint()
        while True:
            await self._sock.wait(is_ready)
            with suppress(BlockingIOError):  # another task took what was ready
                return call()

    async def bind(self, address: Any) -> None:
        await trio.lowlevel.checkpoint()
        self._sock.bind(address)

    async def connect(self, address: Any) -> None:
        sock = self._sock
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            sock.start_connecting(address)
            if sock.connecting:
                with trio.move_on_after(_CONNECT_TIMEOUT):
                    await sock.wait(sock.is_writable)
            else:
                await trio.lowlevel.checkpoint()
            sock.finish_connecting()
        except (trio.Cancelled, TimeoutError):
            sock.close()
            raise

    async def accept(self) -> tuple[TrioSocket, Any]:
        sock, address = await self._when(self._sock.is_readable, self._sock.take_connection)
        return TrioSocket(sock), address

    async def wait_writable(self) -> None:
        await self._sock.wait(self._sock.is_writable)

    async def send(self, bytes: Any, flags: int = 0, /) -> int:
        self._check(flags)
        return await self._when(self._sock.is_writable, lambda: self._sock.write(bytes))

    async def recv(self, buflen: int, flags: int = 0, /) -> bytes:
        self._check(flags)
        return await self._when(self._sock.is_readable, lambda: self._sock.read(buflen, flags))

    async def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        with memoryview(buffer) as view, view.cast("B") as octets:
            data = await self.recv(nbytes or len(octets), flags)
            octets[: len(data)] = data
        return len(data)

    def _check(self, flags: int) -> None:
        if flags & socket.MSG_OOB:
            self._sock.network.world.refuse("urgent data (MSG_OOB) cannot be simulated")
