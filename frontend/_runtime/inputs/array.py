"""A JSON array of inputs, read an item at a time."""

from __future__ import annotations

import json
import re
from codecs import getincrementaldecoder
from collections.abc import Iterator
from io import BufferedReader

from kernel._types import MAX_NESTING, NOT_TEXT, Opener, Type, mistake
from kernel.errors import InputError

from ..._compiler import INPUT_BYTES
from .cells import takes_lists
from .values import TOO_LARGE, BadLine, Item, Parser

_BLOCK = 1 << 16
_SLACK = 12  # characters: a fault this near the end may only be a token that is cut short
_SPACE = re.compile(r"[ \t\r\n]*")
_AFTER_ITEM = re.compile(r"[ \t\r\n,\]]")
_LIST_HINT = "\nhint: each item of the array is one input; for the whole of it, use --input-file"

# It only finds where an item ends, so numbers stay text.
_scan = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


class Array:
    def __init__(self, file: BufferedReader, type: Type, opener: Opener) -> None:
        self._file = file
        self._type = type
        self._opener = opener
        self._decode = getincrementaldecoder("utf-8-sig")("surrogateescape").decode
        self._text = ""  # what has been read, from line `_line` and column `_column` on
        self._line = self._column = 1
        self._at = 0

    def inputs(self) -> Iterator[Item]:
        parse = Parser(self._type, self._opener).parse
        for number, item in enumerate(self.units(), 1):
            try:
                data = item.encode(errors="surrogateescape")
                if len(data) > INPUT_BYTES:
                    raise InputError(TOO_LARGE)
                yield number, parse(data), len(data)
            except InputError as error:
                hint = _LIST_HINT * (takes_lists(self._type) and not item.startswith("["))
                yield BadLine(str(self._error(f"item {number}: {error}{hint}")), number)

    def units(self) -> Iterator[str]:
        """Yield the text of each item, with `_at` at its start."""
        self._next_mark()
        self._at += 1
        mark = self._next_mark()
        while mark != "]":
            length = self._item_length()
            yield self._text[self._at : self._at + length]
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

    def _next_mark(self) -> str:
        """Skip white space, and give the next character, or nothing at the end."""
        while True:
            self._at += len(_SPACE.match(self._text, self._at)[0])  # type: ignore[index]
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def _item_length(self) -> int:
        while True:
            try:
                end = _scan(self._text, self._at)[1]
            except RecursionError:
                raise self._error(f"the value is past the nesting limit of {MAX_NESTING}") from None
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
        self._line, self._column = self._position(self._at)
        self._text, self._at = self._text[self._at :], 0
        if (held := len(self._text)) > INPUT_BYTES:
            raise self._error(TOO_LARGE)
        data = self._file.read1(_BLOCK) if held < _BLOCK else self._file.read(held)
        self._text += self._decode(data, not data)
        return bool(data)

    def _position(self, at: int) -> tuple[int, int]:
        if lines := self._text.count("\n", 0, at):
            return self._line + lines, at - self._text.rfind("\n", 0, at)
        return self._line, self._column + at

    def _not_json(self, message: str, at: int) -> InputError:
        self._at = at
        if self._text.startswith("\0", at):
            return self._error(NOT_TEXT)
        why = mistake(json.JSONDecodeError(message, self._text, at))
        return self._error(f"not JSON: {why}")

    def _error(self, message: str) -> InputError:
        line, column = self._position(self._at)
        return InputError(f"line {line}, column {column}: {message}")
