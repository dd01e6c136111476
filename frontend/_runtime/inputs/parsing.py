"""Cuts bytes into inputs, as lines or as the items of a JSON array, and parses each."""

from __future__ import annotations

import json
import logging
import math
import re
from codecs import BOM_UTF8, getincrementaldecoder
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedReader
from typing import Any, TypeAlias

import attrs
import msgspec

from kernel import _types as types
from kernel._types import NOT_TEXT, Misfit, Opener, Type
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .cells import takes_lists, takes_text

TOO_LARGE = "the value is past the limit of 64 MiB for one input"
_TOO_DEEP = f"the value is past the nesting limit of {types.MAX_NESTING}"
_ONLY_CR = "the lines end in a carriage return alone; save the input with LF or CRLF line ends"
VALUE_HINT = "only a !string program takes plain text"
_LINE_HINT = "each line is one JSON value; use --text for plain text, or --input-file for one value"
_LIST_HINT = "\nhint: each item of the array is one input; for the whole of it, use --input-file"
_INDENTED = "`jq -c .` puts each indented value on one line, and `jq -c '.[]'` each item of a list"

_BLOCK = 1 << 16
_SLACK = 12  # characters: a fault this near the end may only be a token that is cut short
_MARK = re.compile(r"[^ \t\r\n]")
_AFTER_ITEM = re.compile(r"[ \t\r\n,\]]")

_decode = msgspec.json.Decoder().decode
# It only finds where an item ends, so numbers stay text.
_scan = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


class BadLine(InputError):
    """What stands at `line` is no input. With `ends_file`, nor can the rest of its file be read."""

    def __init__(self, message: str, line: int = 0, *, ends_file: bool = False) -> None:
        super().__init__(message)
        self.line, self.ends_file = line, ends_file
        self.outputs: list[Any] = []  # those before it, when it ends a replay


@attrs.frozen
class Chunk:
    """Inputs that arrived together, and the line that each was on."""

    values: list[Any]
    lines: Sequence[int]


Piece: TypeAlias = Chunk | BadLine


@attrs.define
class Item:
    """An input that is found, and not yet parsed: to count inputs is cheap, and reads no others.

    Call `parse` before taking the next item. If it raises `InputError`, this input is bad. If the
    iterator does, the rest of the file cannot be read.
    """

    line: int
    size: int
    parse: Callable[[], Any]


def in_chunks(items: Iterable[Item | Piece], most: float = 0) -> Iterator[Piece]:
    """Parse inputs into chunks of about `most` bytes. A source of whole pieces passes as it is."""
    values, lines, size, last = [], [], 0, 0
    try:
        for item in items:
            if not isinstance(item, Item):
                yield item
                continue
            size, last, bad = size + item.size, item.line, []
            try:
                values.append(item.parse())
                lines.append(item.line)
            except InputError as error:
                bad = [BadLine(str(error), item.line)]
            if bad or size >= most:
                yield Chunk(values, lines)
                yield from bad
                values, lines, size = [], [], 0
    except InputError as error:
        yield Chunk(values, lines)
        yield BadLine(str(error), last + 1, ends_file=True)
    else:
        yield Chunk(values, lines)


class Parser:
    """Makes one input from its bytes, or raises `InputError`."""

    def __init__(self, type: Type, opener: Opener, *, plain: bool = False, hint: str = "") -> None:
        self._opener = opener
        self._type = type
        self._hint = hint
        self._decode: Callable[[bytes], Any] = _decode_text if plain else _decode
        self._check = types.checker(type, self._warn, opener)
        self._warned = False

    def parse(self, data: bytes, where: str) -> Any:
        try:
            if len(data) <= INPUT_BYTES:
                return self._check(self._decode(data))
            problem = TOO_LARGE
        except Misfit as misfit:
            problem = str(misfit)
        except RecursionError:
            problem = _TOO_DEEP
        except UnicodeError:
            problem = NOT_TEXT
        except msgspec.DecodeError as error:
            problem = self._not_json(data, error)
        raise InputError(f"{where}: {problem}")

    def parse_all(self, lines: list[bytes]) -> list[Any] | None:
        """Parse many JSON lines quickly, or return None if one is blank or bad."""
        with suppress(ValueError, RecursionError):
            if self._decode is _decode and len(lines[0]) <= INPUT_BYTES:  # only it spans reads
                return list(map(self._check, map(_decode, lines)))
        return None

    def _not_json(self, data: bytes, error: msgspec.DecodeError) -> str:
        try:
            found = types.preview(_decode_text(data))
        except UnicodeError:
            return NOT_TEXT
        why = str(error).removeprefix("JSON is malformed: ")
        try:
            if not isinstance(error, msgspec.ValidationError):  # a number that is out of range
                types.parse_json(data)
        except (types.NotJson, Misfit) as plainer:
            why = str(plainer)
        except (ValueError, RecursionError):  # a different fault: keep the first message
            pass
        hint = f"{self._hint}\nhint: {_INDENTED}" if data.strip() in (b"[", b"{") else self._hint
        problem = f"expected {types.show(self._type)}, but {found} is not JSON: {why}"
        return f"{problem}\nhint: {hint}" if hint else problem

    def _warn(self, path: str) -> None:
        if not self._warned:
            self._warned = True
            # This is faster, as it does not look for what it drops.
            self._check = types.checker(self._type, None, self._opener)
            warn_of_dropped(path)


def warn_of_dropped(example: str) -> None:
    message = "input fields that the type does not name are dropped, such as %s"
    logging.getLogger("plumb").warning(message, example)


def _decode_text(data: bytes) -> str:
    if b"\0" in data:  # UTF-16 without a byte-order mark decodes, to nonsense
        raise UnicodeError
    return data.decode()


