"""Asks the operator questions at the controlling terminal, as standard input may be a pipe."""

from __future__ import annotations

import errno
import os
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import msgspec
import trio

from .._types import BOOL, STRING, Json, Type, checker, show
from .._util import in_own_thread, inert, per_loop
from ..door import Question, Site
from ..errors import InputError, OperatorNeeded
from ..stm import in_simulation

_REMEDY = "run it at a terminal, answer from a --script, or use --journal and `plumb answer`"
_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_MAX_LINE = 4095  # bytes in a line; a terminal drops the rest in silence

_unattended = ContextVar("unattended", default=False)


@contextmanager
def unattended() -> Iterator[None]:
    """Stop runs that start in the block from using the terminal, which another program owns."""
    token = _unattended.set(True)
    try:
        yield
    finally:
        _unattended.reset(token)


@per_loop
def _keyboard_lock() -> trio.Lock:
    """The lock whose holder gets the next typed line. All the runs of an event loop share it."""
    return trio.Lock()


async def read_typed() -> bytes:
    """Read a line from standard input, which is a terminal, leaving answers to their questions.

    It reads in no thread, because one that was blocked in `read` would take the next answer.
    """
    while True:
        await _wait_ready(0)
        async with _keyboard_lock():
            if select.select([0], [], [], 0)[0]:
                try:
                    return os.read(0, _MAX_LINE + 1)
                except OSError as error:
                    raise InputError(f"cannot read standard input: {error.strerror}") from None


async def ask_at_terminal(site: Site, question: Question) -> Json:
    async with _keyboard_lock():
        terminal = _open()
        try:
            await _write(terminal, _show(site, question))
            return await _take_answer(terminal, question.type)
        except (EOFError, OSError):
            _close_question(terminal, b"\n")
            raise OperatorNeeded(f"stuck with 1 question, left unanswered: {_REMEDY}") from None
        except (trio.Cancelled, KeyboardInterrupt):
            _close_question(terminal, b"\nThe question is withdrawn.\n")
            raise
        finally:
            trio.lowlevel.notify_closing(terminal)
            os.close(terminal)


def _open() -> int:
    if _unattended.get():
        why = "a server has no terminal to ask at: answer from a --script, or use `plumb run`"
    elif in_simulation():
        why = "a simulation asks nobody: answer from a --script, or leave out --seed"
    else:
        with suppress(OSError):  # anew, so that making it non-blocking affects no other stream
            return os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        why = f"no terminal to ask at: {_REMEDY}"
    raise OperatorNeeded(f"stuck with 1 question, and {why}")


async def _take_answer(terminal: int, type: Type) -> Json:
    while True:
        await _write(terminal, "> ")
        line = await _read_line(terminal)
        try:
            if len(line) > _MAX_LINE:
                raise ValueError(f"a terminal's line must be under {_MAX_LINE:,} bytes")
            return read_answer(line.decode().rstrip("\r\n"), type)
        except ValueError as error:
            why = "this is not UTF-8 text" if isinstance(error, UnicodeError) else error
            await _write(terminal, f"{why}; answer again\n")


def read_answer(text: str, type: Type) -> Json:
    """Read `text` as JSON, yes or no, or plain text, whichever fits first, or raise `Misfit`."""
    if type is STRING:
        return text
    check, text = checker(type), text.strip()
    readings: list[Json] = [text]
    if text.lower() in _WORDS:
        readings.insert(0, _WORDS[text.lower()])
    with suppress(ValueError, RecursionError):
        readings.insert(0, msgspec.json.decode(text))
    for reading in readings:
        with suppress(ValueError):
            return check(reading)
    return check(readings[0])


def _close_question(terminal: int, words: bytes) -> None:
    """Discard half-typed input, which would leak into the next answer, and print `words`."""
    import termios

    with suppress(OSError, termios.error):
        termios.tcflush(terminal, termios.TCIFLUSH)
        os.write(terminal, words)


def _show(site: Site, question: Question) -> str:
    shown = [
        value
        if isinstance(value, str)
        else msgspec.json.format(msgspec.json.encode(value)).decode()
        for value in question.about
    ]
    type = question.type
    form = "" if type is STRING else " [y/n]" if type is BOOL else f" [{show(type)}]"
    return "\n".join([f"\n{site.path} asks:", *shown, f"{question.prompt}{form}\n"])


async def _write(terminal: int, text: str) -> None:
    unsent = bytearray(inert(text).encode())
    while unsent:
        await _wait_ready(terminal, writing=True)
        with suppress(BlockingIOError):
            del unsent[: os.write(terminal, unsent)]


async def _read_line(terminal: int) -> bytes:
    line = b""
    while not line.endswith(b"\n"):  # Ctrl-D within a line sends what there is so far
        await _wait_ready(terminal)
        with suppress(BlockingIOError):
            if not (part := os.read(terminal, 1 << 16)):
                raise EOFError
            line += part
    return line


async def _wait_ready(fd: int, *, writing: bool = False) -> None:
    """Wait until the terminal can be read, or written. The kqueue of macOS refuses /dev/tty."""
    try:
        await (trio.lowlevel.wait_writable if writing else trio.lowlevel.wait_readable)(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        readers, writers = ([], [fd]) if writing else ([fd], [])
        # Closing one end of a socket pair wakes the other, so a cancelled wait frees its thread.
        ours, theirs = socket.socketpair()
        with theirs, ours:
            readers.append(theirs.fileno())
            await in_own_thread(select.select, readers, writers, [], abandon_on_cancel=True)
