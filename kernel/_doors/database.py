"""Opens the SQLite files of journals, sessions and caches.

Only SQLite ever opens one that may be in use, as to close it would drop this process's locks on it.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias, TypeVar

from ..errors import SettingsError

T = TypeVar("T")
_Path: TypeAlias = str | os.PathLike[str]


def connect(path: _Path, wait: float = 0) -> sqlite3.Connection:
    """A connection for any thread, which waits `wait` seconds for a lock."""
    return sqlite3.connect(path, timeout=wait, isolation_level=None, check_same_thread=False)


def identify(connection: sqlite3.Connection, path: _Path) -> tuple[int, int] | None:
    """The application id and format of an open file, or `None` if it is new."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty one.
    is_new = not (application or version or tables or 0 < os.path.getsize(path) < 512)
    return None if is_new else (application, version)


def is_read_only(path: _Path) -> bool:
    """Whether there is such a file, and it or its folder cannot be written."""
    real = Path(os.path.realpath(path))
    return real.is_file() and not (os.access(real, os.W_OK) and os.access(real.parent, os.W_OK))


def open_or_copy(stack: ExitStack, path: _Path, open: Callable[[_Path], T]) -> T:
    """Give `open(path)`, or open a copy where the file or its folder is read-only.

    To read a write-ahead log, SQLite must make files beside it. The copy lasts as long as `stack`.
    """
    try:
        return open(path)
    except sqlite3.OperationalError as error:
        real = os.path.realpath(path)
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY or not is_read_only(real):
            raise
    copy = os.path.join(stack.enter_context(TemporaryDirectory()), "copy")
    for suffix in "", "-wal", "-journal":
        with suppress(FileNotFoundError):
            shutil.copyfile(real + suffix, copy + suffix)
    return open(copy)


def application_of(path: _Path) -> int | None:
    """The application id of a file, or `None` if it is no database. This takes no lock."""
    if not (os.path.isfile(path) and os.path.getsize(path) > 1):  # SQLite takes these for empty
        return None
    address = f"{Path(path).absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # a writer may be adding pages
        return int(connection.execute("PRAGMA application_id").fetchone()[0])
    return None


def refuse_to_displace(path: _Path) -> None:
    """Raise `SettingsError` if another database has a name that this one uses and deletes."""
    for suffix in "-journal", "-wal", "-lock":  # to look into "-shm" would drop its locks
        if application_of(other := os.path.realpath(path) + suffix) is not None:
            raise SettingsError(f"to use {path} would delete {other}: rename one of them")
