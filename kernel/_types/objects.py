"""Python objects as JSON values: dataclasses, attrs classes, pydantic models, dates and enums."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import msgspec


class _Opaque:  # not an attrs class, which msgspec would take apart
    """An object with no JSON form. It is a misfit only if a type asks for its field."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


# Bytes stay as they are: base64 in the place of a text that was never decoded would hide a bug.
_KEPT = (_Opaque, bytes, bytearray, memoryview)


def to_plain(value: object) -> Any:
    """Convert whatever has a JSON form, at any depth. The rest is left for a checker to refuse."""
    try:
        plain = msgspec.to_builtins(value, builtin_types=_KEPT, str_keys=True, enc_hook=_convert)
    except Exception:  # a cycle, a key with no text, or whatever a user's serialiser raises
        return value
    return value if type(plain) is _Opaque else plain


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
