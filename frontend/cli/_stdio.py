"""The process's own streams, as bytes. Nothing else in a run waits for them.

They are shared with other processes, which would see a switch to non-blocking mode. So they stay
as they are, and threads do the waiting. A simulation has no threads, and just blocks.
"""

from __future__ import annotations

import os
import select
import sys
from contextlib import suppress

import attrs

from kernel._util import in_own_thread, inert
from kernel.errors import InputError, RunError, SettingsError
from kernel.stm import in_simulation

_CHUNK = 1 << 18  # each costs two hand-overs to a thread


class OutputClosed(Exception):
    """The reader of standard output has left."""


async def read_stdin() -> bytes:
    """Whatever has arrived, as soon as anything has; `b""` at the end."""
    return _read() if in_simulation() else await in_own_thread(_read, abandon_on_cancel=True)


def _read() -> bytes:
    while True:
        try:
            # Not sys.stdin: an abandoned thread that holds its lock aborts the interpreter's exit.
            return os.read(0, _CHUNK)
        except BlockingIOError:  # another process has made it non-blocking
            select.select([0], [], [])
        except OSError as error:
            raise InputError(f"cannot read standard input: {error.strerror}") from None


@attrs.frozen(eq=False, repr=False)
class Stdout:
    descriptor: int = 1

    @classmethod
    def claim(cls) -> Stdout:
        """Keep standard output for results. Whatever else is written there goes to standard error.

        This is never undone, as an abandoned Python stage may print until the process ends.
        """
        try:
            results = cls(os.dup(1))
            os.dup2(2, 1)
        except OSError:
            raise SettingsError("standard output and standard error must be open") from None
        sys.stdout = sys.stderr
        return results

    async def write(self, lines: bytes) -> None:
        if len(lines) <= select.PIPE_BUF and select.select([], [self.descriptor], [], 0)[1]:
            self.write_blocking(lines)  # there is room, and a thread costs more than a run's step
        else:
            await in_own_thread(self.write_blocking, lines)

    def write_blocking(self, lines: bytes) -> None:
        if os.isatty(self.descriptor):
            lines = inert(lines.decode()).encode()
        rest = memoryview(lines)
        while rest:
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BlockingIOError:
                select.select([], [self.descriptor], [])
            except ConnectionError:
                raise OutputClosed from None
            except OSError as error:
                raise RunError(f"cannot write the output: {error.strerror}") from None


def say(text: str, end: str = "\n") -> None:
    """Write to standard error. If that is closed, the text is dropped."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(inert(text), end=end, file=sys.stderr, flush=True)
