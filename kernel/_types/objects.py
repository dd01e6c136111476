"""Python objects as JSON values: dataclasses, attrs classes, pydantic models, dates and enums."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from .file import File, with_files


class _Opaque:  # not an attrs class, which msgspec would take apart
    """An object with no JSON form. It is a misfit only if a type asks for its field."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


# Bytes stay as they are: base64 in the place of a text that was never decoded would hide a bug.
_KEPT = (_Opaque, bytes, bytearray, memoryview)


def to_plain(value: object, on_path: Callable[[Path], Any] = lambda path: path) -> Any:
    """Convert whatever has a JSON form, at any depth. The rest is left for a checker to refuse.

    Files stay, and each path is replaced by `on_path`.
    """
    kept: list[object] = []

    def convert(part: object) -> Any:
        if not isinstance(part, Path | File):
            return _convert(part)
        kept.append(part)
        return _Opaque(part)

    try:
        hidden = with_files(value, convert)
        plain = msgspec.to_builtins(hidden, builtin_types=_KEPT, str_keys=True, enc_hook=convert)
    except Exception:  # a cycle, a key with no text, or whatever a user's serialiser raises
        return value
    if kept:
        return _restored(plain, on_path)
    return value if type(plain) is _Opaque else plain


def _restored(plain: Any, on_path: Callable[[Path], Any]) -> Any:
    if isinstance(plain, dict):
        return {key: _restored(part, on_path) for key, part in plain.items()}
    if isinstance(plain, list | tuple):
        return [_restored(item, on_path) for item in plain]
    if type(plain) is _Opaque and isinstance(plain.value, Path | File):
        return on_path(plain.value) if isinstance(plain.value, Path) else plain.value
    return plain


def _convert(value: Any) -> Any:
    """Called for the objects that msgspec does not know. It imports neither module."""
    if (pydantic := sys.modules.get("pydantic.main")) and isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping) or type(value) is getattr(
        sys.modules.get("sqlite3"), "Row", None
    ):
        return dict(value)
    for base in str, int, float:  # subclasses, such as numpy.float64
        if isinstance(value, base):
            return base(value)
    return _Opaque(value)
