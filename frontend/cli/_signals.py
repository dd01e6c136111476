"""Ctrl-C and SIGTERM, as cancellation."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from kernel._grace import Grace

from ._report import Exit

_ECHO = 1.0  # seconds in which a repeated signal is ignored: `timeout` and `make` forward one


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal cancels the block, and `KeyboardInterrupt` follows once that has unwound.

    An exception at an arbitrary point could lose outputs that are being written. A journal's tools
    and Python stages first get their `Grace`. A later signal ends the process at once, for when the
    reader has stalled or a stage blocks the event loop.
    """
    grace, token = Grace(), trio.lowlevel.current_trio_token()
    first: float | None = None

    def handle(*_: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            token.run_sync_soon(grace.stop)
        elif time.monotonic() - first > _ECHO:
            os._exit(Exit.INTERRUPTED)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with grace.open():
            yield
    except Exception:
        if first is None:  # Ctrl-C also ends the reader and any child process, and errors follow
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler if first is None else handle)
    if first is not None:
        raise KeyboardInterrupt
