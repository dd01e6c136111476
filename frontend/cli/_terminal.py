"""Messages for the user, and the rows that stay below them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from kernel._util import inert


def say(text: str, end: str = "\n") -> None:
    """Write to standard error. If that is closed, the text is dropped."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(inert(text), end=end, file=sys.stderr, flush=True)


class Footer:
    """A terminal's stream, with rows below the cursor that make way for whatever is written.

    `rich.live` hides the cursor and erases upwards from it, which eats what others have written:
    an echo, a prompt, the next command in a pipeline. Here nothing before the cursor is touched,
    and no mode is set, so there is nothing to restore however the process ends.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        self._shown = False
        self._writers = 0
        self.was_hidden = False  # set at the end of each `aside` block

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if not text:  # rich writes this after each capture
            return 0
        with self.aside():
            return self._stream.write(text)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Keep the rows off the screen during the block."""
        with self._lock:
            self.show([])
            self._writers += 1
        try:
            yield
        finally:
            with self._lock:
                self._writers -= 1
                self.was_hidden = True

    def show(self, rows: Sequence[str]) -> None:
        """Replace the rows, which must fit the screen with a line to spare."""
        with self._lock, suppress(OSError):
            if self._writers or not (rows or self._shown) or self._in_background():
                return
            self._shown, height = bool(rows), len(rows) or 1
            # Scroll first, or the saved position would be that of another line.
            room = "\x1b[K" + "\x1bD" * height + f"\x1b[{height}A"
            self._stream.write(room + "\x1b7\x1b[B\r\x1b[J" + "\r\n".join(rows) + "\x1b8")
            self._stream.flush()

    def _in_background(self) -> bool:
        try:
            return os.tcgetpgrp(self._stream.fileno()) != os.getpgrp()
        except OSError:  # not this process's controlling terminal
            return False
