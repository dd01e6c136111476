"""Named locks between the processes of one machine, as bytes of one file.

The system frees a dead process's locks. They belong to a whole process, and are all lost if it
closes any descriptor of the file, so its threads share one.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import attrs
import trio

_IN_USE = 0  # the byte that all who have the file open share


@attrs.define(eq=False)
class LockFile:
    _descriptor: int
    _users: int = 0
    _held: set[int] = attrs.Factory(set)

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[None]:
        """The one who is next holds a second byte, so that a busy process cannot starve it."""
        byte = 2 + 2 * int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
        await self._take(byte + 1)
        try:
            await self._take(byte)
        finally:
            self._free(byte + 1)
        try:
            yield
        finally:
            self._free(byte)

    async def _take(self, byte: int) -> None:
        # A blocking `lockf` cannot be cancelled, and reports a deadlock whenever two processes each
        # wait for any lock of the other's. So try again, as SQLite does for its own locks.
        pause = 0.001
        while True:
            with _guard:
                if byte not in self._held and self._try(byte):
                    return self._held.add(byte)
            await trio.sleep(pause := min(2 * pause, 0.05))

    def _try(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _free(self, byte: int) -> None:
        with _guard:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)
            self._held.remove(byte)


_guard = threading.Lock()
_open: dict[tuple[int, str], LockFile] = {}  # by process too, as a forked child inherits no lock


@contextmanager
def open_lock_file(path: str) -> Iterator[LockFile]:
    """The last process to leave removes the file."""
    key = os.getpid(), path
    with _guard:
        while key not in _open:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, _IN_USE)
            if os.fstat(descriptor).st_nlink:
                _open[key] = LockFile(descriptor)
            else:
                os.close(descriptor)
        (file := _open[key])._users += 1
    try:
        yield file
    finally:
        with _guard:
            file._users -= 1
            if not file._users:
                if _open.pop(key)._try(_IN_USE):
                    with suppress(FileNotFoundError):
                        os.unlink(path)
                os.close(file._descriptor)
