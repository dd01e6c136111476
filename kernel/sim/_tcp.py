"""TCP in memory, as Linux shows it to a non-blocking `socket.socket`, and trio's sockets on that.

A connection is two sockets. Each sends packets that arrive in order, or wait: for their delay to
pass, for a partition to heal, or for a host to start.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, Self, TypeVar

import attrs
import trio

from ._network import ANY, Machine, Network

_T = TypeVar("_T")

_CONNECT_TIMEOUT = 127  # seconds, after which Linux stops sending SYN
_BUFFERS = (256 * 1024, 16 * 1024)  # the bytes that may be sent and not yet read
_WIDEST_CHOICE = 128

_REUSEADDR = socket.SOL_SOCKET, socket.SO_REUSEADDR
_REUSEPORT = socket.SOL_SOCKET, getattr(socket, "SO_REUSEPORT", -1)
_KEEPALIVE = socket.SOL_SOCKET, socket.SO_KEEPALIVE
_LINGER = socket.SOL_SOCKET, socket.SO_LINGER
_V6ONLY = socket.IPPROTO_IPV6, socket.IPV6_V6ONLY


class _Flag(Enum):
    SYN = auto()
    FIN = auto()
    RST = auto()
    GAP = auto()  # no packet: those behind it are late


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Socket:
    """A call that would block raises `BlockingIOError`. Then `wait` for it."""

    type = socket.SOCK_STREAM

    def __init__(self, network: Network, machine: Machine, family: int, proto: int) -> None:
        self.network, self.machine = network, machine
        self.family, self.proto = socket.AddressFamily(family), proto
        self._waiting: dict[Callable[[], bool], trio.Event] = {}
        self.closed = self.connecting = self.sent_fin = False
        self._options: dict[tuple[int, int], Any] = {}
        self._local = ANY[family == socket.AF_INET6], 0
        self._remote = "", 0
        self._peer: Socket | None = None
        self._backlog: deque[Socket] | None = None  # not None once it listens
        self._outbox: deque[bytes | _Flag] = deque()
        self._inbox = bytearray()
        self._unread = self._capacity = self._error = 0
        self._got_fin = self._reset = self._shut_for_reading = False
        self._pipe: tuple[int, int] | None = None
        self._pipe_is_full = False
        network.sockets.append(self)
        machine.sockets.append(self)

    @classmethod
    def open(cls, network: Network, family: int, type: int, proto: int) -> Socket:
        type &= ~(getattr(socket, "SOCK_NONBLOCK", 0) | getattr(socket, "SOCK_CLOEXEC", 0))
        if family not in (socket.AF_INET, socket.AF_INET6) or type != socket.SOCK_STREAM:
            kind = f"{socket.AddressFamily(family).name}, {socket.SocketKind(type).name}"
            network.world.refuse(f"UDP, raw and Unix sockets cannot be simulated ({kind}): use TCP")
        return cls(network, network.here(), family, proto)

    def __repr__(self) -> str:
        return f"{self.machine.name}:{self._local[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(socket.socket, name):
            raise AttributeError(name)
        return lambda *_, **__: self.network.world.refuse(
            f"socket.socket.{name} cannot be simulated: use trio's or anyio's sockets"
        )

    # Options and addresses.

    def setsockopt(self, level: int, name: int, value: Any, optlen: int | None = None) -> None:
        self._check_open()
        self._options[level, name] = int(value) if isinstance(value, int) else bytes(value or 0)

    def getsockopt(self, level: int, name: int, buflen: int | None = None) -> Any:
        self._check_open()
        facts = {
            (socket.SOL_SOCKET, socket.SO_ACCEPTCONN): int(self._backlog is not None),
            (socket.SOL_SOCKET, socket.SO_TYPE): int(self.type),
            (socket.SOL_SOCKET, socket.SO_SNDBUF): _BUFFERS[0],
            (socket.SOL_SOCKET, socket.SO_RCVBUF): _BUFFERS[0],
        }
        value = (facts | self._options).get((level, name), 0)
        packed = struct.pack("i", value) if isinstance(value, int) else value
        return packed[:buflen] if buflen else struct.unpack_from("i", packed)[0]

    def setblocking(self, flag: object) -> None:
        """It never blocks, and no call that would is offered."""

    settimeout = set_inheritable = setblocking

    def getsockname(self) -> tuple[Any, ...]:
        self._check_open()
        return self._shown(*self._local)

    def getpeername(self) -> tuple[Any, ...]:
        self._check_connected()
        return self._shown(*self._remote)

    def _shown(self, address: str, port: int) -> tuple[Any, ...]:
        if self.family == socket.AF_INET:
            return address, port
        return address if ":" in address else f"::ffff:{address}", port, 0, 0

    def _resolve(self, where: Any) -> tuple[str, int]:
        """An address and port, with an IPv4 address as such even for an IPv6 socket."""
        self._check_open()
        host, port, *_ = where
        if not 0 <= port <= 65535:
            raise OverflowError("port must be 0-65535")
        flags = socket.AI_PASSIVE | socket.AI_V4MAPPED
        found = self.network.getaddrinfo(host or None, port, self.family, self.type, 0, flags)
        return found[0][4][0].removeprefix("::ffff:"), port

    def _covers(self, bound: str, address: str) -> bool:
        if bound == "::":
            return ":" in address or not self._options.get(_V6ONLY)
        return bound == address or (bound == "0.0.0.0" and ":" not in address)

    def _check_free(self, address: str, port: int) -> None:
        for other in self.machine.ports.get(port, ()):
            theirs = other._local[0]
            overlaps = self._covers(address, theirs) or other._covers(theirs, address)
            ways = (_REUSEPORT, _REUSEADDR) if other._backlog is None else (_REUSEPORT,)
            shares = any(self._options.get(way) and other._options.get(way) for way in ways)
            if other is not self and overlaps and not shares:
                raise error(errno.EADDRINUSE)

    def _take(self, address: str, port: int) -> None:
        self._local = address, port or self.network.free_port(self.machine)
        self.machine.ports.setdefault(self._local[1], []).append(self)

    def bind(self, where: Any) -> None:
        address, port = self._resolve(where)
        if self._local[1]:
            raise error(errno.EINVAL)
        if not self.machine.has(address):
            raise error(errno.EADDRNOTAVAIL)
        self._check_free(address, port)
        self._take(address, port)

    # Making connections.

    def listen(self, backlog: int = 0) -> None:
        self._check_open()
        if self._peer is not None:
            raise error(errno.EINVAL)
        if not self._local[1]:
            self._take(*self._local)
        self._check_free(*self._local)
        self._backlog = self._backlog or deque()
        self.network.deliver()

    def take_connection(self) -> tuple[Socket, tuple[Any, ...]]:
        self._check_open()
        if self._backlog is None:
            raise error(errno.EINVAL)
        if not self._backlog:
            raise BlockingIOError
        accepted = self._backlog.popleft()
        self._notify()
        return accepted, accepted._shown(*accepted._remote)

    def start_connecting(self, where: Any) -> None:
        address, port = self._resolve(where)
        if self._peer is not None or self._backlog is not None or self.connecting:
            raise error(errno.EISCONN)
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        if address not in self.network.machines and not self.machine.has(address):
            raise error(errno.ENETUNREACH)
        if not self._local[1]:
            self._take(*self._local)
        if address in self.network.machines:
            self._local = self.machine.address, self._local[1]
        elif self._local[0] in ANY:
            self._local = "::1" if ":" in address else "127.0.0.1", self._local[1]
        self._remote, self.connecting = (address, port), True
        self._post(_Flag.SYN)

    def _find_listener(self, address: str, port: int, machine: Machine) -> Socket | None:
        listeners = (sock for sock in machine.ports.get(port, ()) if sock._backlog is not None)
        return next((sock for sock in listeners if sock._covers(sock._local[0], address)), None)

    def _admit(self, client: Socket) -> None:
        assert self._backlog is not None
        server = Socket(self.network, self.machine, self.family, self.proto)
        server._options, server._remote = dict(self._options), client._local
        server._take(*client._remote)
        server._peer, client._peer = client, server
        self._backlog.append(server)
        self._notify()

    # Data.

    def is_readable(self) -> bool:
        ended = self._got_fin or self._reset or self._shut_for_reading
        return bool(self._inbox or self._backlog or ended)

    def is_writable(self) -> bool:
        has_room = self._unread < (self._capacity or _BUFFERS[0])
        return not self.connecting and (has_room or self._reset or self.sent_fin)

    def read(self, size: int, flags: int) -> bytes:
        self._check_open()
        if size < 0:
            raise ValueError("negative buffersize in recv")
        if self._peer is None:
            raise error(errno.ENOTCONN)
        if size and not self.is_readable():
            raise BlockingIOError
        if size and not self._inbox and not self._got_fin:
            self._raise_error()
        data = bytes(self._inbox[:size])
        if not flags & socket.MSG_PEEK:
            del self._inbox[:size]
            self._peer._unread -= len(data)
            self._peer._notify()
            self._notify()
        return data

    def write(self, data: Any) -> int:
        self._check_open()
        with memoryview(data) as view, view.cast("B") as octets:
            if not self.machine.up:
                return len(octets)
            self._raise_error()
            if self._peer is None or self._reset or self.sent_fin:
                raise error(errno.EPIPE)
            if not self._capacity and self._unread + len(octets) > min(_BUFFERS):
                self._capacity = _BUFFERS[self._happens("has a small buffer")]
            if not self.is_writable():
                raise BlockingIOError
            taken = bytes(octets[: (self._capacity or _BUFFERS[0]) - self._unread])
        if taken:
            self._unread += len(taken)
            start = 0
            for cut in self._choose_cuts(len(taken)):
                self._post(*[taken[start:cut]] * bool(cut), _Flag.GAP)
                start = cut
            self._post(taken[start:])
        return len(taken)

    def _choose_cuts(self, size: int) -> list[int]:
        """Where to cut a write. Its first piece, which may be empty, arrives at once."""
        world = self.network.world
        way = world.choose("", 2 if size == 1 else 3 if size <= 8 else 5)
        if not way:
            return []
        # The ends of a long write get extra tries, as lengths and delimiters are there.
        ends = [self._choose_cut(0, size) if way == 2 else {1: 0, 3: 1, 4: size - 1}[way]]
        while ends[-1] and size - ends[-1] > 1 and world.choose("", 2):
            ends.append(self._choose_cut(ends[-1], size))
        so_far = ", then ".join(map(str, ends))
        world.tell(f"{so_far} of {size} bytes reach {self._peer}, the rest later")
        return ends

    def _choose_cut(self, start: int, end: int) -> int:
        """Any place between the two, by as many choices as that takes."""
        start, places = start + 1, end - start - 1
        while places > 1:
            parts = min(places, _WIDEST_CHOICE)
            part = self.network.world.choose("", parts)
            low, high = places * part // parts, places * (part + 1) // parts
            start, places = start + low, high - low
        return start

    def _happens(self, what: str) -> bool:
        if chosen := bool(self.network.world.choose("", 2)):
            self.network.world.tell(f"{self} {what}")
        return chosen

    # Ending.

    def shutdown(self, how: int) -> None:
        self._check_connected()
        self._shut_for_reading |= how != socket.SHUT_WR
        if how != socket.SHUT_RD:
            self._send_fin()
        self._notify()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._local[1]:
            self.machine.ports[self._local[1]].remove(self)
        for waiting in self._backlog or ():
            waiting.abort()
            waiting.close()
        lingers, seconds = struct.unpack("ii", self._options.get(_LINGER, bytes(8)))
        if self._inbox or (lingers and not seconds):
            self.abort()
        elif self._peer is not None and not self._reset:
            self._send_fin()
        self.close_pipe()
        self._notify()

    def abort(self) -> None:
        """Reset the connection, if there is one."""
        if self._peer is not None and not self._reset:
            self._reset = True
            may_be_unsent = self._outbox and self._unread > min(_BUFFERS)  # past the peer's window
            if may_be_unsent and self._happens("drops what it has not yet sent"):
                self._outbox.clear()
            self._post(_Flag.RST)

    def lose_power(self) -> None:
        self._outbox.clear()
        self._notify()

    def forget(self, successor: Machine) -> None:
        """Its machine has crashed, and `successor` resets the connection when it hears of it."""
        if (peer := self._peer) is not None and peer.machine is not self.machine:
            stranger = Socket(self.network, successor, self.family, self.proto)
            stranger._local, stranger._peer, stranger.closed = self._local, peer, True
            peer._peer = stranger
            if peer._options.get(_KEEPALIVE) or not peer.is_writable():  # so it sends probes
                stranger.abort()

    def _send_fin(self) -> None:
        if not self.sent_fin and self._peer is not None:
            self.sent_fin = True
            matters = self.machine.up and not self._peer.closed and not self._outbox
            is_late = matters and self._happens("has its end of file delayed")
            self._post(*[_Flag.GAP] * is_late, _Flag.FIN)

    # Packets.

    def _post(self, *packets: bytes | _Flag) -> None:
        if self.machine.up:
            self._outbox += packets
            self.network.sending[self] = None
            self.flush()

    def go_on(self) -> None:
        if self._outbox and self._outbox[0] is _Flag.GAP:
            self._outbox.popleft()
            self.flush()

    def flush(self) -> None:
        """Deliver the packets that can arrive now."""
        network, outbox = self.network, self._outbox
        while outbox:
            if outbox[0] is _Flag.GAP:
                network.delay(self)
                return
            peer = self._peer
            target = peer.machine if peer else network.machines.get(self._remote[0], self.machine)
            if not network.connects(self.machine, target):
                return
            if peer is not None:
                peer._receive(outbox.popleft())
                continue
            listener = None if self.closed else self._find_listener(*self._remote, target)
            if listener is not None:
                listener._admit(self)
            elif target.booting and target is not self.machine:
                return
            elif not self.closed:
                network.world.tell(f"{target.name}:{self._remote[1]} refuses {self}")
            outbox.clear()
            self.connecting = False
            self._notify()
        network.sending.pop(self, None)

    def _receive(self, packet: bytes | _Flag) -> None:
        if self._reset:
            return
        if packet is _Flag.RST:
            if not self.closed:
                self.network.world.tell(f"{self._peer} resets its connection to {self}")
            self._reset, self._error = True, errno.EPIPE if self._got_fin else errno.ECONNRESET
            self._outbox.clear()
        elif self.closed and not (packet is _Flag.FIN and self.sent_fin):
            self.abort()
        elif isinstance(packet, _Flag):
            self._got_fin = True
        else:
            self._inbox += packet
        self._notify()

    def _raise_error(self) -> None:
        """Linux reports a reset once."""
        number, self._error = self._error, 0
        if number:
            raise error(number)

    def _check_open(self) -> None:
        if self.closed:
            raise error(errno.EBADF)

    def _check_connected(self) -> None:
        self._check_open()
        if self._peer is None or self._reset:
            raise error(errno.ENOTCONN)

    # Readiness.

    def fileno(self) -> int:
        """A pipe that is readable when the socket is, since connection pools poll that."""
        if self.closed:
            return -1
        self._pipe = self._pipe or os.pipe()
        self._notify()
        return self._pipe[0]

    def close_pipe(self) -> None:
        for end in self._pipe or ():
            os.close(end)
        self._pipe = None

    async def wait(self, is_ready: Callable[[], bool]) -> None:
        """Wait until `is_readable` or `is_writable`."""
        if is_ready in self._waiting:
            raise trio.BusyResourceError("another task is already reading / writing this socket")
        self._waiting[is_ready] = ready = trio.Event()
        try:
            self._notify()
            await ready.wait()
        finally:
            del self._waiting[is_ready]
        if self.closed or not self.machine.up:
            raise trio.ClosedResourceError("another task closed this socket")

    def _notify(self) -> None:
        if self._pipe is not None and self._pipe_is_full != self.is_readable():
            self._pipe_is_full = not self._pipe_is_full
            os.write(self._pipe[1], b".") if self._pipe_is_full else os.read(self._pipe[0], 1)
        for is_ready, ready in self._waiting.items():
            if is_ready() or self.closed or not self.machine.up:
                ready.set()


@attrs.frozen
class Provider(trio.abc.SocketFactory, trio.abc.HostnameResolver):
    _network: Network

    def socket(self, family: int = socket.AF_INET, type: int = 1, proto: int = 0) -> TrioSocket:
        return TrioSocket(Socket.open(self._network, family, type, proto))

    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        found = self._network.getaddrinfo(*args, **kwargs)
        await trio.lowlevel.cancel_shielded_checkpoint()
        return [(socket.AddressFamily(f), socket.SocketKind(t), *rest) for f, t, *rest in found]

    async def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        await trio.lowlevel.checkpoint()
        return self._network.getnameinfo(sockaddr, flags)


class TrioSocket(trio.socket.SocketType):
    """Its checkpoints are those of trio's own sockets, so it is cancelled where they are."""

    def __init__(self, sock: Socket) -> None:
        self._sock = sock  # anyio reads this attribute of trio's sockets

    def __getattribute__(self, name: str) -> Any:
        """What it would only inherit is that of the plain socket, which refuses what it lacks."""
        is_own = name.startswith("_") or name in vars(TrioSocket)
        return object.__getattribute__(self, name) if is_own else getattr(self._sock, name)

    def __repr__(self) -> str:
        return f"<simulated socket {self._sock}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sock.close()

    did_shutdown_SHUT_WR = property(lambda self: self._sock.sent_fin)

    async def _when(self, is_ready: Callable[[], bool], call: Callable[[], _T], flags: int) -> _T:
        if flags & socket.MSG_OOB:
            self._sock.network.world.refuse("urgent data (MSG_OOB) cannot be simulated")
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
            if sock._peer is None:
                raise error(errno.ETIMEDOUT if sock.connecting else errno.ECONNREFUSED)
        except (trio.Cancelled, TimeoutError):
            sock.close()
            raise

    async def accept(self) -> tuple[TrioSocket, Any]:
        sock, address = await self._when(self._sock.is_readable, self._sock.take_connection, 0)
        return TrioSocket(sock), address

    async def wait_writable(self) -> None:
        await self._sock.wait(self._sock.is_writable)

    async def send(self, bytes: Any, flags: int = 0, /) -> int:
        return await self._when(self._sock.is_writable, lambda: self._sock.write(bytes), flags)

    async def recv(self, buflen: int, flags: int = 0, /) -> bytes:
        sock = self._sock
        return await self._when(sock.is_readable, lambda: sock.read(buflen, flags), flags)

    async def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        with memoryview(buffer) as view, view.cast("B") as octets:
            data = await self.recv(nbytes or len(octets), flags)
            octets[: len(data)] = data
        return len(data)
