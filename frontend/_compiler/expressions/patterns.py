"""The regular expressions of `matches`: running one, and making up a text that it matches.

A pattern means what it does in Python's `re`, but RE2 runs it, in time linear in the text. The two
read the same pattern differently, so RE2 gets a translation in which each class is spelt out.
"""

from __future__ import annotations

import re
import string
import sys
import warnings
from array import array
from functools import cache, lru_cache
from importlib import import_module
from random import Random
from typing import Any

_parser = import_module("re._parser")  # `re` has no public way to read a pattern

_ALPHABET = string.ascii_letters + string.digits + " .,-_@:/"
_LONGEST = 2_000
_MEMORY = 64 << 20  # enough for `\w{1,1000}`
_CASED = 0x20000  # no later character has a case
_CATEGORIES = {
    items[0][1]: escape for escape, (kind, items) in _parser.CATEGORIES.items() if str(kind) == "IN"
}
_ANCHORS = {  # each in RE2's syntax, and the flag that changes its meaning
    "AT_BEGINNING_STRING": (r"\A", 0),
    "AT_END_STRING": (r"\z", 0),
    "AT_BEGINNING": ("^", re.MULTILINE),
    "AT_END": ("(?m:$)", re.MULTILINE),
    "AT_BOUNDARY": (r"\b", re.ASCII),
    "AT_NON_BOUNDARY": (r"\B", re.ASCII),
}


class TooHard(ValueError):
    """A pattern cannot run in linear time. The arguments are what it has, and a hint."""


def matches(text: str, pattern: str) -> bool:
    program, flags = compiled(pattern)
    return program.fullmatch(_framed(text, flags).encode(errors="surrogatepass")) is not None


@lru_cache(maxsize=128)
def compiled(pattern: str) -> tuple[Any, int]:
    """RE2's program for a pattern, and the pattern's flags. Raises `ValueError`."""
    re2 = import_module("re2")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY
    try:
        steps = _parsed(pattern)
        flags = steps.state.flags
        source = "(?m)" * bool(flags & re.MULTILINE) + _translated(steps, flags, flags)
        return re2.compile(source.encode(), options), flags
    except (re.error, OverflowError) as failure:
        raise ValueError(str(failure)) from None
    except RecursionError:
        raise ValueError("its groups nest too deeply") from None
    except re2.error:
        hint = "counts may reach 1000, and nested ones multiply: use `+` or `*`, and test `length`"
        raise TooHard("so many repeats", hint) from None


def _parsed(pattern: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of what `[[` may mean one day
        return _parser.parse(pattern)


def _framed(text: str, flags: int) -> str:
    r"""Put each character between two bytes, which are all that RE2's anchors see of it.

    RE2's `\b` knows only ASCII letters, and it has no `$` that holds before a final line end.
    """
    is_word = re.compile(r"\w", flags).match
    frames = {ord(char): f"w{char}w" if is_word(char) else f" {char} " for char in set(text)}
    if flags & re.MULTILINE:
        frames[ord("\n")] = "\n\n\n"
    return text.removesuffix("\n").translate(frames) + "\n\n\n" * text.endswith("\n")


def _translated(steps: Any, flags: int, outer_flags: int) -> str:
    """Parsed steps in RE2's syntax, for a framed text."""
    parts = []
    for kind, argument in steps:
        match str(kind), argument:
            case "LITERAL", code if not flags & re.IGNORECASE:
                parts.append(rf"\C\x{{{code:x}}}\C")
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN" as name, _:
                end = _CASED if name == "LITERAL" and argument < _CASED else sys.maxunicode + 1
                parts.append(rf"\C{_spelt_out(_class(name, argument), flags, end)}\C")
            case "BRANCH", (_, branches):
                either = "|".join(_translated(branch, flags, outer_flags) for branch in branches)
                parts.append(f"(?:{either})")
            case "SUBPATTERN", (_, added, removed, inner):
                kept = flags & ~(re.ASCII | re.UNICODE) if added & _parser.TYPE_FLAGS else flags
                parts.append(_translated(inner, (kept | added) & ~removed, outer_flags))
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                counts = f"{least},{'' if most is _parser.MAXREPEAT else most}"
                parts.append(f"(?:{_translated(inner, flags, outer_flags)}){{{counts}}}")
            case "AT", anchor:
                spelling, flag = _ANCHORS[str(anchor)]
                if (flags ^ outer_flags) & flag:
                    hint = "set the flag for the whole pattern, as in `(?m)` or `(?a)`"
                    raise TooHard("an anchor under a flag of its group", hint)
                parts.append(spelling)
            case "ASSERT" | "ASSERT_NOT" | "FAILURE", _:
                hint = "join several tests, as in `matches(s, a) and not matches(s, b)`"
                raise TooHard("a look-ahead or look-behind", hint)
            case "GROUPREF" | "GROUPREF_EXISTS", _:
                hint = "list the alternatives with `|`, or compare the parts that `split` gives"
                raise TooHard("a back-reference", hint)
            case _:
                hint = "use a plain group or repeat, which is as fast"
                raise TooHard("an atomic group or possessive repeat", hint)
    return "".join(parts)


def _class(kind: str, argument: Any) -> str:
    """A step that takes one character, in Python's syntax."""
    if kind == "ANY":
        return "."
    items = argument if kind == "IN" else [("LITERAL", argument)]
    return f"[{'^' * (kind == 'NOT_LITERAL')}{''.join(_item(str(k), part) for k, part in items)}]"


def _item(kind: str, part: Any) -> str:
    match kind:
        case "LITERAL":
            return rf"\U{part:08x}"
        case "RANGE":
            return rf"\U{part[0]:08x}-\U{part[1]:08x}"
    return "^" if kind == "NEGATE" else str(_CATEGORIES[part])


@lru_cache(maxsize=1024)
def _spelt_out(source: str, flags: int, end: int) -> str:
    """The ranges of the characters before `end` that Python finds in a class."""
    runs = re.compile(f"{source}+", flags).finditer(_characters(), 0, end)
    ranges = "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)
    return f"[{ranges}]" if ranges else r"[^\s\S]"


@cache
def _characters() -> str:
    codes = range(sys.maxunicode + 1)
    return array("I", codes).tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")


def text_matching(pattern: str, rng: Random) -> str:
    """A text that probably matches. Anchors and flags are ignored."""
    left = _LONGEST

    def write(steps: Any) -> str:
        return "".join([step(str(kind), argument) for kind, argument in steps])

    def step(kind: str, argument: Any) -> str:
        nonlocal left
        match kind:
            case "LITERAL":
                return chr(argument)
            case "NOT_LITERAL" | "ANY" | "IN":
                return rng.choice(_samples(_class(kind, argument)))
            case "BRANCH":
                return write(rng.choice(argument[1]))
            case "SUBPATTERN":
                return write(argument[-1])
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, steps = argument
                count = min(rng.randint(least, min(most, least + 3)), left)
                left -= count
                return "".join([write(steps) for _ in range(count)])
        return ""

    return write(_parsed(pattern))


@lru_cache(maxsize=1024)
def _samples(source: str) -> list[str]:
    """Some characters of a class: plain ones, if it has any."""
    find = re.compile(source).findall
    found = find(_ALPHABET) or find("é") or find(_characters())
    return [char for char in found if not "\ud800" <= char <= "\udfff"][:256] or [""]
