"""Opening the file: what kind it is, and who else may have it open.

A journal has one user at a time. A session has one writer at a time, and any number of readers.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from .._doors import refuse_to_displace
from .._util import create_private, per_loop
from ..errors import SettingsError
from ._schema import APPLICATION, FORMAT, SESSION, create, stand_in

DAMAGED = "the journal {} is damaged: {}. Go back to a copy, or name a new journal"
_BUSY_SECONDS = 5  # that a session waits while another process creates or closes its file


class JournalError(SettingsError):
    """The journal cannot be used for this run, or cannot be written. What it held is intact."""


def holds_session(path: str | os.PathLike[str]) -> bool:
    """It takes no lock. SQLite does the reading, as to close the file would drop SQLite's locks."""
    if not os.path.isfile(path):
        return False
    address = f"{Path(path).absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # a writer may be adding pages
        return bool(connection.execute("PRAGMA application_id").fetchone()[0] == SESSION)
    return False


def connect(path: str | os.PathLike[str] | None, mode: str, is_session: bool) -> sqlite3.Connection:
    if path is not None and mode != "create" and not os.path.exists(path):
        raise JournalError(f"there is no journal {path}")
    if path is not None and not is_session and holds_session(path):
        raise JournalError(f"{path} is a session: go on with it by --session, or name another file")
    if path is not None:
        refuse_to_displace(path)
        create_private(path)  # SQLite gives its side files the same mode
    address = ":memory:" if path is None else Path(path).absolute()
    wait = _BUSY_SECONDS * is_session
    connection = sqlite3.connect(
        address, timeout=wait, isolation_level=None, check_same_thread=False
    )
    try:
        if not is_session:  # the lock is then held until the process closes the file, or dies
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN" if mode == "read" else "BEGIN EXCLUSIVE")
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (is_session and mode == "read"):  # a reader keeps this one view of the file
            connection.execute("ROLLBACK")
        is_new = mode == "create" and not (application or version or tables)
        if is_new and path is not None and 0 < os.path.getsize(path) < 512:
            is_new = False  # SQLite takes a file of one byte for an empty one
        if not is_new and application != (SESSION if is_session else APPLICATION):
            if is_session:
                raise JournalError(_not_a("session", path))
            raise sqlite3.DatabaseError("file is not a database")
        if version > FORMAT:
            raise JournalError(
                f"the journal {path} has format {version}, and this release reads up to {FORMAT}: "
                "upgrade plumb-kernel"
            )
        if is_new:
            create(connection, is_session=is_session)
        elif version < FORMAT:
            stand_in(connection, version)
        if mode != "read":
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
    except BaseException:
        connection.close()
        raise
    return connection


@per_loop
def _writers_locks() -> WeakValueDictionary[str, trio.Lock]:
    return WeakValueDictionary()


@asynccontextmanager
async def sole_writer(path: str | os.PathLike[str]) -> AsyncIterator[None]:
    """Wait for a session's other writers on this event loop. One elsewhere is an error."""
    import fcntl

    refuse_to_displace(path)
    name = f"{os.path.realpath(path)}-lock"
    async with _writers_locks().setdefault(name, trio.Lock()):
        try:
            descriptor = os.open(name, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise JournalError(f"cannot write the session {path}: {error.strerror}") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = os.path.samefile(descriptor, name)  # its last holder unlinks it
            except (BlockingIOError, FileNotFoundError):
                is_ours = False
            if not is_ours:
                raise JournalError(
                    f"the session {path} is busy: another sender's turn is under way. "
                    "Send again when that has ended"
                )
            try:
                yield
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(name)
        finally:
            os.close(descriptor)


def _not_a(kind: str, name: object) -> str:
    return f"{name} is not a {kind}: name one, or start a new one"


@contextmanager
def translating_errors(name: str, kind: str = "journal") -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        message = {
            "file is not a database": _not_a(kind, name),
            "database disk image is malformed": DAMAGED.format(name, error),
            "database is locked": f"the journal {name} is in use by another process",
            "database or disk is full": f"cannot write the journal {name}: the disk is full. "
            "Make room, and the same command goes on",
            "disk I/O error": f"cannot write the journal {name}: the disk is full or failing. "
            "Make room, and the same command goes on",
        }.get(str(error), f"cannot use the {kind} {name}: {error}")
        raise JournalError(message) from None
