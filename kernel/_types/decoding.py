"""Turns text, as people save it, into UTF-8."""

from __future__ import annotations

import codecs
import logging
from collections.abc import Callable

import attrs

NOT_TEXT = (
    "this is not text that can be read; save it as UTF-8, or name its encoding with --encoding"
)

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),  # UTF-32's begins so
}
_WINDOWS = "cp1252"
_MESS = 0.7  # the library's own limit refuses a short line such as "£25"
_LONG = 1 << 20  # a line is held back no further

codecs.register_error("plumb.nul", lambda error: ("\0", getattr(error, "end", 0)))


@attrs.define(eq=False, repr=False)
class Decoder:
    """Takes bytes in any pieces. A line that it cannot read comes out with a NUL, or not as UTF-8.

    A byte-order mark decides, or else `encoding`, or else the first line that is not ASCII, however
    late that comes. So nothing is read twice, and no line depends on a guess made without it.
    """

    _name: str | None  # for the warning
    _encoding: str | None = None
    _guesses: bool = True  # JSON is never Windows-1252
    _convert: Callable[[bytes, bool], bytes] | None = None
    _held: bytes = b""
    _has_begun: bool = False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        data, self._held = self._held + data, b""
        if not self._has_begun:
            if not is_last and any(mark.startswith(data) for mark in _MARKS):
                self._held = data
                return b""
            self._has_begun = True
            marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
            if encoding := marked or self._encoding or (None if self._guesses else "utf-8"):
                self._convert = _converter(encoding)
        if self._convert in (None, _from_windows) and not is_last:
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            if len(data) - end < _LONG and not data[end:].isascii():
                data, self._held = data[:end], data[end:]
        if self._convert is None and not data.isascii():
            self._convert = self._guess([line for line in data.splitlines() if not line.isascii()])
        return data if self._convert is None else self._convert(data, is_last)

    def _guess(self, lines: list[bytes]) -> Callable[[bytes, bool], bytes]:
        if _is_utf8(lines[0]):
            return _converter("utf-8")
        from charset_normalizer import from_bytes

        if not from_bytes(b"\n".join(lines), threshold=_MESS, cp_isolation=[_WINDOWS]):
            return _converter("utf-8")
        if self._name is not None:
            message = "%s is read as Windows-1252; if that is wrong, give --encoding"
            logging.getLogger("plumb").warning(message, self._name)
        return _from_windows


def _converter(encoding: str) -> Callable[[bytes, bool], bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        return lambda data, is_last: data
    decode = codecs.getincrementaldecoder(encoding)("plumb.nul").decode

    def convert(data: bytes, is_last: bool) -> bytes:
        try:
            return decode(data, is_last).encode()
        except UnicodeError:  # "utf-16" needs a byte-order mark, whatever the handler
            return b"\0"

    return convert


def _from_windows(data: bytes, is_last: bool) -> bytes:
    """A line of UTF-8 among these would decode too, to nonsense."""
    lines = data.splitlines(keepends=True)
    checked = (line if line.isascii() or not _is_utf8(line) else b"\0" + line for line in lines)
    return b"".join(checked).decode(_WINDOWS, "plumb.nul").encode()


def _is_utf8(line: bytes) -> bool:
    try:
        codecs.utf_8_decode(line, "strict", len(line) < _LONG)  # a long one may be cut short
    except UnicodeError:
        return False
    return True
