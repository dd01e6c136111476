"""Named machines that crash and restart, and partitions between them."""

from __future__ import annotations

import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import trio
import trio.testing

from .._util import leaves
from ._errors import SimulationError
from ._network import Machine, Network, canonical, running_on
from ._tcp import Socket
from ._world import current


class Host:
    """A simulated machine, from `open_host`."""

    def __init__(
        self,
        network: Network,
        nursery: trio.Nursery,
        name: str,
        serve: Callable[[], Awaitable[object]],
    ) -> None:
        self._network, self._nursery, self._name, self._serve = network, nursery, name, serve
        self._is_open = True
        self._boot()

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
            for sock in self._sockets(self._machine):
                sock.lose_power()

    def restart(self) -> None:
        """Run `serve()` again, after a crash if the host is up.

        An old connection is reset once its peer sends on it. A peer that only reads hears nothing.
        """
        self.crash()
        self._network.world.tell(f"{self._name} restarts")
        crashed = self._machine
        self._boot()
        for sock in self._sockets(crashed):
            sock.forget(self._machine)
        self._network.deliver()

    def _sockets(self, machine: Machine) -> list[Socket]:
        return [sock for sock in self._network.sockets if sock.machine is machine]

    def _boot(self) -> None:
        network = self._network
        machine = self._machine = Machine(self._name, network.lease(self._name))
        network.machines[machine.address] = machine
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
            if machine.up or not all(
                isinstance(e, Exception | trio.Cancelled) for e in leaves(error)
            ):
                raise

    def _close(self) -> None:
        """Close what it has left open, as the end of a process does."""
        del self._network.names[self._name]
        for sock in self._sockets(self._machine):
            sock.close()


def _key(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a host is given by its name, such as 'db', not by {name!r}")
    return canonical(name)


@asynccontextmanager
async def open_host(name: str, serve: Callable[[], Awaitable[object]]) -> AsyncIterator[Host]:
    """Run `serve()` as a machine with that name, and with its own ports and localhost.

    Until the new host has had the chance to listen, a connection to it waits. An error in `serve`
    is raised here. Leaving the block cancels `serve`, and closes the host's sockets.
    """
    network, name = current().network, _key(name)
    if name == "localhost" or not re.fullmatch(r"(?![\d.]+$)[\w.-]+", name):
        raise ValueError(f"{name!r} cannot name a host: use a name such as 'db' or 'api.test'")
    if name in network.names:
        raise ValueError(f"a host named {name!r} is already open")
    if not callable(serve):
        raise TypeError("open_host takes an async function: pass `serve`, not `serve()`")
    host = None
    try:
        async with trio.open_nursery() as nursery:
            host = Host(network, nursery, name, serve)
            network.names[name] = network.lease(name)
            try:
                yield host
            finally:
                host._is_open = False
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]  # the nursery is not the user's, so neither is its group
    else:
        return
    finally:
        if host is not None:
            host._close()
    raise error


@contextmanager
def partition(name: str, *names: str) -> Iterator[None]:
    """Separate these hosts from all the rest. Packets between the two sides wait until it ends."""
    network, side = current().network, [_key(each) for each in (name, *names)]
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
