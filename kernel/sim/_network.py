"""The machines of one simulated run: their names, their crashes, and who can reach whom."""

from __future__ import annotations

import _socket
import inspect
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from ipaddress import IPv4Address, ip_address
from typing import Any, NoReturn, Protocol, TypeAlias

import attrs
import trio.testing
from trio import Cancelled

from .._util import leaves, open_plain_nursery
from ._errors import SimulationError
from ._stand_ins import here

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
    sockets: list[Socket] = attrs.Factory(list)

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

    def add_machine(self, name: str) -> Machine:
        """A name has the same address each time."""
        address = self._leases.setdefault(name, str(_FIRST_ADDRESS + 1 + len(self._leases)))
        self.machines[address] = Machine(name, address)
        return self.machines[address]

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
        name = _canonical(name)
        if name in self.names:
            return (self.names[name],)
        return _LOOPBACK if name == "localhost" else ()


def _canonical(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a host is given by its name, such as 'db', not by {name!r}")
    return name.encode("idna").decode().lower().removesuffix(".")


def current() -> World:
    """The run that this thread is simulating. Raises `SimulationError` outside one."""
    world: World | None = here.run
    if world is None or here.thread is not None:
        raise SimulationError("this works only in a simulation: use simulate or explore")
    return world


@attrs.define(eq=False, repr=False)
class Host:
    """A simulated machine, from `open_host`."""

    _network: Network
    _nursery: trio.Nursery
    _name: str
    _serve: Callable[[], Awaitable[object]]
    _is_open: bool = True
    _machine: Machine = attrs.field(init=False)
    _scope: trio.CancelScope = attrs.field(init=False)

    def crash(self) -> None:
        """Cut the host off, and then cancel its tasks. Its peers hear nothing, not even a close.

        Errors from its clean-up are dropped. If it is already down, this does nothing.
        """
        if not self._is_open:
            raise SimulationError(f"the block of host {self._name!r} has ended")
        if self._machine.up:
            self._network.world.tell(f"{self._name} crashes")
            self._machine.up = False
            self._scope.cancel()
            for sock in self._machine.sockets:
                sock.lose_power()

    def restart(self) -> None:
        """Run `serve()` again, after a crash if the host is up.

        An old connection is reset once its peer sends on it. A peer that only reads hears nothing.
        """
        self.crash()
        self._network.world.tell(f"{self._name} restarts")
        crashed = self._machine
        self._boot()
        for sock in crashed.sockets:
            sock.forget(self._machine)
        self._network.deliver()

    def _boot(self) -> None:
        network = self._network
        machine = self._machine = network.add_machine(self._name)
        machine.booting = network.world.start_unscheduled(partial(self._finish_booting, machine))
        self._scope = trio.CancelScope()
        self._nursery.start_soon(self._run, machine, self._scope, name=self._name)

    async def _finish_booting(self, machine: Machine) -> None:
        await trio.testing.wait_all_tasks_blocked()
        machine.booting = False
        self._network.deliver()

    async def _run(self, machine: Machine, scope: trio.CancelScope) -> None:
        running_on.set(machine)
        try:
            with scope:
                if not inspect.isawaitable(serving := self._serve()):
                    raise TypeError(f"{self._serve!r} is not async: define it with `async def`")
                await serving
        except BaseException as error:
            if machine.up or not all(isinstance(e, Exception | Cancelled) for e in leaves(error)):
                raise

    def _close(self) -> None:
        """Close what it has left open, as the end of a process does."""
        del self._network.names[self._name]
        for sock in self._machine.sockets:
            sock.close()


@asynccontextmanager
async def open_host(name: str, serve: Callable[[], Awaitable[object]]) -> AsyncIterator[Host]:
    """Run `serve()` as a machine with that name, and with its own ports and localhost.

    Until the new host has had the chance to listen, a connection to it waits. An error in `serve`
    is raised here. Leaving the block cancels `serve`, and closes the host's sockets.
    """
    network, name = current().network, _canonical(name)
    if name == "localhost" or not re.fullmatch(r"(?![\d.]+$)[\w.-]+", name):
        raise ValueError(f"{name!r} cannot name a host: use a name such as 'db' or 'api.test'")
    if name in network.names:
        raise ValueError(f"a host named {name!r} is already open")
    if not callable(serve):
        raise TypeError("open_host takes an async function: pass `serve`, not `serve()`")
    async with AsyncExitStack() as last, open_plain_nursery() as nursery:
        host = Host(network, nursery, name, serve)
        host._boot()
        network.names[name] = host._machine.address
        last.callback(host._close)
        try:
            yield host
        finally:
            host._is_open = False
        nursery.cancel_scope.cancel()


@contextmanager
def partition(name: str, *names: str) -> Iterator[None]:
    """Separate these hosts from all the rest. Packets between the two sides wait until it ends."""
    network, side = current().network, [_canonical(each) for each in (name, *names)]
    for each in side:
        if each not in network.names:
            raise ValueError(f"no open host is named {each!r}: there are {list(network.names)}")
    addresses = {network.names[each] for each in side}
    network.world.tell(f"a partition cuts off {', '.join(side)}")
    network.partitions.append(addresses)
    try:
        yield
    finally:
        network.world.tell(f"the partition of {', '.join(side)} heals")
        network.partitions.remove(addresses)
        network.deliver()
