"""For the length of a run, every way out of the process is simulated or refused.

An audit hook would not do: `connect` looks up its host before it raises its event.
"""

from __future__ import annotations

import _socket
import os
import platform
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import trio

from . import _trio
from ._network import Network, running_on
from ._sockets import Provider, TrioSocket, open_socket
from ._tcp import Socket

_USE_TCP = "open a TCP connection in the simulation"
_PASS = object()  # from a stand-in: make the real call after all
_active: tuple[Network, int] | None = None  # and trio's thread. Simulations take turns.


@contextmanager
def isolate(network: Network) -> Iterator[None]:
    """Enter this in the run's main task. Threads that are not the run's are unaffected."""
    global _active
    platform.processor()  # it starts a process the first time, and HTTP clients ask for it
    trio.socket.set_custom_socket_factory(provider := Provider(network))
    trio.socket.set_custom_hostname_resolver(provider)
    running_on.set(network.home)
    patches = [(owner, name, vars(owner).get(name), new) for owner, name, new in _stand_ins()]
    _active = network, threading.get_ident()
    try:
        for owner, name, _, new in patches:
            _real[owner, name] = getattr(owner, name)
            setattr(owner, name, new)
        yield
    finally:
        _active = None
        for owner, name, before, _ in patches:
            delattr(owner, name) if before is None else setattr(owner, name, before)
        for sock in network.sockets:
            sock.close_pipe()


_real: dict[tuple[object, str], Any] = {}


def _replace(owner: object, name: str, stand_in: Callable[..., Any]) -> tuple[Any, str, Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if active := _active:
            network, thread = active
            if threading.get_ident() == thread or running_on.get(None) is not None:
                result = stand_in(network, *args, **kwargs)
                if result is not _PASS:
                    return result
        return _real[owner, name](*args, **kwargs)

    return owner, name, staticmethod(call) if name == "__new__" else call


def _refusal(what: str, remedy: str) -> Callable[..., Any]:
    return lambda network, *_, **__: network.world.refuse(f"{what} cannot be simulated: {remedy}")


def _new_socket(
    network: Network,
    cls: type,
    family: int = -1,
    type: int = -1,
    proto: int = -1,
    fileno: Any = None,
) -> object:
    """anyio makes its listeners with the standard library, and then hands them to trio."""
    if fileno is not None or cls is not socket.socket:
        return _PASS
    family, type = (
        socket.AF_INET if family < 0 else family,
        socket.SOCK_STREAM if type < 0 else type,
    )
    sock = open_socket(network, family, type, max(proto, 0))
    if not trio.lowlevel.in_trio_run():
        network.world.refuse("a socket.socket in a thread cannot be simulated: use trio's sockets")
    return sock


def _wrap_socket(network: Network, sock: object) -> object:
    return TrioSocket(sock) if isinstance(sock, Socket) else _PASS


def _real_socket_call(name: str) -> Callable[..., Any]:
    refuse = _refusal(f"real I/O (socket.socket.{name})", _USE_TCP)

    def check(network: Network, sock: socket.socket, *_: Any) -> Any:
        # trio wakes itself through a pair of sockets, which is TCP on Windows.
        is_pair = sys.platform == "win32" or (
            sock.family.name == "AF_UNIX" and not sock.getsockname()
        )
        return _PASS if name == "send" and is_pair else refuse(network)

    return check


@cache
def _stand_ins() -> list[tuple[Any, str, Any]]:
    table: list[tuple[Any, str, Callable[..., Any]]] = [
        (socket.socket, "__new__", _new_socket),
        (trio.socket, "from_stdlib_socket", _wrap_socket),
        (*_trio.real_socket_calls(), _refusal("real I/O", _USE_TCP)),
        (_socket, "getaddrinfo", Network.getaddrinfo),
        (socket, "getnameinfo", Network.getnameinfo),
        (socket, "gethostbyname", Network.gethostbyname),
        (subprocess.Popen, "__init__", _refusal("subprocesses", "use sim.open_host")),
    ]
    for name in "gethostbyname_ex", "gethostbyaddr":
        table.append((socket, name, _refusal(f"socket.{name}", "use getaddrinfo or getnameinfo")))
    for name in "bind", "connect", "connect_ex", "send", "sendall", "sendto", "sendmsg", "sendfile":
        table.append((socket.socket, name, _real_socket_call(name)))
    for name in "system", "fork", "posix_spawn", "posix_spawnp":
        table.append((os, name, _refusal(f"subprocesses (os.{name})", "use sim.open_host")))
    return [_replace(*row) for row in table if hasattr(row[0], row[1])]
