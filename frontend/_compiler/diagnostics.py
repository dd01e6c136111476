"""What the compiler says about a program, and where."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import attrs

_BEFORE_CARET = 60
_EXCERPT = 120
_PROSE = 1000


@attrs.frozen(eq=False)
class Source:
    file: str
    text: str = attrs.field(repr=False)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]


@attrs.frozen
class Span:
    """The characters `source.text[start:end]`. Lines and columns count from 1."""

    source: Source
    start: int
    end: int

    @property
    def file(self) -> str:
        return self.source.file

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def where(self) -> str:
        """`FILE:LINE`, as messages at run time give it."""
        return f"{self.file}:{self.line}"

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)


@attrs.frozen
class Diagnostic:
    """An error or a warning about a program, as `severity` says.

    `code` names its kind, `message` says what is wrong, and `hint` may say what to do. `span` is
    the place in the source, with `file`, and `line` and `column`, which count from 1.
    """

    code: str
    message: str
    span: Span
    hint: str = ""
    severity: Literal["error", "warning"] = "error"

    def render(self) -> str:
        """The text that `plumb check` prints, with the source line. It reads no file."""
        span = self.span
        margin = " " * len(str(span.line))
        excerpt, carets = _excerpt(span)
        place = printable(f"{span.file}:{span.line}:{span.column}")
        lines = [
            f"{place}: {self.severity}[{self.code}]: {_prose(self.message)}",
            f" {span.line} | {excerpt}".rstrip(),
            f" {margin} | {carets}",
        ]
        for number, line in enumerate(self.hint.split("\n") if self.hint else ()):
            lines.append(f" {margin} {'       ' if number else '= hint:'} {_prose(line)}")
        return "\n".join(lines)


class CompileError(Exception):
    """The program does not compile. `diagnostics` holds every reason, in source order."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(
            sorted(dict.fromkeys(diagnostics), key=lambda d: (d.span.file, d.span.start))
        )
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render() for diagnostic in self.diagnostics)


def as_json(diagnostic: Diagnostic) -> dict[str, str | int]:
    span = diagnostic.span
    return {
        "file": span.file.encode(errors="surrogateescape").decode(errors="replace"),
        "line": span.line,
        "column": span.column,
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        "hint": diagnostic.hint,
    }


def error(code: str, message: str, span: Span, hint: str = "") -> CompileError:
    """The exception for one error: `raise error(...)`."""
    return CompileError([Diagnostic(code, message, span, hint)])


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to `word`, or "" if none is near."""
    from difflib import get_close_matches

    # Matching is quadratic in a word's length, and slips show in its first letters.
    spellings = {choice[:64].casefold(): choice for choice in choices if choice != word}
    nearest = get_close_matches(word[:64].casefold(), spellings, n=1)
    return f"did you mean `{spellings[nearest[0]]}`?" if nearest else ""


def _excerpt(span: Span) -> tuple[str, str]:
    """The span's first line, cut to fit a terminal, and carets to go under it."""
    text, line_start = span.source.text, span.start - span.column + 1
    start = max(line_start, span.start - _BEFORE_CARET)
    line = text[start : start + _EXCERPT + 1].partition("\n")[0].removesuffix("\r")
    shown, first, last = line[:_EXCERPT], span.start - start, span.end - start
    before = ("..." if start > line_start else "") + printable(shown[:first])
    marked = printable(shown[first:last])
    after = printable(shown[last:]) + ("..." if shown != line else "")
    return before + marked + after, " " * columns(before) + "^" * max(1, columns(marked))


def _prose(text: str) -> str:
    return printable(text if len(text) <= _PROSE else text[:_PROSE] + "...")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", "    "))


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
