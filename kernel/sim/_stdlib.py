"""The standard library's clocks, random numbers, locks and look-ups, as a run sees them."""

from __future__ import annotations

import _socket
import math
import random
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import trio

from .._util import in_own_thread
from ._network import Network
from ._stand_ins import StandIns, here
from ._threads import BLOCKED, PATIENCE, TRIOS_OWN

_EPOCH = 1_735_689_600  # `time.time()` at the start of a run: 2025-01-01, UTC
_SPIN, _SPIN_SECONDS = 1000, 0.01  # so many looks at the clock in one step take so long
_SEED_PART = 256  # a seed is two choices of this size
_WAIT, _RUN = threading.Condition.wait.__code__, trio.run.__code__
_SIGNALS = "signals cannot be simulated: set a trio.Event where one would arrive"
_real_lock = threading.Lock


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
    return function(*args)


def _gather() -> StandIns:
    table = StandIns()
    for name, start in ("monotonic", 0), ("perf_counter", 0), ("time", _EPOCH):
        table.add(getattr(time, name), partial(_now, start))
        table.add(getattr(time, f"{name}_ns"), partial(_now_ns, start))
    table.add(time.sleep, _sleep)
    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            table.add(getattr(random, name), partial(_drawn, name))
    # Events, conditions, semaphores and queues are made of these two.
    table.add(threading.Lock, lambda _: _real_lock() if _is_importing() else _Lock())
    table.add(threading.RLock, lambda _: vars(threading)["_PyRLock"]())
    for real, method in TRIOS_OWN.items():
        table.add(real, partial(_of, "threads", method))
    for name in "getaddrinfo", "getnameinfo", "gethostbyname":
        table.add(getattr(_socket, name), partial(_of, "network", getattr(Network, name)))
    table.add(trio.open_signal_receiver, lambda run, *_: run.refuse(_SIGNALS))
    table.add(in_own_thread, _in_place)
    return table


stand_ins = _gather()
