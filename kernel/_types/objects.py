"""Python objects as JSON values: dataclasses, attrs classes, pydantic models, dates and enums."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import attrs
import msgspec

from .file import File


class _Opaque:  # not an attrs class, which msgspec would take apart
    """An object with no JSON form. It is a misfit only if a type asks for its field."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


# Bytes stay as they are: base64 in the place of a text that was never decoded would hide a bug.
_KEPT = (_Opaque, bytes, bytearray, memoryview)


def to_plain(value: object) -> Any:
    """Convert whatever has a JSON form, at any depth. Files, paths and the rest stay."""
    kept: list[object] = []

    def convert(part: object) -> Any:
        if not isinstance(part, PurePath | File):
            return _convert(part)
        kept.append(part)
        return _Opaque(part)

    try:
        hidden = _prepared(value, convert)
        plain = msgspec.to_builtins(hidden, builtin_types=_KEPT, str_keys=True, enc_hook=convert)
    except Exception:  # a cycle, a key with no text, or whatever a user's serialiser raises
        return value
    if kept:
        return _restored(plain)
    return value if type(plain) is _Opaque else plain


def _prepared(value: Any, hide: Callable[[File], Any]) -> Any:
    """msgspec takes a file for a dict, and refuses a path as a key. What holds one is rebuilt."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, File):
        return hide(value)
    is_list = isinstance(value, list | tuple | set | frozenset)
    parts = dict(enumerate(value)) if is_list else _fields(value)
    changed: dict[Any, Any] = {
        key: new
        for key, old in parts.items()
        if (new := _prepared(old, hide)) is not old or isinstance(key, PurePath)
    }
    if not changed:
        return value
    items = [*{**parts, **changed}.values()]
    if is_list:
        return items
    if isinstance(value, Mapping):
        keys = (str(key) if isinstance(key, PurePath) else key for key in parts)
        return dict(zip(keys, items, strict=True))
    if _is_model(value):
        return _dumped(value, changed)
    value = copy.copy(value)  # its class decides which fields are shown, and under which names
    is_struct = isinstance(value, msgspec.Struct)
    assign = msgspec.structs.force_setattr if is_struct else object.__setattr__
    for name, new in changed.items():
        assign(value, name, new)
    return value


def _dumped(model: Any, changed: dict[str, Any]) -> Any:
    """A pydantic model may exclude fields, or show them under an alias."""
    if model.__pydantic_root_model__:
        return changed["root"]
    if model.model_config.get("serialize_by_alias"):
        aliases = {k: field.serialization_alias for k, field in type(model).model_fields.items()}
        changed = {aliases.get(name) or name: new for name, new in changed.items()}
    return {key: changed.get(key, shown) for key, shown in _convert(model).items()}


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping) or _is_model(value):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else {}


def _restored(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _restored(part) for key, part in plain.items()}
    if isinstance(plain, list | tuple):
        return [_restored(item) for item in plain]
    is_kept = type(plain) is _Opaque and isinstance(plain.value, PurePath | File)
    return plain.value if is_kept else plain


def _is_model(value: object) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(value, pydantic.BaseModel)


def _convert(value: Any) -> Any:
    """Called for the objects that msgspec does not know. It imports neither module."""
    if _is_model(value):
        return value.model_dump(mode="json")
    row = getattr(sys.modules.get("sqlite3"), "Row", None)
    if isinstance(value, Mapping) or type(value) is row:
        return dict(value)
    for base in str, int, float:  # subclasses, such as numpy.float64
        if isinstance(value, base):
            return base(value)
    return _Opaque(value)
