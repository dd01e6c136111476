"""The command's process: its streams, its signals, and the message and the code that it ends with.

The streams are shared with other processes, which would see a switch to non-blocking mode. So they
stay as they are, and threads do the waiting. A simulation has no threads, and just blocks.
"""

from __future__ import annotations

import logging
import os
import re
import select
import signal
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from types import TracebackType

import attrs
import click
import trio

from kernel._util import in_own_thread, inert
from kernel.errors import InputError, OperatorNeeded, RunError, SettingsError
from kernel.stm import in_simulation

from .._compiler import CompileError, Diagnostic

_CHUNK = 1 << 18  # each costs two hand-overs to a thread
_ECHO = 1.0  # seconds in which a repeated signal is ignored: `timeout` and `make` forward one
_MACHINERY = {"frontend", "importlib", "kernel", "outcome", "trio"}
# A store's URL is quoted whole where it was given in place of a file, or as one argument too many.
_PASSWORD = re.compile(r"(postgres(?:ql)?:/+[^\s:/@]*):\S*(?=@)|([?&]password=)[^\s&]*")


class Exit(IntEnum):
    DONE = 0
    DOES_NOT_COMPILE = 1
    BAD_USAGE = 2
    FAILED = 3
    LIMIT = 4
    WAITING = 5
    INTERRUPTED = 130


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

    def refuse_to_be_read(self, files: Iterable[str | int]) -> None:
        """A run that read its own outputs might never end."""
        for file in filter(os.path.isfile, files):
            if os.path.samestat(os.stat(file), os.stat(self.descriptor)):
                name = file or "standard input"
                raise SettingsError(f"{name} is both an input and the output: write elsewhere")

    async def write(self, lines: bytes) -> None:
        if len(lines) <= select.PIPE_BUF and select.select([], [self.descriptor], [], 0)[1]:
            self.write_blocking(lines)  # there is room, and a thread costs more than a run's step
        else:
            with trio.CancelScope(shield=True):  # nothing else holds these lines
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


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            _say_traceback(record.exc_info[1])
        say(f"{record.levelname.lower()}: {record.getMessage()}")


@contextmanager
def reporting() -> Iterator[None]:
    """Show warnings, and turn each foreseen error into a message and an exit."""
    logger, handler = logging.getLogger("plumb"), _Warnings()
    logger.addHandler(handler)
    logger.propagate = False  # or a Python stage that sets up logging would repeat each warning
    try:
        yield
    except OutputClosed:
        sys.exit(Exit.DONE)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(Exit.INTERRUPTED)
    except click.UsageError as error:
        if _PASSWORD.search(message := error.format_message()):
            raise click.UsageError(_without_password(message), error.ctx) from None
        raise
    except (CompileError, SettingsError, InputError, RunError) as error:
        sys.exit(report(error))
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


def say_warnings(warnings: Iterable[Diagnostic]) -> None:
    for warning in warnings:
        say(warning.render(), end="\n\n")


def report(error: Exception) -> Exit:
    if isinstance(error, CompileError):
        say(str(error))
        return Exit.DOES_NOT_COMPILE
    if isinstance(error, OperatorNeeded):
        say(f"waiting: {error}")
        return Exit.WAITING
    if (cause := _raised_by_user(error)) is not None:
        _say_traceback(cause)
    say(_without_password(f"error: {error}"))
    if isinstance(error, RunError):
        return Exit.LIMIT if error.reason == "limit" else Exit.FAILED
    return Exit.BAD_USAGE


def _without_password(message: str) -> str:
    return _PASSWORD.sub(r"\1\2", message)


def _say_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames is not None and _module(frames).partition(".")[0] in _MACHINERY:
        frames = frames.tb_next
    say("".join(traceback.format_exception(type(error), error, frames)), end="")


def _raised_by_user(error: Exception) -> BaseException | None:
    from kernel._doors import FunctionFailed

    from .._runtime import Imports

    cause = error.__cause__
    if cause is None or cause.__traceback__ is None:
        return None
    importing = _module(cause.__traceback__) == Imports.__module__
    return cause if importing or isinstance(error, FunctionFailed) else None


def _module(frames: TracebackType) -> str:
    return str(frames.tb_frame.f_globals.get("__name__"))


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal cancels the block, and `KeyboardInterrupt` follows once that has unwound.

    An exception at an arbitrary point could lose outputs that are being written. A journal's tools
    and Python stages first get their `Grace`. A later signal ends the process at once, for when the
    reader has stalled or a stage blocks the event loop.
    """
    from kernel._grace import Grace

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
