"""The machines of one simulated run: their names, their addresses, and who can reach whom."""

from __future__ import annotations

import _socket
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from ipaddress import IPv4Address, ip_address
from typing import Any, NoReturn, Protocol, TypeAlias

import attrs
import trio

Socket: TypeAlias = Any  # of `_tcp`, which is built on this module

_DELAY = 1e-5  # seconds: less than a real step takes, so late packets add up to no false timeout
_FIRST_ADDRESS = IPv4Address("10.0.0.1")
_LOOPBACK = ("127.0.0.1", "::1")
ANY = ("0.0.0.0", "::")

_getaddrinfo, _getnameinfo = _socket.getaddrinfo, _socket.getnameinfo  # given only numbers


class World(Protocol):
    """What the network and threads need of their run."""

    network: Network
    progress: int

    def current_time(self) -> float: ...
    def pass_time(self, until: float) -> None: ...
    def choose(self, what: str, n: int) -> int: ...
    def stall(self, senders: dict[Socket, float]) -> list[Socket]: ...
    def stop(self, verdict: BaseException) -> None: ...
    def tell(self, text: str) -> None: ...
    def refuse(self, message: str) -> NoReturn: ...
    def start_unscheduled(self, fn: Callable[[], Awaitable[None]]) -> bool: ...


@attrs.define(eq=False)
class Machine:
    """One life of a host. A restart makes another, at the same address."""

    name: str
    address: str
    up: bool = True
    booting: bool = False  # so a connection waits for its listener, instead of being refused
    ports: dict[int, list[Socket]] = attrs.Factory(dict)

    def has(self, address: str) -> bool:
        return address in (self.address, *ANY) or ip_address(address).is_loopback


running_on: ContextVar[Machine] = ContextVar("running_on")


class Network:
    def __init__(self, world: World) -> None:
        self.world = world
        self.home = Machine("main", "10.0.0.1")  # of all that runs outside any host
        self.machines = {self.home.address: self.home}
        self.names: dict[str, str] = {}  # the addresses of the open hosts
        self.partitions: list[set[str]] = []  # each holds the addresses on one side
        self.sockets: list[Socket] = []
        self.sending: dict[Socket, None] = {}  # those with packets on their way
        self._late: dict[Socket, float] = {}  # since when the next packet of each has been late
        self._is_carrying = False
        self._leases: dict[str, str] = {}
        self._last_port = 32767

    def here(self) -> Machine:
        return running_on.get(self.home)

    def lease(self, name: str) -> str:
        """The address for a name, the same each time."""
        return self._leases.setdefault(name, str(_FIRST_ADDRESS + 1 + len(self._leases)))

    def free_port(self, machine: Machine) -> int:
        while True:
            self._last_port = self._last_port + 1 if self._last_port < 65535 else 32768
            if not machine.ports.get(self._last_port):
                return self._last_port

    def connects(self, source: Machine, target: Machine) -> bool:
        """Whether a packet can get through now."""
        return target.up and all(
            (source.address in side) == (target.address in side) for side in self.partitions
        )

    def deliver(self) -> None:
        """Pass on each packet that can now arrive."""
        for sender in list(self.sending):
            sender.flush()

    def delay(self, sender: Socket) -> None:
        """Have it `go_on` a moment later, or after some near deadlines, as the schedule chooses."""
        self._late.setdefault(sender, self.world.current_time())
        self._is_carrying = self._is_carrying or self.world.start_unscheduled(self._carry)

    async def _carry(self) -> None:
        while self._late:
            await trio.sleep(_DELAY)
            for sender in self.world.stall(self._late):
                del self._late[sender]
                sender.go_on()
        self._is_carrying = False

    # Name look-ups, with the signatures of the standard library.

    def getaddrinfo(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> list[Any]:
        name = host.decode("latin-1") if isinstance(host, bytes) else host
        if name is None:
            addresses = ANY if flags & socket.AI_PASSIVE else _LOOPBACK
        else:
            addresses = () if flags & socket.AI_NUMERICHOST else self._addresses(name)
        flags = flags & ~socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST
        found: list[Any] = []
        for address in addresses:
            with suppress(socket.gaierror):  # it is of the other family
                found += _getaddrinfo(address, port, family, type, proto, flags)
        return found or _getaddrinfo(host, port, family, type, proto, flags)

    def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        address, service = _getnameinfo(
            sockaddr, flags & ~socket.NI_NAMEREQD | socket.NI_NUMERICHOST
        )
        names = [name for name in ("localhost", *self.names) if address in self._addresses(name)]
        if names and not flags & socket.NI_NUMERICHOST:
            return names[0], service
        if flags & socket.NI_NAMEREQD:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return address, service

    def gethostbyname(self, host: str) -> str:
        return str(self.getaddrinfo(host, None, socket.AF_INET)[0][4][0])

    def _addresses(self, name: str) -> tuple[Any, ...]:
        name = canonical(name)
        if name in self.names:
            return (self.names[name],)
        return _LOOPBACK if name == "localhost" else ()


def canonical(name: str) -> str:
    return name.encode("idna").decode().lower().removesuffix(".")
