"""A cache's SQLite file: replies, by the hash of their request. Processes may share it."""

from __future__ import annotations

import logging
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..door import Reply
from ..errors import SettingsError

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
        try:
            self._connection = sqlite3.connect(
                Path(path).absolute(), _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise SettingsError(f"cannot open the cache {path}: {error}") from None
        try:
            self._prepare()
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise SettingsError(f"cannot use {path} as a cache: {error}") from None
            raise

    def _prepare(self) -> None:
        execute = self._connection.execute
        execute("BEGIN IMMEDIATE")
        application, version, tables = execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty one.
        if not (application or version or tables or os.path.getsize(self._name) == 1):
            for statement in _SCHEMA:
                execute(statement)
        elif application != _APPLICATION:
            raise SettingsError(f"{self._name} is not a cache: name one, or a new file")
        elif version > FORMAT:
            raise SettingsError(
                f"the cache {self._name} has format {version}, and this release reads up to "
                f"{FORMAT}: upgrade plumb-kernel"
            )
        execute("COMMIT")
        with suppress(sqlite3.OperationalError):  # another process is making the same change
            execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")

    def samples(self, request: bytes) -> list[tuple[int, str]]:
        """The id and asker of each reply to a request, oldest first."""
        return self._run("SELECT id, asker FROM replies WHERE request = ? ORDER BY id", request)

    def reply(self, id: int) -> Reply | None:
        for (text,) in self._run("SELECT reply FROM replies WHERE id = ?", id):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(text, type=Reply)
        return None

    def add(self, request: bytes, asker: str, reply: Reply) -> int | None:
        sql = "INSERT INTO replies VALUES (NULL, ?, ?, ?) RETURNING id"
        rows = self._run(sql, request, asker, msgspec.json.encode(reply).decode())
        return rows[0][0] if rows else None

    def remove(self, id: int) -> None:
        self._run("DELETE FROM replies WHERE id = ?", id)

    def close(self) -> None:
        self._connection.close()

    def _run(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            if not self._has_warned:
                self._has_warned = True
                message = "the cache %s has failed, and the run goes on without it: %s"
                logging.getLogger("plumb").warning(message, self._name, error)
            return []
