"""Creates the files that hold prompts."""

from __future__ import annotations

import os
from contextlib import suppress


def create_private(path: str | os.PathLike[str]) -> None:
    """Create an empty file for its owner alone, unless there is one.

    An existing file is never opened, as to close it would drop this process's SQLite locks on it.
    If the file cannot be made, the caller's own attempt to open it says why.
    """
    if not os.path.exists(path):
        with suppress(OSError):  # O_EXCL follows no link, hence the real path
            os.close(os.open(os.path.realpath(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
