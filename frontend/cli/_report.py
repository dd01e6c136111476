"""Turns each way that a command can end, signals included, into a message and an exit code."""

from __future__ import annotations

import logging
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from types import TracebackType
from typing import TYPE_CHECKING

import click
import trio

from kernel.errors import InputError, OperatorNeeded, RunError, SettingsError

from .._compiler import CompileError
from .._runtime import Imports
from ._stdio import OutputClosed, say

if TYPE_CHECKING:
    from .._runtime import Compiled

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
    except CompileError as error:
        say(str(error))
        sys.exit(Exit.DOES_NOT_COMPILE)
    except (SettingsError, InputError) as error:
        report(error)
        sys.exit(Exit.BAD_USAGE)
    except OperatorNeeded as error:
        say(f"waiting: {error}")
        sys.exit(Exit.WAITING)
    except RunError as error:
        report(error)
        sys.exit(Exit.LIMIT if error.reason == "limit" else Exit.FAILED)
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


def say_warnings(*programs: Compiled) -> None:
    for program in programs:
        for warning in program.warnings:
            say(warning.render(), end="\n\n")


def report(error: Exception) -> None:
    if (cause := _raised_by_user(error)) is not None:
        _say_traceback(cause)
    say(_without_password(f"error: {error}"))


def _without_password(message: str) -> str:
    return _PASSWORD.sub(r"\1\2", message)


def _say_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames is not None and _module(frames).partition(".")[0] in _MACHINERY:
        frames = frames.tb_next
    say("".join(traceback.format_exception(type(error), error, frames)), end="")


def _raised_by_user(error: Exception) -> BaseException | None:
    from kernel._doors import FunctionFailed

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
