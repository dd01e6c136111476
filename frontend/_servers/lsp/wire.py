"""The two streams of a session, as pygls reads and writes them."""

from __future__ import annotations

import os
import select
from collections.abc import Callable

import attrs


@attrs.define(eq=False, repr=False)
class Reader:
    """Calls `work` whenever no input is waiting, until it has nothing left to do.

    So a burst of keystrokes is checked once, with no timer, and a request never queues behind
    more than one check.
    """

    _descriptor: int
    _work: Callable[[], bool]  # does one piece of work, and says whether there was any
    _ahead: bytearray = attrs.Factory(bytearray)

    def readline(self) -> bytes:
        while b"\n" not in self._ahead and self._fill():
            pass
        return self.read(self._ahead.find(b"\n") + 1)

    def read(self, n: int) -> bytes:
        """Gives nothing if the input ends too soon."""
        while len(self._ahead) < n:
            if not self._fill():
                return b""
        taken = bytes(self._ahead[:n])
        del self._ahead[:n]
        return taken

    def _fill(self) -> bool:
        while not self._ahead and not self._is_readable(0) and self._work():
            pass
        self._is_readable(None)  # the descriptor may be non-blocking
        chunk = os.read(self._descriptor, 1 << 18)
        self._ahead += chunk
        return bool(chunk)

    def _is_readable(self, timeout: float | None) -> bool:
        return bool(select.select([self._descriptor], [], [], timeout)[0])


@attrs.frozen(eq=False, repr=False)
class Writer:
    _write: Callable[[bytes], None]

    def write(self, data: bytes) -> None:
        self._write(data)

    def close(self) -> None:
        """Do nothing, as the stream closes with the process."""
