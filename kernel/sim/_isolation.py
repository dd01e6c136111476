"""In a run, clocks, random numbers, locks and every way out are simulated, or else refused."""

from __future__ import annotations

import _socket
import _thread
import math
import platform
import random
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing.pool import Pool
from types import FrameType
from typing import Any

import trio
from trio.lowlevel import TrioToken

from .._util import in_own_thread
from ._network import Network, World
from ._stand_ins import Patches, StandIns, here
from ._tcp import Socket, TrioSocket
from ._threads import BARE, BLOCKED, PATIENCE, TRIOS_OWN, Threads

_EPOCH = 1_735_689_600  # `time.time()` at the start of a run: 2025-01-01, UTC
_SPIN, _SPIN_SECONDS = 1000, 0.01  # so many looks at the clock in one step take so long
_SEED_PART = 256  # a seed is two choices of this size
_WAIT, _RUN = threading.Condition.wait.__code__, trio.run.__code__
_SIGNALS = "signals cannot be simulated: set a trio.Event where one would arrive"
_real_lock = threading.Lock

_REAL_IO = "real I/O ({}) cannot be simulated: open a TCP connection in the simulation"
PIPES = "real I/O cannot be simulated: use a channel, or a stream from trio.testing"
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
    patches.callback(stand_ins.take_back)
    patches.intercept(socket.socket, "__new__", _new_socket)
    patches.intercept(trio.socket, "from_stdlib_socket", _wrap_socket)
    patches.intercept(TrioToken, "run_sync_soon", partial(_of, "threads", Threads.soon))
    for name in _METHODS:
        if hasattr(socket.socket, name):
            patches.intercept(socket.socket, name, partial(_refuse_real_io, name))
    if sys.platform != "win32":
        for name in "send_all", "receive_some":
            patches.intercept(trio.lowlevel.FdStream, name, partial(_refuse, PIPES))
    for owner, name, message in (
        (vars(trio)["_socket"]._SocketType, "_nonblocking_helper", _REAL_IO.format("trio.socket")),
        (threading.Thread, "start", BARE),
        (ThreadPoolExecutor, "submit", BARE),
        (Pool, "_check_running", BARE),
        (ProcessPoolExecutor, "submit", _PROCESS.format("ProcessPoolExecutor")),
    ):
        patches.intercept(owner, name, partial(_refuse, message))


def _refuse(message: str, run: World, *_: object, **__: object) -> None:
    run.refuse(message)


@cache
def _prepare() -> None:
    platform.processor()  # it starts a process the first time, and HTTP clients ask for it
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    """Refuse a real call under whatever name it is made."""
    if event in _EVENTS and here.run is not None:
        is_numeric = sys._getframe(1).f_globals.get("__name__") == Network.__module__
        is_intercepted = event == "socket.__new__" and isinstance(args[0], socket.socket)
        is_awaited = _EVENTS[event] is _PROCESS and here.is_in_place  # the whole run waits for it
        if not (is_numeric or is_intercepted or is_awaited):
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


def _now(start: int, run: Any) -> Any:
    run.looks += 1
    if run.looks % _SPIN == 0:  # or a loop that waits for the clock would never end
        _sleep(run, _SPIN_SECONDS)
    return start + run.current_time()


def _now_ns(start: int, run: Any) -> Any:
    return start * 10**9 + round(_now(0, run) * 1e9)


def _sleep(run: Any, seconds: float, /) -> None:
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    run.threads.block(None, run.current_time() + seconds)


class _Lock:
    """A `threading.Lock` that is made in a run. Outside one, it acts as any other."""

    def __init__(self) -> None:
        self._real = real = _real_lock()
        self.locked = self._is_owned = real.locked

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if (run := here.run) is None or (timeout != -1 and (timeout < 0 or not blocking)):
            return self._real.acquire(blocking, timeout)
        # A condition makes a lock to wait on. It then holds its own, which may be a real one.
        if sys._getframe(1).f_code is not _WAIT:
            run.threads.give_way()
        if self._real.locked() and blocking:
            until = math.inf if timeout == -1 else run.current_time() + timeout
            run.threads.block(lambda: not self._real.locked(), until)
        if not blocking or timeout != -1:
            return self._real.acquire(False)
        # If it is still held, only a thread from outside the run can release it.
        return self._real.acquire(timeout=PATIENCE) or run.refuse(BLOCKED)

    def release(self) -> None:
        self._real.release()
        if here.run is not None:
            here.run.threads.wake()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real._at_fork_reinit()  # type: ignore[attr-defined]


def _drawn(name: str, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _is_importing():
        return getattr(random, name)(*args, **kwargs)
    if run.random is None:  # it is seeded at its first use, so that other runs pay nothing for it
        choose = partial(run.choose, "the seed of random", _SEED_PART, is_sample=True)
        run.random = random.Random(run.threads.in_loop(lambda: choose() * _SEED_PART + choose()))
    return getattr(run.random, name)(*args, **kwargs)


def _is_importing() -> bool:
    """A module that is imported in one run is old in the next, and must act alike in both."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _RUN and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None and frame.f_code is not _RUN


def _of(part: str, method: Callable[..., Any], run: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method(getattr(run, part), *args, **kwargs)


async def _in_place(_: Any, function: Callable[..., Any], *args: Any, **__: Any) -> Any:
    """The kernel's own threads await a disk or a pipe, for any real time, and share nothing."""
    here.is_in_place = True
    try:
        return function(*args)
    finally:
        here.is_in_place = False


def _functions() -> Iterator[tuple[Callable[..., Any], Callable[..., Any]]]:
    for name, start in ("monotonic", 0), ("perf_counter", 0), ("time", _EPOCH):
        yield getattr(time, name), partial(_now, start)
        yield getattr(time, f"{name}_ns"), partial(_now_ns, start)
    yield time.sleep, _sleep
    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            yield getattr(random, name), partial(_drawn, name)
    # Events, conditions, semaphores and queues are made of these two.
    for make in {threading.Lock, _thread.allocate_lock}:  # one function before Python 3.13
        yield make, lambda _: _real_lock() if _is_importing() else _Lock()
    yield threading.RLock, lambda _: vars(threading)["_PyRLock"]()
    for real, method in TRIOS_OWN.items():
        yield real, partial(_of, "threads", method)
    for name in "getaddrinfo", "getnameinfo", "gethostbyname":
        yield getattr(_socket, name), partial(_of, "network", getattr(Network, name))
    yield trio.open_signal_receiver, partial(_refuse, _SIGNALS)
    yield in_own_thread, _in_place


stand_ins = StandIns(_functions())
