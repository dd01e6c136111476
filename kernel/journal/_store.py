"""The SQLite file. Changes queue in memory, and reach the disk in order, many to one `fsync`."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
import trio

from .._util import in_own_thread, leaves, open_plain_nursery
from ..errors import SettingsError
from ..stm import _simulated
from ._schema import APPLICATION, CHANGES, FORMAT, create, migrate, stand_in

_DAMAGED = "the journal {} is damaged: {}. Go back to a copy, or name a new journal"

# The name of a statement in `CHANGES`, and its parameters. A list among them is stored as JSON.
Change: TypeAlias = tuple[str, tuple[Any, ...]]
Mirror: TypeAlias = Callable[[list[Change]], Awaitable[None]]


class JournalError(SettingsError):
    """The journal cannot be used for this run, or cannot be written. What it held is intact."""


def to_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # half a surrogate pair, as in an error that quotes a file's name
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return text.encode(errors="replace").decode()


class _Unreadable(Exception):
    """Stored JSON is invalid. `open_store` turns this into an error that names the journal."""


def from_json(text: str, type: Any = Any) -> Any:
    try:
        return msgspec.json.decode(text, type=type)
    except (msgspec.DecodeError, TypeError) as error:
        raise _Unreadable(error) from None


class Store:
    def __init__(self, connection: sqlite3.Connection, name: str, mirror: Mirror | None) -> None:
        self.name = name
        self._connection = connection
        self._mirror = mirror
        self._connection_lock = threading.Lock()
        self._flushing = trio.Lock()
        self._dirty = trio.Event()
        self._broken: JournalError | None = None
        self._pending: list[Change] = []
        self._open_chunks: dict[int, list[str]] = {}
        self._queued = self._written = 0
        self._is_format_1 = self.query("PRAGMA user_version")[0][0] == 1
        self.meta: dict[str, str] = dict(self.query("SELECT key, value FROM meta"))
        # How many there were when the store was opened.
        self.calls: int = self.query("SELECT coalesce(max(id), 0) FROM calls")[0][0]
        self.runs: int = self.query("SELECT coalesce(max(run) + 1, 0) FROM runs")[0][0]
        self._last_id: int = self.calls
        self._last_charge: int = self.query("SELECT coalesce(max(id), 0) FROM charges")[0][0]

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a query. It sees what has been written, and not what is pending."""
        with self._connection_lock, _translating_errors(self.name):
            return self._connection.execute(sql, parameters).fetchall()

    def scan(self, sql: str, after: int = -1) -> Iterator[Any]:
        """Yield a query's rows, a page at a time. Its parameter is the last row's first column."""
        while rows := self.query(sql, after):
            yield from rows
            after = rows[-1][0]

    def damaged(self, how: object) -> JournalError:
        return JournalError(_DAMAGED.format(self.name, how))

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def new_charge_id(self) -> int:
        self._last_charge += 1
        return self._last_charge

    def set_meta(self, key: str, value: Any) -> None:
        """Store a value under `key`. `None` removes it."""
        if value is not None:
            if self.meta.get(key) != (text := to_json(value)):
                self.meta[key] = text
                self.put("set meta", key, text)
        elif self.meta.pop(key, None) is not None:
            self.put("drop meta", key)

    def put(self, change: str, *parameters: Any) -> None:
        self._pending.append((change, parameters))
        self._queued += 1
        self._dirty.set()

    def put_commit(self, run: int, position: int, path: str) -> None:
        if (chunk := self._open_chunks.get(run)) is None:
            chunk = self._open_chunks[run] = []
            self.put("commits", run, position, chunk)
        chunk.append(path)
        self._queued += 1

    @property
    def backlog(self) -> int:
        return self._queued - self._written

    async def sync(self) -> None:
        """Return once all that has been put so far is on the disk."""
        goal = self._queued
        if self._written >= goal:
            return
        async with self._flushing:
            if self._written < goal:
                batch, count = self._take_pending()
                # A cancellation here would lose the batch, and leave a gap in the record.
                with trio.CancelScope(shield=True):
                    if self._mirror is not None:
                        self._broken = JournalError("the journal's mirror has failed")
                        await self._mirror(batch)
                        self._broken = None
                    if self._mirror is not None or _simulated():
                        self.write(batch)
                    else:
                        await in_own_thread(self.write, batch)
                self._written = count

    def _take_pending(self) -> tuple[list[Change], int]:
        if self._broken is not None:
            raise self._broken
        batch, self._pending, self._open_chunks = self._pending, [], {}
        return batch, self._queued

    def write(self, batch: list[Change]) -> None:
        try:
            with self._connection_lock, _translating_errors(self.name), self._connection:
                self._connection.execute("BEGIN")
                if self._is_format_1:
                    migrate(self._connection)
                    self._is_format_1 = False
                for change, parameters in batch:
                    values = [to_json(p) if type(p) is list else p for p in parameters]
                    self._connection.execute(CHANGES[change], values)
        except JournalError as error:
            self._broken = error  # nothing later may be written
            raise

    async def _keep_writing(self) -> None:
        """Write changes as they come, as the next `sync` may be minutes away."""
        while True:
            await self._dirty.wait()
            self._dirty = trio.Event()
            await self.sync()


