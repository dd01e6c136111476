"""A terminal as a trio stream, also on macOS, whose kqueue refuses /dev/tty."""

from __future__ import annotations

import errno
import os
import select
import socket
import threading
from collections.abc import Callable
from typing import TypeVar

import attrs
import trio

T = TypeVar("T")


@attrs.frozen
class Tty(trio.abc.Stream):
    """A terminal that is open without blocking."""

    fd: int

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        unsent = bytearray(data)
        while unsent:
            del unsent[: await self._attempt(lambda: os.write(self.fd, unsent), writing=True)]

    async def wait_send_all_might_not_block(self) -> None:
        await wait_ready(self.fd, writing=True)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._attempt(lambda: os.read(self.fd, max_bytes or 1 << 16), writing=False)

    async def aclose(self) -> None:
        trio.lowlevel.notify_closing(self.fd)
        os.close(self.fd)

    async def _attempt(self, act: Callable[[], T], *, writing: bool) -> T:
        await trio.lowlevel.checkpoint()
        while True:
            try:
                return act()
            except BlockingIOError:
                await wait_ready(self.fd, writing=writing)
            except OSError as error:
                raise trio.BrokenResourceError from error


async def wait_ready(fd: int, *, writing: bool = False) -> None:
    """Wait until the terminal can be read, or written."""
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
