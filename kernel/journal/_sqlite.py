"""Stores in SQLite: in a file, or in memory with a mirror.

A journal's file has one user at a time. A session's has one writer, and any number of readers.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

import attrs
import trio

from .._doors import (
    application_of,
    connect,
    identify,
    is_read_only,
    open_or_copy,
    refuse_to_displace,
)
from .._util import create_private, in_own_thread, per_loop
from ._migrations import migrate, restore
from ._schema import CHANGES, FORMAT, Change
from ._store import DAMAGED, JournalError, Store, as_stored

_Path: TypeAlias = str | os.PathLike[str]
_Mirror: TypeAlias = Callable[[list[Change]], Awaitable[None]]

_JOURNAL, _SESSION = 0x506C6D62, 0x506C6D73  # application ids: "Plmb" and "Plms"
_BUSY_SECONDS = 5  # that a session waits while another process creates or closes its file


@attrs.define(eq=False, repr=False)
class _Sqlite:
    """A `Backend`."""

    _connection: sqlite3.Connection
    _name: str
    _mirror: _Mirror | None = None
    _lock: threading.Lock = attrs.field(factory=threading.Lock, init=False)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with self._lock, _translating_errors(self._name):
            return self._connection.execute(sql, parameters).fetchall()

    async def write(self, changes: list[Change], chat: str) -> None:
        if self._mirror is None:
            await in_own_thread(self._commit, changes, chat)
        else:
            await self._mirror(changes)
            self._commit(changes, chat)

    def _commit(self, changes: list[Change], chat: str) -> None:
        with self._lock, _translating_errors(self._name), self._connection as connection:
            if not connection.in_transaction:  # a migration is kept only with the first write
                connection.execute("BEGIN")
            for name, parameters in changes:
                connection.execute(CHANGES[name], as_stored(parameters, chat))


@asynccontextmanager
async def open_mirrored_store(
    changes: list[Change], mirror: _Mirror | None = None
) -> AsyncIterator[Store]:
    """A store in memory that starts with `changes`. A later one is durable once `mirror` has it."""
    with closing(connect(":memory:")) as connection:
        migrate(connection)
        restore(connection, changes)
        async with Store.open(_Sqlite(connection, "in memory", mirror), "in memory") as store:
            yield store


@asynccontextmanager
async def open_store(
    path: _Path, mode: Literal["create", "write", "read"], chat: str | None = None
) -> AsyncIterator[Store]:
    """Open a journal, or else the conversation `chat` of a session.

    To read or write, the file may be of either kind, unless `chat` is given.
    """
    name = os.fspath(path)
    if mode != "create" and not os.path.exists(path):
        raise JournalError(f"there is no journal {name}")
    is_session = chat is not None or application_of(path) == _SESSION
    if is_session and chat is None and mode == "create":
        raise JournalError(f"{name} is a session: go on with it by --session, or name another file")
    if mode != "read" and is_read_only(path):
        raise JournalError(f"cannot write {name}: it is read-only, or its folder is")
    refuse_to_displace(path)
    async with _sole_writer(path) if is_session and mode != "read" else nullcontext():
        with ExitStack() as stack:
            with _translating_errors(name, "session" if is_session else "journal"):
                if mode == "read":
                    connection = _for_reading(stack, name, is_session)
                else:
                    connection = _for_writing(stack, name, is_session, mode == "create")
            backend = _Sqlite(connection, name)
            async with Store.open(backend, name, chat or "", is_session=is_session) as store:
                yield store


def _begin(
    stack: ExitStack, path: _Path, is_session: bool, begin: str, may_be_new: bool = False
) -> tuple[sqlite3.Connection, int]:
    """Begin a transaction on a file of the right kind. Returns its format too: 0 if it is new."""
    connection = connect(Path(path).absolute(), _BUSY_SECONDS * is_session)
    stack.callback(connection.close)
    if not is_session:  # the lock is then held until the process closes the file, or dies
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    connection.execute(begin)
    wanted = _SESSION if is_session else _JOURNAL
    application, version = identify(connection, path) or (wanted if may_be_new else 0, 0)
    if application != wanted:
        raise sqlite3.DatabaseError("file is not a database")
    if version > FORMAT:
        raise JournalError(
            f"the journal {path} has format {version}, and this release reads up to {FORMAT}: "
            "upgrade plumb-kernel"
        )
    return connection, version


def _for_reading(stack: ExitStack, path: str, is_session: bool) -> sqlite3.Connection:
    """One view of the file, or of a copy where reading would need a write."""
    connection, version = open_or_copy(
        stack, path, lambda file: _begin(stack, file, is_session, "BEGIN")
    )
    if version < FORMAT:
        scratch = stack.enter_context(closing(connect("")))  # a file that SQLite deletes
        connection.backup(scratch)
        (connection := scratch).execute("BEGIN")
        migrate(connection)
    return connection


def _for_writing(stack: ExitStack, path: str, is_session: bool, create: bool) -> sqlite3.Connection:
    create_private(path)  # SQLite gives its side files the same mode
    connection, version = _begin(stack, path, is_session, "BEGIN EXCLUSIVE", create)
    if not version:
        connection.execute(f"PRAGMA application_id = {_SESSION if is_session else _JOURNAL}")
        migrate(connection)
        connection.commit()
    connection.rollback()
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    if not is_session:
        stack.callback(_fold_log, connection)
    if 0 < version < FORMAT:
        connection.execute("BEGIN")
        migrate(connection)
    return connection


def _fold_log(connection: sqlite3.Connection) -> None:
    """At rest, a journal is one file that can be read anywhere."""
    with suppress(sqlite3.Error):
        connection.rollback()
        connection.execute("PRAGMA journal_mode = DELETE")


@per_loop
def _writers_locks() -> WeakValueDictionary[str, trio.Lock]:
    return WeakValueDictionary()


@asynccontextmanager
async def _sole_writer(path: _Path) -> AsyncIterator[None]:
    """Wait for a session's other writers on this event loop. One elsewhere is an error."""
    import fcntl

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


@contextmanager
def _translating_errors(name: str, kind: str = "journal") -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        message = {
            "file is not a database": f"{name} is not a {kind}: name one, or start a new one",
            "database disk image is malformed": DAMAGED.format(name, error),
            "database is locked": f"the journal {name} is in use by another process",
            "database or disk is full": f"cannot write the journal {name}: the disk is full. "
            "Make room, and the same command goes on",
            "disk I/O error": f"cannot write the journal {name}: the disk is full or failing. "
            "Make room, and the same command goes on",
        }.get(str(error), f"cannot use the {kind} {name}: {error}")
        raise JournalError(message) from None
