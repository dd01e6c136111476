"""The SQLite file. Changes queue in memory, and reach the disk in order, many to one `fsync`."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from functools import cache
from typing import Any, Literal, TypeAlias

import msgspec
import trio

from .._types import MARK, files_in, marked, unmarked
from .._util import in_own_thread, leaves, open_plain_nursery
from ._file import DAMAGED, JournalError, connect, holds_session, sole_writer, translating_errors
from ._schema import CHANGES, FILES, FORMAT, SESSION, migrate

# The name of a statement in `CHANGES`, and its parameters. A list among them is stored as JSON.
Change: TypeAlias = tuple[str, tuple[Any, ...]]
Mirror: TypeAlias = Callable[[list[Change]], Awaitable[None]]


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


def convert(value: Any, type: Any) -> Any:
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        raise _Unreadable(error) from None


def printed(text: str) -> Any:
    """Read what `Store.dump` wrote, with each file as it prints."""
    return unmarked(from_json(text), None) if MARK in text else from_json(text)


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
        self._digests: set[str] = set()  # of the files that this process has stored
        self._format: int = self.query("PRAGMA user_version")[0][0]
        self.is_session = self.query("PRAGMA application_id")[0][0] == SESSION
        self.meta: dict[str, str] = dict(self.query("SELECT key, value FROM meta"))
        # How many there were when the store was opened.
        self.calls: int = self.query("SELECT coalesce(max(id), 0) FROM calls")[0][0]
        self.runs: int = self.query("SELECT coalesce(max(run) + 1, 0) FROM runs")[0][0]
        self._last_id: int = self.calls
        self._last_charge: int = self.query("SELECT coalesce(max(id), 0) FROM charges")[0][0]

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a query. It sees what has been written, and not what is pending."""
        with self._connection_lock, translating_errors(self.name):
            return self._connection.execute(sql, parameters).fetchall()

    def scan(self, sql: str, after: int = -1) -> Iterator[Any]:
        """Yield a query's rows, a page at a time. Its parameter is the last row's first column."""
        while rows := self.query(sql, after):
            yield from rows
            after = rows[-1][0]

    def dump(self, value: Any) -> str:
        """JSON for a value that may hold files. Their content is stored apart, once."""
        if not (files := files_in(value)):
            return to_json(value)
        for file in files:
            if file._digest not in self._digests:
                self._digests.add(file._digest)
                self.put("file", file._digest, file.data)
        return to_json(marked(value))

    def load(self, text: str, type: Any = Any) -> Any:
        """Read what `dump` wrote."""
        if MARK not in text or not self.query("SELECT 1 FROM sqlite_master WHERE name = 'files'"):
            return from_json(text, type)
        return convert(unmarked(from_json(text), cache(self._content)), type)

    def _content(self, digest: str) -> bytes | None:
        rows = self.query("SELECT content FROM files WHERE digest = ?", digest)
        return rows[0][0] if rows else None

    def damaged(self, how: object) -> JournalError:
        return JournalError(DAMAGED.format(self.name, how))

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
                    if self._mirror is not None:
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
            with self._connection_lock, translating_errors(self.name), self._connection:
                self._connection.execute("BEGIN")
                if self._format < FORMAT:
                    migrate(self._connection, self._format)
                    self._format = FORMAT
                for change, parameters in batch:
                    values = [to_json(p) if type(p) is list else p for p in parameters]
                    if change == "file":
                        self._connection.execute(FILES)
                        if isinstance(values[1], str):  # a mirror has kept it as JSON
                            values[1] = b64decode(values[1])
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
    *,
    is_session: bool = False,
) -> AsyncIterator[Store]:
    """Open a store. With no `path` it is in memory: `restore` fills it and `mirror` saves it.

    To read or write, the file may be of either kind, unless `is_session` is set.
    """
    is_session = is_session or (path is not None and mode != "create" and holds_session(path))
    async with (
        sole_writer(path) if path is not None and is_session and mode != "read" else nullcontext(),
        _open_store(path, mode, mirror, restore, is_session) as store,
    ):
        yield store


@asynccontextmanager
async def _open_store(
    path: str | os.PathLike[str] | None,
    mode: str,
    mirror: Mirror | None,
    restore: list[Change] | None,
    is_session: bool,
) -> AsyncIterator[Store]:
    name = "in memory" if path is None else os.fspath(path)
    with translating_errors(name, "session" if is_session else "journal"):
        connection = connect(path, mode, is_session)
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
                if not is_session:
                    with suppress(sqlite3.Error):  # at rest it can then be read anywhere
                        connection.execute("PRAGMA journal_mode = DELETE")
