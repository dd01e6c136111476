"""The inputs of a `!file` program: each file is one."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kernel._types import FILE, BadFile, Json, Misfit, Opener, Type, checker, shapes

from .values import BadLine


def is_file(type: Type) -> bool:
    return shapes(type) == (FILE,)


def files_at(path: str) -> Iterator[str]:
    """The path, or the files in a folder and below it, in name order, without hidden ones."""
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError:  # a file; or a folder that cannot be listed, which reading refuses
        yield path
        return
    for entry in entries:
        if not entry.name.startswith("."):
            # A link to a folder may lead back here, so it is not followed. Reading refuses it.
            yield from [entry.path] if entry.is_symlink() else files_at(entry.path)


def read_file(path: str, type: Type, opener: Opener, line: int = 1) -> Json:
    try:
        return checker(type)(opener.read([path]))
    except (BadFile, Misfit) as why:
        raise BadLine(f"{path}: {why}", line) from None
