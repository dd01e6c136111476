"""The values of the type `file`: where they come from, and the values that hold them."""

from __future__ import annotations

import os
import re
import stat
from base64 import b64decode, b64encode
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any, ClassVar, NoReturn
from urllib.parse import quote, unquote, unquote_to_bytes

import attrs
import msgspec

from .decoding import Decoder
from .model import FILE, INT, STRING, Field, Json, Record, Type, holds_files, memoised, rebuilt
from .sizes import MAX_BYTES

FILE_FIELDS = Record((Field("name", STRING), Field("media_type", STRING), Field("size", INT)))
MARK = "$file"  # the key of the content's hash, in the form that `marked` gives
FILE_BYTES = 20 << 20

_TOO_LARGE = f"it is past the limit of {FILE_BYTES >> 20} MiB for one file"
_NO_PATHS = "give a data: URL, as only the command line and a Python `Path` can name a local file"
_OUTSIDE = (
    "it leads outside the working folder and the folder of its input; "
    "to let inputs name files elsewhere, give --allow-path DIR"
)
_NO_KIND = (
    "it is not a PNG, JPEG, GIF or WebP image, a PDF, or text in UTF-8, UTF-16 or Windows-1252; "
    "for other text, give --encoding"
)
_SIGNATURES = {  # a pattern for the start of the content, and a start that it matches
    "image/png": (rb"\x89PNG\r\n\x1a\n", b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (rb"\xff\xd8\xff", b"\xff\xd8\xff"),
    "image/gif": (rb"GIF8[79]a", b"GIF89a"),
    "image/webp": (rb"(?s)RIFF....WEBP", b"RIFF    WEBP"),
    "application/pdf": (rb"(?:\xef\xbb\xbf)?\s*%PDF-", b"%PDF-"),
}
# Not `mimetypes`, whose answers differ from machine to machine.
_BY_SUFFIX = {
    ".txt": "text/plain",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": "application/pdf",
    ".md": "text/markdown",
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".html": "text/html",
    ".htm": "text/html",
    ".xml": "text/xml",
    ".json": "application/json",
}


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


class BadFile(ValueError):
    """Why this is no file, as a clause. Whatever makes a file may raise it."""


@attrs.frozen
class Opener:
    """What may stand for a file. A `Path` always may, as only Python code can make one.

    A string is a path only if there are `folders` to look in: it may be anyone's text. It must
    lead to a file under one of them, or under one that is `allowed`.
    """

    folders: tuple[str, ...] = ()
    takes_urls: bool = True
    allowed: tuple[str, ...] = ()
    encoding: str | None = None  # of texts

    def beside(self, path: str) -> Opener:
        """For the inputs in the file at `path`. A pipe or a descriptor has no folder of its own."""
        folder = os.path.dirname(path)
        is_descriptor = re.fullmatch("/dev(/fd)?|/proc/.*/fd", os.path.realpath(folder))
        if is_descriptor or not os.path.isfile(path):
            return self
        return attrs.evolve(self, folders=(*self.folders, folder))

    def allowing(self, path: str) -> Opener:
        return attrs.evolve(self, allowed=(*self.allowed, path))

    def open(self, given: object, opened: dict[object, File]) -> File:
        """`opened` holds the files of the same value, which share one limit."""
        if isinstance(given, File):
            return given
        if not (isinstance(given, Path) or (self.takes_urls and isinstance(given, str))):
            raise BadFile("give a path or a data: URL" if self.folders else _NO_PATHS)
        if given not in opened:
            opened[given] = from_path(given) if isinstance(given, Path) else self._of_text(given)
            if sum(file.size for file in opened.values()) > MAX_BYTES:
                raise BadFile(f"the files of one value are past the limit of {MAX_BYTES >> 20} MiB")
        return opened[given]

    def _of_text(self, text: str) -> File:
        if text[:5].lower() == "data:":
            return from_url(text)
        if not self.folders:
            raise BadFile(_NO_PATHS)
        if re.match("https?://", text):
            raise BadFile("nothing is downloaded; save it, and give its path")
        return self.read([os.path.join(folder, text) for folder in self.folders])

    def read(self, paths: list[str]) -> File:
        """The one file that `paths` lead to. No answer depends on whether an outside one exists."""
        _require_path(paths[0])
        roots = [os.path.realpath(folder) for folder in self.folders + self.allowed]
        reals = dict.fromkeys(map(os.path.realpath, paths))
        inside = [real for real in reals if _is_under(real, roots)]
        found = [*filter(os.path.exists, inside)]
        if not found and len(inside) < len(reals):
            raise BadFile(_OUTSIDE)
        if len(found) > 1 and not os.path.samefile(*found):
            raise BadFile(f"it is both in this folder and in {self.folders[1]}; give its full path")
        return from_path((found or inside)[0], name=PurePath(paths[0]).name, encoding=self.encoding)


def _is_under(real: str, roots: list[str]) -> bool:
    # After a loop of links, `realpath` leaves the rest of a path unresolved.
    return os.path.realpath(real) == real and any(map(PurePath(real).is_relative_to, roots))


LOCAL = Opener(("",))  # for the user's own input
NO_PATHS = Opener()
NO_STRINGS = Opener(takes_urls=False)


def from_bytes(
    data: bytes, name: str = "", declared: str = "", encoding: str | None = None
) -> File:
    """The content decides the media type. The name, or a declared type, only tells texts apart.

    A text that is not UTF-8 is turned into that, from `encoding` if one is given.
    """
    if len(data) > FILE_BYTES:
        raise BadFile(_TOO_LARGE)
    found = next((kind for kind, (start, _) in _SIGNATURES.items() if re.match(start, data)), None)
    if found is None:
        found = declared or _BY_SUFFIX.get(PurePath(name).suffix.lower(), "text/plain")
        if found in _SIGNATURES:
            raise BadFile(f"its content is not {found}")
        if not _is_utf8(data):
            # What has a NUL is no Windows-1252, and is refused with no warning.
            data = Decoder(name or "a text", encoding, b"\0" not in data).feed(data, True)
            if not _is_utf8(data):
                raise BadFile(_NO_KIND)
            if len(data) > FILE_BYTES:
                raise BadFile(_TOO_LARGE)
        if not (found.startswith("text/") or found in _BY_SUFFIX.values()):
            found = "text/plain"
    suffix = next((suffix for suffix, kind in _BY_SUFFIX.items() if kind == found), "")
    return File(name or f"file{suffix}", found, data)


def sample(name: str, media_type: str, size: int) -> File:
    """A made-up file that passes for one of its media type."""
    _, start = _SIGNATURES.get(media_type, (None, b""))
    return from_bytes(start.ljust(min(size, FILE_BYTES + 1), b"a"), name, media_type)


def _is_utf8(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeError:
        return False


def from_url(url: str) -> File:
    head, comma, body = url[5:].partition(",")
    if not comma:
        raise BadFile("a data: URL has a comma before its content")
    if len(body) > 3 * FILE_BYTES:
        raise BadFile(_TOO_LARGE)
    declared, *parameters = head.split(";")
    try:
        data = unquote_to_bytes(body)
        if parameters and parameters[-1].strip().lower() == "base64":
            data = b"".join(data.split()).rstrip(b"=")
            data = b64decode(data + b"=" * (-len(data) % 4), validate=True)
    except ValueError:
        raise BadFile("its content is not properly encoded") from None
    name = next((unquote(each[5:]) for each in parameters if each.startswith("name=")), "")
    return from_bytes(data, _safe(name), _safe(declared.strip().lower()))


def to_url(file: File) -> str:
    """A `data:` URL that gives the same file, with its name."""
    return f"data:{file.media_type};name={quote(file.name, safe='')};base64,{file._base64}"


def from_path(path: str | os.PathLike[str], *, name: str = "", encoding: str | None = None) -> File:
    _require_path(os.fspath(path))
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # to open a pipe would wait for its writer
            raise BadFile("it is a folder" if os.path.isdir(path) else "it is not a regular file")
        if status.st_size > FILE_BYTES:
            raise BadFile(_TOO_LARGE)
        with open(path, "rb") as file:
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise BadFile(f"it cannot be read: {error.strerror}") from None
    return from_bytes(data, _safe(name or PurePath(path).name), encoding=encoding)


def _require_path(text: str) -> None:
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise BadFile("no path has such a character")


def _safe(text: str) -> str:
    """Without the lone surrogates that stand for bytes which are not UTF-8."""
    return text.encode(errors="replace").decode()
