"""Opens a trace or a report page, which takes the place of nothing but an earlier one.

Any file may be some program's prompt or module, so we recognise what may go, not what must stay.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from typing import Literal, TypeAlias

from .._util import create_private
from ..errors import SettingsError

_Path: TypeAlias = str | os.PathLike[str]
_Kind: TypeAlias = Literal["trace", "page"]

_STARTS = {
    "trace": rb'\{"event":"\w+","time":',
    "page": rb"(?s)<!doctype html>.*require-trusted-types-for",
}


def open_output(path: _Path, kind: _Kind) -> FileIO:
    """Open a file to write, unbuffered. It is for its owner alone. Raises `SettingsError`."""
    refuse_to_replace(path, kind)
    with _explaining(path, kind):
        for stream in 1, 2:  # to open it anew would erase what the shell has appended there
            if _is_same(path, stream) and os.path.isfile(path):
                return open(os.dup(stream), "wb", buffering=0)
        if os.path.isfile(path):
            _make_private(path)
        create_private(path)
        return open(path, "wb", buffering=0)


def refuse_to_replace(path: _Path | None, kind: _Kind, reads: Iterable[_Path | int] = ()) -> None:
    """Raise `SettingsError` if writing would lose anything, or change a file in `reads`."""
    if path is None:
        return
    with _explaining(path, kind):
        real = os.path.realpath(path)
        if _is_database(real) or _is_database(re.sub(r"-(wal|shm|journal|lock)$", "", real)):
            what = "a journal, a session or a cache"
        elif not os.path.isfile(path):
            return
        elif any(_is_same(path, file) for file in reads):
            what = "a file that this run reads"
        elif _is_same(path, 1) or _is_same(path, 2) or _is_empty_or(kind, path):
            return
        else:
            what = f"a file that is no {kind}"
    raise SettingsError(f"the {kind} {path} would overwrite {what}: name another file")


def _make_private(path: _Path) -> None:
    try:
        os.chmod(path, 0o600)
    except OSError:  # some file systems have no modes
        if os.stat(path).st_uid != os.getuid():
            raise


def _is_database(path: str) -> bool:
    if not os.path.isfile(path):  # most runs then never load SQLite
        return False
    from .database import application_of

    return application_of(path) is not None


def _is_empty_or(kind: _Kind, path: _Path) -> bool:
    if os.path.getsize(path) == 0:
        return True
    with open(path, "rb") as file:
        return re.match(_STARTS[kind], file.read(1024)) is not None


def _is_same(path: _Path, other: _Path | int) -> bool:
    with suppress(OSError):
        return os.path.samefile(path, other)
    return False


@contextmanager
def _explaining(path: _Path, kind: _Kind) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"cannot write the {kind} {path}: {error.strerror}") from None
