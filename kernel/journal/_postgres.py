"""Conversations in PostgreSQL, in the schema `plumb`.

A writer has a row in `leases`, and each write first checks that the row is still its own. The row
names the writer's process by an advisory lock, which the server frees when that process dies or
falls silent. Anyone may then take the row over.
"""

from __future__ import annotations

import atexit
import math
import os
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar, TypeVarTuple, cast

import attrs
import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout

from .._util import per_loop
from ._schema import CHANGES, FORMAT, SCHEMA, Change
from ._store import Backend, JournalError, Mode, as_stored, check_format

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
_Statement: TypeAlias = tuple[str, Sequence[Any]]

_THREADS = 4  # of an event loop that use the server at once, each with a connection
_BEAT = 1  # seconds between a process's signs of life
_SILENCE = 10  # seconds without one, after which it loses its conversations
_PATIENCE = 10  # seconds that the server may take to begin or go on with an answer
_PAUSES = 0.05, 0.1, 0.2, 0.4, 0.8, 1.5, 2  # between attempts at a write, to outlast a restart
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 1000 * _SILENCE,
    "keepalives_idle": _SILENCE,
    "application_name": "plumb",
}

_SET_UP = "SET search_path = plumb; SET default_transaction_isolation = 'read committed'"
_CREATE = [
    *SCHEMA,
    "CREATE TABLE leases (chat TEXT PRIMARY KEY, process BIGINT NOT NULL, fence BIGINT NOT NULL)",
    f"CREATE TABLE format AS SELECT {FORMAT} AS version",
]
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_IS_GONE = "pg_try_advisory_xact_lock_shared(leases.process)"
# A lease need not be durable until a write under it is, and that flushes the log up to itself.
_NO_FLUSH = "SET LOCAL synchronous_commit = off"
_TAKE = f"""{_NO_FLUSH}; INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (chat) DO UPDATE
    SET process = excluded.process, fence = excluded.fence
    WHERE leases.fence = excluded.fence OR {_IS_GONE} RETURNING 1"""
_FREE = f"""{_NO_FLUSH};
    DELETE FROM leases WHERE chat = ? AND fence = ? RETURNING pg_notify('plumb', chat)"""
# It divides by zero if the lease is lost, which undoes all that is sent with it.
_FENCE = "SELECT 1 / count(*) FROM (SELECT FROM leases WHERE chat = ? AND fence = ? FOR UPDATE) l"


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that hangs. TCP cannot tell, as the server's host still answers."""

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **options: Any) -> T:
        def impatient() -> Generator[Any, Any, T]:
            ready, heard = None, time.monotonic()
            try:
                while True:
                    if ready := (yield gen.send(ready)):
                        heard = time.monotonic()
                    elif time.monotonic() > heard + _PATIENCE:
                        raise ConnectionTimeout(f"it has not answered for {_PATIENCE} s")
            except StopIteration as end:
                return cast(T, end.value)

        return super().wait(impatient(), *args, **options)


@attrs.define(eq=False, repr=False)
class _Server:
    """A process's connections to one database. Its methods block, and suit any thread."""

    _url: str
    name: str
    _idle: list[_Connection] = attrs.Factory(list)
    _presence: _Presence | None = None
    _lock: threading.Lock = attrs.Factory(threading.Lock)
    _silent_until: float = 0

    def connect(self) -> _Connection:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(self._url)
        options |= {"client_encoding": "utf8", "cursor_factory": psycopg.ClientCursor}
        connection = _Connection.connect(autocommit=True, prepare_threshold=None, **options)
        try:
            connection.execute(_SET_UP)
            check_format(self.name, _format(connection))
        except BaseException:
            connection.close()
            raise
        return connection

    def borrow(self, *statements: _Statement) -> tuple[_Connection, list[Any]]:
        """A connection that has run these, which may be repeated."""
        if time.monotonic() < self._silent_until:  # else a queue would time out one by one
            raise psycopg.OperationalError("it does not answer")
        try:
            return self._borrow(*statements)
        except ConnectionTimeout:
            self._silent_until = time.monotonic() + _BEAT
            raise

    def _borrow(self, *statements: _Statement) -> tuple[_Connection, list[Any]]:
        while True:  # the idle ones may be stale
            try:
                connection, is_new = self._idle.pop(), False
            except IndexError:
                connection, is_new = self.connect(), True
            try:
                return connection, _execute(connection, *statements)
            except psycopg.Error:
                is_stale = connection.broken and not is_new
                connection.close()
                if not is_stale:
                    raise

    def give_back(self, connection: _Connection) -> None:
        try:
            connection.rollback()
            self._idle.append(connection)
        except psycopg.Error:
            connection.close()

    def run(self, *statements: _Statement) -> list[Any]:
        connection, rows = self.borrow(*statements)
        self.give_back(connection)
        return rows

    def insist(self, *statements: _Statement) -> None:
        """What a call gave is known only here, so it is worth some seconds of trying."""
        give_up = time.monotonic() + sum(_PAUSES)
        for pause in *_PAUSES, math.inf:
            try:
                self.run(*statements)
                return
            except psycopg.OperationalError:
                if time.monotonic() + pause > give_up:
                    raise
                time.sleep(pause)

    def present(self, lease: _Lease) -> _Presence:
        """Have the process show that it lives, for as long as `lease` is among those it has."""
        with self._lock:
            if self._presence is None or self._presence.has_ended:
                self._presence = _Presence(self, self._lock)
            self._presence.leases.add(lease)
            return self._presence

    def close(self, pid: int) -> None:
        while self._idle and os.getpid() == pid:
            self._idle.pop().close()


