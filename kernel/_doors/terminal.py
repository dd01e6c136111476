"""Asks the operator questions at the controlling terminal, as standard input may be a pipe."""

from __future__ import annotations

import errno
import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

import attrs
import msgspec
import trio

from .._types import BOOL, STRING, Json, Type, checker, show
from .._util import inert, per_loop
from ..door import Question, Site
from ..errors import InputError, OperatorNeeded
from ..stm import in_simulation

T = TypeVar("T")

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
    async with _keyboard_lock(), _open() as terminal:
        try:
            await terminal.send_all(inert(_show(site, question)).encode())
            return await _take_answer(terminal, question.type)
        except (EOFError, trio.BrokenResourceError):
            _close_question(terminal, b"\n")
            raise OperatorNeeded(f"stuck with 1 question, left unanswered: {_REMEDY}") from None
        except trio.Cancelled:
            _close_question(terminal, b"\nThe question is withdrawn.\n")
            raise


def _open() -> _Tty:
    if _unattended.get():
        why = "a server has no terminal to ask at: answer from a --script, or use `plumb run`"
        raise OperatorNeeded(f"stuck with 1 question, and {why}")
    if in_simulation():
        why = "a simulation asks nobody: answer from a --script, or leave out --seed"
        raise OperatorNeeded(f"stuck with 1 question, and {why}")
    try:
        # Open the terminal anew, so that making it non-blocking affects no other stream.
        return _Tty(os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK))
    except OSError:
        why = f"no terminal to ask at: {_REMEDY}"
        raise OperatorNeeded(f"stuck with 1 question, and {why}") from None


async def _take_answer(terminal: _Tty, type: Type) -> Json:
    while True:
        await terminal.send_all(b"> ")
        line = b""
        while not line.endswith(b"\n"):  # Ctrl-D within a line sends what there is so far
            if not (part := await terminal.receive_some()):
                raise EOFError
            line += part
        try:
            if len(line) > _MAX_LINE:
                raise ValueError(f"a terminal's line must be under {_MAX_LINE:,} bytes")
            return read_answer(line.decode().rstrip("\r\n"), type)
        except ValueError as error:
            why = "this is not UTF-8 text" if isinstance(error, UnicodeError) else error
            await terminal.send_all(inert(f"{why}; answer again\n").encode())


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


def _close_question(terminal: _Tty, words: bytes) -> None:
    """Discard half-typed input, which would leak into the next answer, and print `words`."""
    import termios

    with suppress(OSError, termios.error):
        termios.tcflush(terminal.fd, termios.TCIFLUSH)
        os.write(terminal.fd, words)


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


@attrs.frozen
class _Tty(trio.abc.AsyncResource):
    """A terminal that is open without blocking."""

    fd: int

    async def send_all(self, data: bytes) -> None:
        unsent = bytearray(data)
        while unsent:
            del unsent[: await self._attempt(lambda: os.write(self.fd, unsent), writing=True)]

    async def receive_some(self) -> bytes:
        return await self._attempt(lambda: os.read(self.fd, 1 << 16), writing=False)

    async def aclose(self) -> None:
        trio.lowlevel.notify_closing(self.fd)
        os.close(self.fd)

    async def _attempt(self, act: Callable[[], T], *, writing: bool) -> T:
        await trio.lowlevel.checkpoint()
        while True:
            try:
                return act()
            except BlockingIOError:
                await _wait_ready(self.fd, writing=writing)
            except OSError as error:
                raise trio.BrokenResourceError from error


async def _wait_ready(fd: int, *, writing: bool = False) -> None:
    """Wait until the terminal can be read, or written. The kqueue of macOS refuses /dev/tty."""
    try:
        await (trio.lowlevel.wait_writable if writing else trio.lowlevel.wait_readable)(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        await _select_in_thread(fd, writing)


async def _select_in_thread(fd: int, writing: bool) -> None:
    """Closing one end of a socket pair wakes the other, so a cancelled wait frees its thread."""
    ours, theirs = socket.socketpair()
    readers, writers = ([], [fd]) if writing else ([fd], [])
    failures: list[Exception] = []

    def block() -> None:
        with theirs:
            try:
                select.select([theirs.fileno(), *readers], writers, [])
            except (OSError, ValueError) as error:
                failures.append(error)

    with ours:
        threading.Thread(target=block, name="plumb terminal", daemon=True).start()
        await trio.lowlevel.wait_readable(ours)
    if failures:
        raise trio.BrokenResourceError from failures[0]
