"""The regular expressions of `matches`: checking one, and making up a text that it matches."""

from __future__ import annotations

import re
import string
import warnings
from functools import lru_cache
from importlib import import_module
from random import Random
from typing import Any

import attrs

_parser = import_module("re._parser")  # `re` has no public way to read a pattern

_ALPHABET = string.ascii_letters + string.digits + " .,-_@:/"
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_LONGEST = 2_000


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    with warnings.catch_warnings(action="ignore"):  # of what `[[` may mean one day
        return re.compile(pattern)


def matches(text: str, pattern: str) -> bool:
    return _compiled(pattern).fullmatch(text) is not None


def fault_of(pattern: str) -> str:
    """Why this is no pattern. Empty if it is one."""
    try:
        _compiled(pattern)
    except (re.error, OverflowError, ValueError) as failure:
        return str(failure)
    except RecursionError:
        return "its groups nest too deeply"
    return ""


def text_matching(pattern: str, rng: Random) -> str:
    """A text that probably matches. Anchors, look-arounds and back-references are ignored."""
    with warnings.catch_warnings(action="ignore"):
        return _Writer(rng).write(_parser.parse(pattern))


@attrs.define
class _Writer:
    _rng: Random
    _left: int = _LONGEST

    def write(self, steps: Any) -> str:
        return "".join([self._step(str(kind), argument) for kind, argument in steps])

    def _step(self, kind: str, argument: Any) -> str:
        rng = self._rng
        match kind:
            case "LITERAL":
                return chr(argument)
            case "ANY" | "NOT_LITERAL":
                return rng.choice([c for c in string.ascii_lowercase if ord(c) != argument])
            case "IN":
                members = "".join(_members(str(kind), part) for kind, part in argument)
                if str(argument[0][0]) == "NEGATE":
                    members = "".join(char for char in _ALPHABET if char not in members)
                return rng.choice(members or "é")
            case "BRANCH":
                return self.write(rng.choice(argument[1]))
            case "SUBPATTERN":
                return self.write(argument[-1])
            case "ATOMIC_GROUP":
                return self.write(argument)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, steps = argument
                count = min(rng.randint(least, min(most, least + 3)), self._left)
                self._left -= count
                return "".join([self.write(steps) for _ in range(count)])
        return ""


def _members(kind: str, part: Any) -> str:
    """Some of the characters that one item of a class allows."""
    match kind:
        case "LITERAL":
            return chr(part)
        case "RANGE":
            return "".join(map(chr, range(part[0], min(part[1], part[0] + 255) + 1)))
        case "CATEGORY":
            name = str(part)
            test = _CATEGORIES[name.rpartition("_")[2]]
            return "".join(char for char in _ALPHABET if matches(char, test) != ("_NOT_" in name))
    return ""
