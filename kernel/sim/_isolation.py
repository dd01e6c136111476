"""In a run, every way out of the process is simulated or refused."""

from __future__ import annotations

import platform
import socket
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing.pool import Pool
from typing import Any

import trio

from ._network import Network, World
from ._stand_ins import Patches, here
from ._tcp import Socket, TrioSocket
from ._threads import BARE

_REAL_IO = "real I/O ({}) cannot be simulated: open a TCP connection in the simulation"
_PROCESS = "subprocesses ({}) cannot be simulated: use sim.open_host"
_LOOK_UP = "this look-up ({}) cannot be simulated: call socket.getaddrinfo or getnameinfo"
_EVENTS = {
    **{f"socket.{name}": _REAL_IO for name in ("__new__", "bind", "connect", "sendto", "sendmsg")},
    **{f"socket.get{name}": _LOOK_UP for name in ("addrinfo", "nameinfo", "hostbyname")},
    **{f"os.{name}": _PROCESS for name in ("system", "fork", "forkpty", "posix_spawn", "spawn")},
    "socket.gethostbyaddr": _LOOK_UP,
    "subprocess.Popen": _PROCESS,
}
# The hook cannot stop these: they raise no event, or look up their host before they raise one.
_METHODS = "bind", "connect", "connect_ex", "send", "sendall", "sendto", "sendmsg", "sendfile"


def isolate(patches: Patches) -> None:
    _prepare()
    patches.intercept(socket.socket, "__new__", _new_socket)
    patches.intercept(trio.socket, "from_stdlib_socket", _wrap_socket)
    for name in _METHODS:
        if hasattr(socket.socket, name):
            patches.intercept(socket.socket, name, partial(_refuse_real_io, name))
    for owner, name, message in (
        (vars(trio)["_socket"]._SocketType, "_nonblocking_helper", _REAL_IO.format("trio.socket")),
        (threading.Thread, "start", BARE),
        (ThreadPoolExecutor, "submit", BARE),
        (Pool, "_check_running", BARE),
        (ProcessPoolExecutor, "submit", _PROCESS.format("ProcessPoolExecutor")),
    ):
        patches.intercept(owner, name, lambda run, *_, _why=message, **__: run.refuse(_why))


@cache
def _prepare() -> None:
    platform.processor()  # it starts a process the first time, and HTTP clients ask for it
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    """Refuse a real call under whatever name it is made."""
    if event in _EVENTS and here.run is not None:
        is_numeric = sys._getframe(1).f_globals.get("__name__") == Network.__module__
        is_intercepted = event == "socket.__new__" and isinstance(args[0], socket.socket)
        if not is_numeric and not is_intercepted:
            here.run.refuse(_EVENTS[event].format(event))


def _new_socket(
    run: World, cls: type, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None
) -> Socket | None:
    """anyio makes its listeners with the standard library, and then hands them to trio."""
    if fileno is not None or cls is not socket.socket:
        return None
    family = socket.AF_INET if family < 0 else family
    sock = Socket.open(run.network, family, socket.SOCK_STREAM if type < 0 else type, max(proto, 0))
    if not trio.lowlevel.in_trio_run():
        run.refuse("a socket.socket in a thread cannot be simulated: use trio's sockets")
    return sock


def _wrap_socket(_: World, sock: object) -> TrioSocket | None:
    return TrioSocket(sock) if isinstance(sock, Socket) else None


def _refuse_real_io(name: str, run: World, sock: socket.socket, *_: Any, **__: Any) -> None:
    # trio wakes itself through a pair of sockets, which is TCP on Windows.
    is_pair = sys.platform == "win32" or (sock.family.name == "AF_UNIX" and not sock.getsockname())
    if name != "send" or not is_pair:
        run.refuse(_REAL_IO.format(f"socket.socket.{name}"))