class Splitter:
    """Makes one input from each line that is not blank, from bytes that come in any pieces."""

    def __init__(self, type: Type, text: bool, opener: Opener) -> None:
        hint = VALUE_HINT if text else _LINE_HINT
        self._parser = Parser(type, opener, plain=text and takes_text(type), hint=hint)
        self._unfinished = bytearray()
        self._is_skipping = False  # the rest of a line that is too long
        self._count = 0  # of the lines so far

    def feed(self, data: bytes, is_last: bool) -> Iterator[Piece]:
        """Gives a chunk if the bytes end any line, even a blank one."""
        if not (lines := self._split(data, is_last)):
            return
        numbers = range(self._count + 1, self._count + 1 + len(lines))
        self._count += len(lines)
        if values := self._parser.parse_all(lines):
            yield Chunk(values, numbers)
        else:
            yield from in_chunks(self._items(numbers, lines), math.inf)

    def read(self, read: Callable[[int], bytes]) -> Iterator[Piece]:
        while data := read(4 * _BLOCK):
            yield from self.feed(data, False)
        yield from self.feed(b"", True)

    def _items(self, numbers: range, lines: list[bytes]) -> Iterator[Item]:
        for number, line in zip(numbers, lines, strict=True):
            if line and not line.isspace():
                yield Item(number, len(line), partial(self._parser.parse, line, f"line {number}"))

    def _split(self, data: bytes, is_last: bool) -> list[bytes]:
        """The lines that the bytes end. One that passes the limit comes at once, cut short."""
        if self._is_skipping:
            _, newline, data = data.partition(b"\n")
            self._is_skipping = not newline
        whole, newline, rest = data.rpartition(b"\n")
        if is_last and (self._unfinished or rest):
            if not (self._count or newline) and b"\r" in (self._unfinished + rest).strip():
                raise BadLine(f"line 1: {_ONLY_CR}", 1, ends_file=True)
            whole, newline, rest = data, b"\n", b""
        lines = []
        if newline:  # files that were joined have a byte-order mark where each began
            data = b"".join([b"\n", self._unfinished, whole, b"\n"])
            lines = data.replace(b"\n" + BOM_UTF8, b"\n").replace(b"\r\n", b"\n").split(b"\n")[1:-1]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > INPUT_BYTES + len(b"\r"):
            lines.append(b"".join([self._unfinished, b"..."]))
            self._unfinished, self._is_skipping = bytearray(), True
        return lines


class Array:
    """A JSON array of inputs, read an item at a time."""

    def __init__(self, file: BufferedReader, type: Type, opener: Opener) -> None:
        self._file = file
        self._parser, self._takes_lists = Parser(type, opener), takes_lists(type)
        self._decode = getincrementaldecoder("utf-8-sig")("surrogateescape").decode
        self._text = ""  # what has been read, from line `_line` and column `_column` on
        self._line = self._column = 1
        self._at = 0

    def items(self) -> Iterator[Item]:
        self._next_mark()
        self._at += 1
        mark, number = self._next_mark(), 0
        while mark != "]":
            length, number = self._item_length(), number + 1
            data = self._text[self._at : self._at + length].encode(errors="surrogateescape")
            yield Item(number, length, partial(self._parse, data, number))
            self._at += length
            if (mark := self._next_mark()) == ",":
                self._at += 1
                if self._next_mark() == "]":
                    raise self._error("not JSON: JSON has no comma after the last item")
            elif mark != "]":
                raise self._not_json("Expecting ',' or ']'", self._at)
        self._at += 1
        if self._next_mark():
            raise self._error("more follows the array; JSON Lines go in a file named .jsonl")

    def _parse(self, data: bytes, number: int) -> Any:
        try:
            return self._parser.parse(data, f"item {number}")
        except InputError as error:
            hint = _LIST_HINT * (self._takes_lists and not data.startswith(b"["))
            raise self._error(f"{error}{hint}") from None

    def _next_mark(self) -> str:
        """Skip white space, and give the next character, or nothing at the end."""
        while not (mark := _MARK.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read() and not self._text:
                return ""
        self._at = mark.start()
        return mark[0]

    def _item_length(self) -> int:
        while True:
            try:
                end = _scan(self._text, self._at)[1]
            except RecursionError:
                raise self._error(_TOO_DEEP) from None
            except json.JSONDecodeError as error:
                offset = error.pos - self._at
                is_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not (is_cut and self._read()):
                    raise self._not_json(error.msg, self._at + offset) from None
            else:
                length = end - self._at
                is_whole = _AFTER_ITEM.match(self._text, end) or not self._is_near_end(end)
                if is_whole or not self._read():
                    return length

    def _is_near_end(self, at: int) -> bool:
        return len(self._text) - at < _SLACK

    def _read(self) -> bool:
        """Drop what is before `_at`, and read on. A long item is read in steps that double."""
        self._line, self._column = self._position()
        self._text, self._at = self._text[self._at :], 0
        if (held := len(self._text)) > INPUT_BYTES:
            raise self._error(TOO_LARGE)
        data = self._file.read1(_BLOCK) if held < _BLOCK else self._file.read(held)
        self._text += self._decode(data, not data)
        return bool(data)

    def _position(self) -> tuple[int, int]:
        if lines := self._text.count("\n", 0, self._at):
            return self._line + lines, self._at - self._text.rfind("\n", 0, self._at)
        return self._line, self._column + self._at

    def _not_json(self, message: str, at: int) -> InputError:
        self._at, why = at, types.mistake(json.JSONDecodeError(message, self._text, at))
        return self._error(NOT_TEXT if self._text.startswith("\0", at) else f"not JSON: {why}")

    def _error(self, message: str) -> InputError:
        line, column = self._position()
        return InputError(f"line {line}, column {column}: {message}")
