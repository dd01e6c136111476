"""The standard library's clocks, random numbers and locks, as a run sees them."""

from __future__ import annotations

import math
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import attrs
import trio

from .._util import in_own_thread
from ._baton import patience
from ._stand_ins import StandIns, here
from ._threads import BLOCKED, TRIOS_OWN, Threads, World

_EPOCH = 1_735_689_600  # `time.time()` at the start of a run: 2025-01-01, UTC
_SPIN, _SPIN_SECONDS = 1000, 0.01  # so many looks at the clock in one step take so long
_SEED_PART = 256  # a seed is two choices of this size
_WAIT, _RUN = threading.Condition.wait.__code__, trio.run.__code__
_SIGNALS = "signals cannot be simulated: set a trio.Event where one would arrive"
_real_lock = threading.Lock


@attrs.define(eq=False)
class _Run:
    world: World
    threads: Threads
    _generator: random.Random | None = None
    _step: int = 0
    _looks: int = 0

    def now(self, start: int = 0) -> float:
        self._looks = self._looks + 1 if self._step == self.world.progress else 1
        self._step = self.world.progress
        if self._looks % _SPIN == 0:  # or a loop that waits for the clock would never end
            self.sleep(_SPIN_SECONDS)
        return start + self.world.current_time()

    def now_ns(self, start: int = 0) -> int:
        return start * 10**9 + round(self.now() * 1e9)

    def sleep(self, seconds: float, /) -> None:
        if not seconds >= 0:
            raise ValueError("sleep length must be non-negative")
        self.threads.block(None, self.world.current_time() + seconds)

    def generator(self) -> random.Random:
        """It is seeded at its first use, so that other runs pay nothing for it."""
        if self._generator is None:
            choose = partial(self.world.choose, "the seed of random", _SEED_PART, is_sample=True)
            seed = self.threads.in_loop(lambda: choose() * _SEED_PART + choose())
            self._generator = random.Random(seed)
        return self._generator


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
            until = math.inf if timeout == -1 else run.world.current_time() + timeout
            run.threads.block(lambda: not self._real.locked(), until)
        if not blocking or timeout != -1:
            return self._real.acquire(False)
        # If it is still held, only a thread from outside the run can release it.
        return self._real.acquire(timeout=patience()) or run.world.refuse(BLOCKED)

    def release(self) -> None:
        self._real.release()
        if here.run is not None:
            here.run.threads.wake()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real._at_fork_reinit()  # type: ignore[attr-defined]


def _drawn(name: str, run: _Run, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(random if _is_importing() else run.generator(), name)(*args, **kwargs)


def _is_importing() -> bool:
    """A module that is imported in one run is old in the next, and must act alike in both."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _RUN and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None and frame.f_code is not _RUN


def _of_threads(method: Callable[..., Any], run: _Run, /, *args: Any, **kwargs: Any) -> Any:
    return method(run.threads, *args, **kwargs)


async def _in_place(_: _Run, function: Callable[..., Any], *args: Any, **__: Any) -> Any:
    """The kernel's own threads await a disk or a pipe, for any real time, and share nothing."""
    return function(*args)


def _gather() -> StandIns:
    table = StandIns()
    for name, start in ("monotonic", 0), ("perf_counter", 0), ("time", _EPOCH):
        table.add(getattr(time, name), partial(_Run.now, start=start))
        table.add(getattr(time, f"{name}_ns"), partial(_Run.now_ns, start=start))
    table.add(time.sleep, _Run.sleep)
    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            table.add(getattr(random, name), partial(_drawn, name))
    # Events, conditions, semaphores and queues are made of these two.
    table.add(threading.Lock, lambda _: _real_lock() if _is_importing() else _Lock())
    table.add(threading.RLock, lambda _: vars(threading)["_PyRLock"]())
    for real, method in TRIOS_OWN.items():
        table.add(real, partial(_of_threads, method))
    table.add(trio.open_signal_receiver, lambda run, *_: run.world.refuse(_SIGNALS))
    table.add(in_own_thread, _in_place)
    return table


_table = _gather()


@contextmanager
def simulated(world: World, threads: Threads) -> Iterator[None]:
    """Give this thread the world's time, random numbers and threads."""
    with _table.in_place(_Run(world, threads)), threads:
        yield