@cache
def _server(url: str, name: str, pid: int) -> _Server:
    atexit.register((server := _Server(url, name)).close, pid)
    return server


def _execute(connection: _Connection, *statements: _Statement) -> list[Any]:
    """Send them as one message, and so one transaction. Returns the rows of the last."""
    with psycopg.ClientCursor(connection) as cursor:
        bound = (cursor.mogrify(sql.replace("?", "%s"), values) for sql, values in statements)
        cursor.execute(";".join(bound).encode())
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []


def _format(connection: _Connection) -> int:
    """The format of the tables, which the first process to find none creates."""
    find = "SELECT FROM pg_tables WHERE schemaname = 'plumb' AND tablename = 'format'"
    if not connection.execute(find).rowcount:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('plumb'))")
            if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'plumb'").rowcount:
                connection.execute("CREATE SCHEMA plumb")
            if not connection.execute(find).rowcount:
                connection.execute(";".join(_CREATE))
    return int(connection.execute("SELECT version FROM format").fetchall()[0][0])


class _Presence:
    """The connection that shows a process to be alive, and hears when a conversation is free.

    Its thread ends within a beat of the last lease. It is no task, as a process whose event loop is
    busy is still alive.
    """

    def __init__(self, server: _Server, lock: threading.Lock) -> None:
        self.key, self.has_ended, self._lock = secrets.randbits(63), False, lock
        self.leases: set[_Lease] = set()  # held, or waited for
        start = f"SET idle_session_timeout = '{_SILENCE}s'; LISTEN plumb"
        self._connection, _ = server.borrow((start, ()), ("SELECT pg_advisory_lock(?)", [self.key]))
        threading.Thread(target=self._beat, name="plumb leases", daemon=True).start()

    def _beat(self) -> None:
        orphans = f"SELECT chat FROM leases WHERE process != ? AND {_IS_GONE}", [self.key]
        with suppress(psycopg.Error):
            while not self.has_ended:
                for notice in self._connection.notifies(timeout=_BEAT):
                    self._wake({notice.payload})
                self._wake({chat for (chat,) in _execute(self._connection, orphans)})
                with self._lock:
                    self.has_ended |= not self.leases
        with self._lock:
            self.has_ended = True
        self._connection.close()
        self._wake(None)

    def _wake(self, chats: set[str] | None) -> None:
        for lease in self.leases.copy():
            if chats is None or lease.chat in chats:
                lease.wake()


@attrs.define(eq=False, repr=False)
class _Lease:
    """A conversation's `Backend`. A writer takes it, and borrows a connection for each message."""

    _server: _Server
    chat: str
    view: _Connection | None = None  # a reader's, which sees the store as it was at one moment
    wake: Callable[[], None] = lambda: None
    _fence: int = attrs.Factory(partial(secrets.randbits, 63))
    _presence: _Presence | None = None
    _may_be_held: bool = False

    async def take(self) -> None:
        token = trio.lowlevel.current_trio_token()

        def wake() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(freed.set)

        while True:
            freed, self.wake = trio.Event(), wake
            if await self.apart(self._try):
                return
            await freed.wait()

    def _try(self) -> bool:
        self._presence = self._server.present(self)
        self._may_be_held = True
        taking = _TAKE, (self.chat, self._presence.key, self._fence)
        self._may_be_held = bool(self._server.run(taking))
        return self._may_be_held

    async def free(self) -> None:
        try:
            with trio.CancelScope(shield=True):
                if self.view is not None:
                    await self.apart(self._server.give_back, self.view)
                elif self._may_be_held:
                    await self.apart(self._server.run, (_FREE, (self.chat, self._fence)))
        except JournalError:
            assert self._presence is not None
            self._presence.has_ended = True  # else the row would bar others while the process lives
        finally:
            if self._presence is not None:
                self._presence.leases.discard(self)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with _translating_errors(self._server):
            if self.view is not None:
                return _execute(self.view, (sql, parameters))
            return self._server.run((sql, parameters))

    async def apart(self, function: Callable[[*Ts], T], *args: *Ts) -> T:
        limiter = _limiters().setdefault(self._server, trio.CapacityLimiter(_THREADS))
        with _translating_errors(self._server):
            return await trio.to_thread.run_sync(function, *args, limiter=limiter)

    async def write(self, changes: list[Change], chat: str) -> None:
        statements = [(CHANGES[name], as_stored(values, chat)) for name, values in changes]
        await self.apart(self._server.insist, (_FENCE, (chat, self._fence)), *statements)


@asynccontextmanager
async def open_session(url: str, name: str, chat: str, mode: Mode) -> AsyncIterator[Backend]:
    lease = _Lease(server := _server(url, name, os.getpid()), chat)
    try:
        if mode == "read":
            lease.view, _ = await lease.apart(server.borrow, (_BEGIN_READING, ()))
        else:
            await lease.take()
        yield lease
    finally:
        await lease.free()


@per_loop
def _limiters() -> dict[_Server, trio.CapacityLimiter]:
    return {}


@contextmanager
def _translating_errors(server: _Server) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.DivisionByZero:
        raise JournalError(
            f"another sender has taken over the conversation in {server.name}, as this one was "
            "out of touch. Send the same value again"
        ) from None
    except psycopg.Error as error:
        verb = "reach" if isinstance(error, psycopg.OperationalError) else "use"
        why = str(error).partition("\n")[0]
        message = f"cannot {verb} the database {server.name}: {why}. What it holds is intact"
        raise JournalError(message) from None