@asynccontextmanager
async def open_store(
    path: str | os.PathLike[str] | None,
    mode: Literal["create", "write", "read"],
    mirror: Mirror | None = None,
    restore: list[Change] | None = None,
) -> AsyncIterator[Store]:
    """Open a store. With no `path` it is in memory: `restore` fills it and `mirror` saves it."""
    name = "in memory" if path is None else os.fspath(path)
    with _translating_errors(name):
        connection = _connect(path, mode)
    with closing(connection):
        if restore:
            Store(connection, name, None).write(restore)
        store = Store(connection, name, mirror)
        try:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(store._keep_writing)
                yield store
                nursery.cancel_scope.cancel()
        except (_Unreadable, BaseExceptionGroup) as error:
            # Many tasks can meet one fault at once, and nurseries then raise a group.
            first, *_ = errors = list(leaves(error))
            if not all(isinstance(each, JournalError | _Unreadable) for each in errors):
                raise
            raise store.damaged(first) if isinstance(first, _Unreadable) else first from None
        finally:
            if mode != "read" and store._broken is None:
                with trio.CancelScope(shield=True):
                    await store.sync()
                with suppress(sqlite3.Error):  # at rest it is one file, that can be read anywhere
                    connection.execute("PRAGMA journal_mode = DELETE")


def _connect(path: str | os.PathLike[str] | None, mode: str) -> sqlite3.Connection:
    if path is not None and mode != "create" and not os.path.exists(path):
        raise JournalError(f"there is no journal {path}")
    address = ":memory:" if path is None else Path(path).absolute()
    connection = sqlite3.connect(address, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        # The lock is then held until the process closes the file, or dies.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN" if mode == "read" else "BEGIN EXCLUSIVE")
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        connection.execute("ROLLBACK")
        is_new = mode == "create" and not (application or version or tables)
        if is_new and path is not None and 0 < os.path.getsize(path) < 512:
            is_new = False  # SQLite takes a file of one byte for an empty one
        if not is_new and application != APPLICATION:
            raise sqlite3.DatabaseError("file is not a database")
        if version > FORMAT:
            raise JournalError(
                f"the journal {path} has format {version}, and this release reads up to {FORMAT}: "
                "upgrade plumb-kernel"
            )
        if is_new:
            create(connection)
        elif version == 1:
            stand_in(connection)
        if mode != "read":
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def _translating_errors(name: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        message = {
            "file is not a database": f"{name} is not a journal: name one, or start a new one",
            "database disk image is malformed": _DAMAGED.format(name, error),
            "database is locked": f"the journal {name} is in use by another process",
            "database or disk is full": f"cannot write the journal {name}: the disk is full. "
            "Make room, and the same command goes on",
            "disk I/O error": f"cannot write the journal {name}: the disk is full or failing. "
            "Make room, and the same command goes on",
        }.get(str(error), f"cannot use the journal {name}: {error}")
        raise JournalError(message) from None
