"""The values of the type `file`, and the values that hold them."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import Any, ClassVar, NoReturn

import attrs
import msgspec

from .model import FILE, INT, STRING, Field, Json, Record, Type, memoised, parts, rebuilt, shapes

FILE_FIELDS = Record((Field("name", STRING), Field("media_type", STRING), Field("size", INT)))
MARK = "$file"  # the key of the content's hash, in the form that `marked` gives


class File(dict[str, Any]):
    """An image, a PDF or a text. As JSON it is only its `name`, `media_type` and `size`.

    It cannot be changed. Two files are equal if their content is too.
    """

    __slots__ = ("_digest", "data")
    _any_made: ClassVar[bool] = False  # until one is, no value need be searched

    def __init__(self, name: str, media_type: str, data: bytes) -> None:
        super().__init__(name=name, media_type=media_type, size=len(data))
        self.data = data
        self._digest = sha256(data).hexdigest()
        File._any_made = True

    @property
    def name(self) -> str:
        return str(self["name"])

    @property
    def media_type(self) -> str:
        return str(self["media_type"])

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def _is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def _is_text(self) -> bool:
        return not self._is_image and self.media_type != "application/pdf"

    @property
    def _base64(self) -> str:
        return b64encode(self.data).decode()

    @property
    def _url(self) -> str:
        return f"data:{self.media_type};base64,{self._base64}"

    def __eq__(self, other: object) -> bool:
        return type(other) is File and self._digest == other._digest and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.media_type, self.data)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a file cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


@memoised
def holds_files(type: Type) -> bool:
    inside = [part for shape in shapes(type) for part in parts(shape)]
    return FILE in shapes(type) or any(map(holds_files, inside))


@memoised
def as_printed(type: Type) -> Type:
    """The type of a value's JSON, in which a file is only its fields."""
    if type is FILE:
        return FILE_FIELDS
    return rebuilt(type, as_printed) if holds_files(type) else type


def files_in(value: Any) -> tuple[File, ...]:
    """The distinct files in a value, in order."""
    found: dict[File, None] = {}
    with_files(value, found.setdefault)
    return tuple(found)


def with_files(value: Any, change: Callable[[File], Any]) -> Any:
    """The value with each file changed. If it has any, its attrs records become dicts."""
    if not File._any_made:
        return value
    if isinstance(value, dict):
        if type(value) is File:
            return change(value)
        return {key: with_files(part, change) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [with_files(item, change) for item in value]
    if attrs.has(type(value)) and files_in(fields := attrs.asdict(value, recurse=False)):
        return with_files(fields, change)
    return value


def copied(value: Json) -> Json:
    """A copy for the user's code, which may change it. Unlike an output, it keeps its files."""
    return with_files(value, lambda file: file) if File._any_made else msgspec.to_builtins(value)


def marked(value: Any) -> Any:
    """The value with a hash in each file, so that its JSON differs if any content does."""
    return with_files(value, lambda file: {**file, MARK: file._digest})


def unmarked(value: Json, content: Callable[[str], bytes | None] | None) -> Json:
    """Undo `marked`, given the content for each hash. Without that, files are as they print."""
    if isinstance(value, list):
        return [unmarked(item, content) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"name", "media_type", "size", MARK}:
        if content is None:
            return {key: part for key, part in value.items() if key != MARK}
        if (data := content(str(value[MARK]))) is not None:
            return File(value["name"], value["media_type"], data)
    return {key: unmarked(part, content) for key, part in value.items()}
