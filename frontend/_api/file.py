"""How Python code names the type of a file, and makes one."""

from __future__ import annotations

import os

from kernel import _types


class _OfEveryFile(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _types.File)


class File(_types.File, metaclass=_OfEveryFile):
    """The image, PDF or text at `path`, read at once. In a tool's result it attaches the content.

    It is the value that a stage gets for the type `file`: a mapping that cannot be changed, with
    the attributes `name`, `media_type`, `size` and `data`, its bytes. Raises `ValueError` if the
    file cannot be read, or is of no such kind.
    """

    def __new__(cls, path: str | os.PathLike[str]) -> _types.File:  # type: ignore[misc]
        try:
            return _types.from_path(path)
        except _types.BadFile as why:
            name = _types.preview(os.path.basename(path))
            raise ValueError(f"cannot attach the file {name}: {why}") from None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Never called, as `__new__` gives the kernel's own class. It tells type checkers."""
