"""Stores in SQLite: in a file, or in memory with a mirror.

A journal's file has one user at a time. A session's has a writer for each conversation, and any
number of readers.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, TypeVarTuple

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
from ._migrations import migrate
from ._schema import CHANGES, FORMAT, JOURNAL, SESSION, Change
from ._store import DAMAGED, Backend, JournalError, Mode, as_stored, check_format

if TYPE_CHECKING:
    from ._locks import LockFile

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
_Path: TypeAlias = str | os.PathLike[str]
Mirror: TypeAlias = Callable[[list[Change]], Awaitable[None]]

_BUSY_SECONDS = 30  # that a session waits for another process to commit, or to close its file


@attrs.define
class _Batch:
    """The writes that go into one commit, each with its conversation."""

    writes: list[tuple[list[Change], str]] = attrs.Factory(list)
    ended: trio.Event = attrs.Factory(trio.Event)
    error: str | None = "the write was interrupted"


@attrs.define(eq=False, repr=False)
class Sqlite:
    """A `Backend`, which the conversations of one file share on an event loop."""

    _connection: sqlite3.Connection
    _name: str
    _mirror: Mirror | None = None
    reader: sqlite3.Connection | None = None  # so that no read waits for another's commit
    _lock: threading.Lock = attrs.Factory(threading.Lock)
    _committing: trio.Lock = attrs.Factory(trio.Lock)
    _next: _Batch = attrs.Factory(_Batch)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            if self.reader is not None:
                return self.reader.execute(sql, parameters).fetchall()
            with self._lock:
                return self._connection.execute(sql, parameters).fetchall()
        except Exception:
            with _translating_errors(self._name):  # which costs as much as a query
                raise

    async def apart(self, read: Callable[[*Ts], T], *args: *Ts) -> T:
        return read(*args)

    async def write(self, changes: list[Change], chat: str) -> None:
        if self._mirror is not None:
            await self._mirror(changes)
            self._commit([(changes, chat)])
            return
        (batch := self._next).writes.append((changes, chat))
        if len(batch.writes) > 1:
            await batch.ended.wait()
        else:  # the first writes for all, and no caller can be cancelled
            try:
                async with self._committing:
                    self._next = _Batch()
                    await in_own_thread(self._commit, batch.writes)
                batch.error = None
            except JournalError as error:
                batch.error = str(error)
            finally:
                batch.ended.set()
        if batch.error is not None:
            raise JournalError(batch.error)

    def _commit(self, writes: list[tuple[list[Change], str]]) -> None:
        with self._lock, _translating_errors(self._name), self._connection as connection:
            if not connection.in_transaction:  # a migration is kept only with the first write
                connection.execute("BEGIN IMMEDIATE")
            for changes, chat in writes:
                for name, parameters in changes:
                    connection.execute(CHANGES[name], as_stored(parameters, chat))


@asynccontextmanager
async def open_alone(path: str, mode: Mode, *, is_session: bool) -> AsyncIterator[Backend]:
    """A journal, or a reader's view of a session."""
    _check_path(path, mode)
    with ExitStack() as stack:
        yield _open(stack, path, mode, is_session)


def _check_path(path: str, mode: Mode) -> None:
    if mode != "read" and is_read_only(path):
        raise JournalError(f"cannot write {path}: it is read-only, or its folder is")
    refuse_to_displace(path)


def _open(stack: ExitStack, path: str, mode: Mode, is_session: bool) -> Sqlite:
    kind = "session" if is_session else "journal"
    if mode != "create" and not os.path.exists(path):
        raise JournalError(f"there is no {kind} {path}")
    with _translating_errors(path, kind):
        if mode == "read":
            return Sqlite(_for_reading(stack, path, is_session), path)
        return Sqlite(_for_writing(stack, path, is_session, mode == "create"), path)


