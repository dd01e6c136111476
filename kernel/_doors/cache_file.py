"""A cache's SQLite file: replies, by the hash of their request. Processes may share it."""

from __future__ import annotations

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from .._util import create_private
from ..door import Reply
from ..errors import SettingsError
from .output_file import refuse_to_displace
from .samples import Asker, Sample

FORMAT = 1
_APPLICATION = 0x506C6D63  # "Plmc"
_BUSY_SECONDS = 30  # another process holds the lock only for one row

# An id is never used again, as a run remembers those that it has been given.
_SCHEMA = (
    "CREATE TABLE replies (id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "request BLOB NOT NULL, asker TEXT NOT NULL, reply TEXT NOT NULL)",
    "CREATE INDEX replies_by_request ON replies (request)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class CacheFile:
    """Once it is open, a fault of the file costs only savings: it warns once, and misses."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises `SettingsError` if the file cannot be made, or is something else."""
        self._name, self._has_warned = os.fspath(path), False
        refuse_to_displace(path)
        create_private(path)  # SQLite gives its -wal and -shm files the same mode
        try:
            self._connection = sqlite3.connect(
                Path(path).absolute(),
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise SettingsError(f"cannot open the cache {path}: {error}") from None
        try:
            self._prepare()
        except BaseException as error:
            self.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_CORRUPT:
                message = f"the cache {path} is damaged: delete it to start afresh"
                raise SettingsError(message) from None
            if isinstance(error, sqlite3.Error):
                raise SettingsError(f"cannot use {path} as a cache: {error}") from None
            raise

    def _prepare(self) -> None:
        """Only a new file needs the write lock, so one that is locked or read-only still hits."""
        execute = self._connection.execute
        self._connection.text_factory = bytes  # so that a damaged text spoils only its own row
        if self._is_new():
            execute("BEGIN IMMEDIATE")
            if self._is_new():
                for statement in _SCHEMA:
                    execute(statement)
            execute("COMMIT")
        with suppress(sqlite3.OperationalError):  # another process is making the same change
            execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")

    def _is_new(self) -> bool:
        """Raises `SettingsError` if it is neither new nor a cache that this release reads."""
        application, version, tables = self._connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty one.
        if not (application or version or tables or os.path.getsize(self._name) == 1):
            return True
        if application != _APPLICATION:
            raise SettingsError(f"{self._name} is not a cache: name one, or a new file")
        if version > FORMAT:
            raise SettingsError(
                f"the cache {self._name} has format {version}, and this release reads up to "
                f"{FORMAT}: upgrade plumb-kernel"
            )
        return False

    def samples(self, request: bytes) -> list[Sample]:
        """The id and asker of each reply to a request, oldest first."""
        sql = "SELECT id, CAST(asker AS TEXT) FROM replies WHERE request = ? ORDER BY id"
        with self._tolerating_faults():
            rows = self._connection.execute(sql, [request]).fetchall()
            return [(id, Asker.parse((text or b"").decode(errors="replace"))) for id, text in rows]
        return []

    def reply(self, id: int) -> Reply | None:
        sql = "SELECT CAST(reply AS TEXT) FROM replies WHERE id = ?"
        with self._tolerating_faults(), suppress(msgspec.DecodeError, UnicodeDecodeError):
            for (text,) in self._connection.execute(sql, [id]).fetchall():
                return msgspec.json.decode(text or b"", type=Reply)
        return None

    def add(self, request: bytes, asker: Asker, reply: Reply) -> int | None:
        row = request, str(asker), msgspec.json.encode(reply).decode()
        with self._tolerating_faults():
            return self._connection.execute(
                "INSERT INTO replies VALUES (NULL, ?, ?, ?)", row
            ).lastrowid
        return None

    def reassign(self, id: int, asker: Asker) -> None:
        sql = "UPDATE replies SET asker = ? WHERE id = ?"
        if os.access(self._name, os.W_OK):  # a hit in a read-only cache is no fault
            with self._tolerating_faults():
                self._connection.execute(sql, [str(asker), id])

    def remove(self, id: int) -> None:
        with self._tolerating_faults():
            self._connection.execute("DELETE FROM replies WHERE id = ?", [id])

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if not self._has_warned:
                self._has_warned = True
                message = "the cache %s has failed, so some calls may be paid for again: %s"
                logging.getLogger("plumb").warning(message, self._name, error)
                # A wait blocks the whole run, so a lock that is never released gets only one.
                with suppress(sqlite3.Error):
                    self._connection.execute("PRAGMA busy_timeout = 0")