@attrs.define(eq=False, repr=False)
class _Shared:
    """A session's file, which is open for as long as a task on this loop writes or waits to."""

    users: int = 0
    stack: ExitStack = attrs.Factory(ExitStack)
    opening: trio.Lock = attrs.Factory(trio.Lock)
    opened: tuple[LockFile, Sqlite] | None = None
    is_migrating: bool = False  # in a transaction that no other connection can see

    async def open(self, path: str, chat: str, mode: Mode) -> tuple[LockFile, Sqlite]:
        from ._locks import open_lock_file

        async with self.opening:
            if self.opened is None:
                with ExitStack() as stack:
                    if not _is_in_a_turn.get():  # else it might wait for the place that it has
                        await _places().acquire()
                        stack.callback(_places().release)
                    _check_path(path, mode)
                    try:
                        lock_file = open_lock_file(f"{os.path.realpath(path)}-lock")
                        locks = stack.enter_context(lock_file)
                    except OSError as error:
                        message = f"cannot write the session {path}: {error.strerror}"
                        raise JournalError(message) from None
                    async with locks.hold("\0opening"):
                        backend = _open(stack, path, mode, is_session=True)
                    self.opened, self.stack = (locks, backend), stack.pop_all()
                    self.is_migrating = backend._connection.in_transaction
            elif chat and not (backend := self.opened[1]).reader and not self.is_migrating:
                with _translating_errors(path, "session"):
                    reader = connect(Path(path).absolute(), _BUSY_SECONDS)
                backend.reader = self.stack.enter_context(closing(reader))
            return self.opened


_is_in_a_turn = ContextVar("is in a turn", default=False)


@per_loop
def _files() -> dict[str, _Shared]:
    return {}


@per_loop
def _places() -> trio.Semaphore:
    """For open sessions' files. Each takes up to six descriptors, and sockets need some too."""
    return trio.Semaphore(max(1, os.sysconf("SC_OPEN_MAX") // 10))


@asynccontextmanager
async def open_shared(path: str, chat: str, mode: Mode) -> AsyncIterator[Backend]:
    """A session, for the one writer of a conversation."""
    file = _files().setdefault(real := os.path.realpath(path), _Shared())
    file.users += 1
    was_in_a_turn = _is_in_a_turn.get()
    try:
        locks, backend = await file.open(path, chat, mode)
        _is_in_a_turn.set(True)
        async with locks.hold(chat):
            yield backend
    finally:
        _is_in_a_turn.set(was_in_a_turn)
        file.users -= 1
        if not file.users:
            _files().pop(real).stack.close()


def _begin(
    stack: ExitStack, path: _Path, is_session: bool, begin: str, may_be_new: bool = False
) -> tuple[sqlite3.Connection, int]:
    """Begin a transaction on a file of the right kind. Returns its format too: 0 if it is new."""
    connection = connect(Path(path).absolute(), _BUSY_SECONDS * is_session)
    stack.callback(connection.close)
    if not is_session:  # the lock is then held until the process closes the file, or dies
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    connection.execute(begin)
    wanted = SESSION if is_session else JOURNAL
    application, version = identify(connection, path) or (wanted if may_be_new else 0, 0)
    if application != wanted:
        raise sqlite3.DatabaseError("file is not a database")
    check_format(path, version)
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
    begin = "BEGIN" if is_session and application_of(path) else "BEGIN EXCLUSIVE"
    connection, version = _begin(stack, path, is_session, begin, create)
    if not version:
        connection.execute(f"PRAGMA application_id = {SESSION if is_session else JOURNAL}")
        migrate(connection)
        connection.commit()
    connection.rollback()
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    if is_session:
        connection.execute("PRAGMA secure_delete = ON")
    else:
        stack.callback(_fold_log, connection)
    if 0 < version < FORMAT:
        connection.execute("BEGIN IMMEDIATE")
        if identify(connection, path) == (SESSION if is_session else JOURNAL, FORMAT):
            connection.rollback()  # another process has just migrated it
        else:
            migrate(connection)
    return connection


def _fold_log(connection: sqlite3.Connection) -> None:
    """At rest, a journal is one file that can be read anywhere."""
    with suppress(sqlite3.Error):
        connection.rollback()
        connection.execute("PRAGMA journal_mode = DELETE")


@contextmanager
def _translating_errors(name: str, kind: str = "journal") -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        full = f"cannot write the journal {name}: the disk is full"
        message = {
            "file is not a database": f"{name} is not a {kind}: name one, or start a new one",
            "database disk image is malformed": DAMAGED.format(name, error),
            "database is locked": f"the journal {name} is in use by another process",
            "database or disk is full": f"{full}. Make room, and the same command goes on",
            "disk I/O error": f"{full} or failing. Make room, and the same command goes on",
        }.get(str(error), f"cannot use the {kind} {name}: {error}")
        raise JournalError(message) from None
