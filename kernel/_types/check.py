"""Checking values that come from outside against a type."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any, TypeAlias, assert_never, cast

from . import model
from .file import NO_PATHS, NO_STRINGS, BadFile, File, Opener
from .model import BOOL, FILE, INT, JSON, NUMBER, STRING, UNIT, Json, List, Map, Record, Text, Type
from .notation import map_hint, preview, printable, show, show_path
from .objects import to_plain
from .sizes import EXACT, MAX_INT_BITS, normal_number

# A cache of each sum's result for each container. Without it, nested sums take exponential time.
# Under the key `Opener` it may have one, and under `File` the files that have been made.
# It has the key `Path` if the value is a function's result.
_Tried: TypeAlias = dict[object, Any]
_Check: TypeAlias = Callable[[Any, _Tried], Json]
_Path: TypeAlias = tuple[str | int, ...]

ABSENT = object()  # what is found in the place of a missing field


class Misfit(ValueError):
    """A value is not of its type. The text is made on demand: a sum discards most misfits."""

    def __init__(
        self, expected: Type | str, found: object, path: _Path = (), hint: str = ""
    ) -> None:
        self.expected = expected
        self.found = found
        self.path = path
        self.hint = hint

    def __str__(self) -> str:
        place = f"at {show_path(self.path)}: " if self.path else ""
        expected = self.expected if isinstance(self.expected, str) else show(self.expected)
        found = "no such field" if self.found is ABSENT else preview(self.found)
        hint = f"; {self.hint}" if self.hint else ""
        return f"{place}expected {expected}, found {found}{hint}"

    def within(self, step: str | int) -> Misfit:
        return Misfit(self.expected, self.found, (step, *self.path), self.hint)


class Unmet(Misfit):
    """A value has the right shape, but fails a condition."""


def checker(
    type: Type,
    on_drop: Callable[[str], None] | None = None,
    opener: Opener = NO_PATHS,
    *,
    is_result: bool = False,
) -> Callable[[object], Json]:
    """A function that returns a normalised copy of a value of `type`, or raises `Misfit`.

    Fields that the type does not name are left out, and `on_drop` gets the path of each.
    An object such as a dataclass or a date counts as its JSON form. `opener` makes the files.
    In a function's result, a path is its name wherever the type does not ask for a file.
    """
    check = _check(type)
    start: _Tried = {Path: True} if is_result else {}
    if model.holds_files(type):
        start[Opener] = opener
    if on_drop is None:
        return lambda value: check(value, start.copy())

    def check_and_report(value: object) -> Json:
        kept = check(value, start.copy())
        if kept != value:
            for path in _dropped(type, value, kept, ()):
                on_drop(show_path(path))
        return kept

    return check_and_report


def accepts(type: Type, value: object) -> bool:
    """Whether a value inside a program is of the type. There, no string is a file."""
    try:
        _check(type)(value, {Opener: NO_STRINGS})
    except Misfit:
        return False
    return True


@model.memoised
def _check(type: Type) -> _Check:
    match type:
        case Text() | model.Union():
            return _sum(type)
        case List():
            return _list(type)
        case model.Tuple():
            return _tuple(type)
        case Record():
            return _record(type)
        case model.Variable():
            return _json
        case Map():
            return _map(type)
        case model.Where():
            return _where(type)
        case model.Known(base):
            return _check(base)
        case model.Atom():
            return _ATOMS[type]
        case _:
            assert_never(type)


def _as_object(check: _Check, expected: Type, value: object, tried: _Tried) -> Json:
    """The last resort of each check, so that a plain value that fits pays nothing for it."""
    if Path in tried and isinstance(value, PurePath):
        return check(str(value), tried)
    is_object = _shape(value) is None and not isinstance(value, set | frozenset)  # has no order
    if is_object and _shape(plain := to_plain(value)) is not None:
        tried[id(plain), model.NEVER] = plain  # keeps alive the containers whose ids are in `tried`
        return check(plain, tried)
    raise Misfit(expected, value)


def _string(value: object, tried: _Tried) -> str:
    if type(value) is str and value.isascii():
        return value
    if not isinstance(value, str):
        return cast(str, _as_object(_string, STRING, value, tried))
    try:
        value.encode()
    except UnicodeEncodeError:
        raise Misfit("a string with no lone surrogate", value) from None
    return str.__str__(value)


def _bool(value: object, tried: _Tried) -> bool:
    if value is True or value is False:
        return value
    return cast(bool, _as_object(_bool, BOOL, value, tried))


def _unit(value: object, tried: _Tried) -> None:
    if value is not None:
        raise Misfit(UNIT, value)


def _number(value: object, tried: _Tried) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return cast(float, _as_object(_number, NUMBER, value, tried))
    try:
        return normal_number(int(value) if isinstance(value, int) else float(value))
    except OverflowError:
        raise Misfit("a finite number", value) from None


def _int(value: object, tried: _Tried) -> int:
    if type(value) is int and value.bit_length() <= MAX_INT_BITS:
        return value
    if isinstance(value, float) and EXACT <= abs(value) < math.inf:  # its last digits are lost
        raise Misfit("an int this large to be written with all its digits, and no point", value)
    if value.is_integer() if isinstance(value, float) else _shape(value) is NUMBER:
        return int(_number(value, tried))
    return cast(int, _as_object(_int, INT, value, tried))


def _file(value: object, tried: _Tried) -> File:
    try:
        return cast(Opener, tried.get(Opener, NO_PATHS)).open(value, tried.setdefault(File, {}))
    except BadFile as why:
        raise Unmet(FILE, str(value) if isinstance(value, Path) else value, hint=str(why)) from None


def _json(value: Any, tried: _Tried, depth_left: int = model.MAX_NESTING) -> Json:
    shape = _shape(value)
    if shape is None or shape is Path:
        return _as_object(partial(_json, depth_left=depth_left), JSON, value, tried)
    if shape is not Record and shape is not List:
        return _ATOMS[shape](value, tried)
    if not depth_left:
        raise Misfit(_TOO_DEEP, value)
    kept: Json = {} if shape is Record else [None] * len(value)
    for step, part in value.items() if shape is Record else enumerate(value):
        key = _key(step, tried) if shape is Record else step
        try:
            kept[key] = _json(part, tried, depth_left - 1)
        except Misfit as misfit:
            raise (misfit if misfit.expected is _TOO_DEEP else misfit.within(key)) from None
    return kept


def _key(key: object, tried: _Tried) -> str:
    if not isinstance(key, str | PurePath):
        raise Misfit("a string as a key", key)
    return _string(key, tried)


_TOO_DEEP = f"json within the nesting limit of {model.MAX_NESTING}"
_ATOMS: dict[object, _Check] = {
    STRING: _string,
    BOOL: _bool,
    UNIT: _unit,
    NUMBER: _number,
    INT: _int,
    JSON: _json,
    FILE: _file,
}
_SHAPES: dict[type, object] = {
    str: STRING,
    bool: BOOL,
    int: NUMBER,
    float: NUMBER,
    type(None): UNIT,
    list: List,
    tuple: List,
    dict: Record,
    File: FILE,
    Path: Path,
}


def _shape(value: object) -> object:
    """Which of JSON's six kinds of value this is, or that it is a file or a path."""
    for base in type(value).__mro__:
        if base in _SHAPES:
            return _SHAPES[base]
    return None


def _list(type: List) -> _Check:
    check_item = _check(type.item)

    def check(value: object, tried: _Tried) -> Json:
        if not isinstance(value, (list, tuple)):
            return _as_object(check, type, value, tried)
        kept: list[Json] = []
        try:
            for item in value:
                kept.append(check_item(item, tried))
        except Misfit as misfit:
            raise misfit.within(len(kept)) from None
        return kept

    return check


def _tuple(type: model.Tuple) -> _Check:
    checks = tuple(map(_check, type.items))

    def check(value: object, tried: _Tried) -> Json:
        if not isinstance(value, (list, tuple)) or len(value) != len(checks):
            return _as_object(check, type, value, tried)
        kept: list[Json] = []
        try:
            for index, check_item in enumerate(checks):
                kept.append(check_item(value[index], tried))
        except Misfit as misfit:
            raise misfit.within(len(kept)) from None
        return kept

    return check


def _record(type: Record) -> _Check:
    fields = [(field.name, field.optional, _check(field.type), field.type) for field in type.fields]
    hint = map_hint(type)

    def check(value: object, tried: _Tried) -> Json:
        if not isinstance(value, dict) or value.__class__ is File:
            return _as_object(check, type, value, tried)
        kept = {}
        try:
            for name, optional, check_field, expected in fields:
                part = value.get(name)
                if check_field is _string and part.__class__ is str and part.isascii():
                    kept[name] = part  # the commonest case, without the cost of a call
                    continue
                if part is None:
                    if optional:
                        continue
                    if name not in value:
                        raise Misfit(expected, ABSENT, hint=hint)
                kept[name] = check_field(part, tried)
        except Misfit as misfit:
            raise misfit.within(name) from None
        return kept

    return check


def _map(type: Map) -> _Check:
    check_value = _check(type.value)

    def check(value: object, tried: _Tried) -> Json:
        if not isinstance(value, dict) or value.__class__ is File:
            return _as_object(check, type, value, tried)
        kept = {}
        for given, part in value.items():
            key = _key(given, tried)
            try:
                kept[key] = check_value(part, tried)
            except Misfit as misfit:
                raise misfit.within(key) from None
        return kept

    return check


def _where(type: model.Where) -> _Check:
    check_base, holds = _check(type.base), type.condition.holds
    trim = None if type.subject is model.unwrapped(type) else _check(type.subject)
    # Not `show(type)`, which would clip the condition off a long record.
    noun = show(type.subject) if isinstance(type.subject, model.Atom) else "a value"
    expected = f"{noun} where {printable(type.condition.explained)}"
    if type is model.DATE:
        expected = "a date that exists, as YYYY-MM-DD"

    def check(value: object, tried: _Tried) -> Json:
        kept = check_base(value, tried)
        if not holds(trim(kept, {Opener: NO_STRINGS}) if trim else kept):
            raise Unmet(expected, kept)
        return kept

    return check


def _sum(type: Type) -> _Check:
    texts = {
        option.value: option.value for option in model.options(type) if isinstance(option, Text)
    }
    candidates: dict[object, list[_Check]] = {}
    for option in model.options(type):
        if not isinstance(option, Text):
            for shape in _shapes_of(option):
                candidates.setdefault(shape, []).append(_check(option))

    def check(value: object, tried: _Tried) -> Json:
        if isinstance(value, str) and value in texts:
            return texts[value]
        checks = candidates.get(_shape(value))
        if checks is None:
            return _as_object(check, type, value, tried)
        if len(checks) == 1:
            return checks[0](value, tried)
        key = id(value), type
        if key not in tried:
            tried[key] = _keep_most(checks, value, tried) or Misfit(type, value)
        if isinstance(outcome := tried[key], Misfit):
            raise Misfit(outcome.expected, outcome.found, outcome.path, outcome.hint)
        return outcome[0]

    return check


def _shapes_of(type: Type) -> set[object]:
    """What `_shape` can say of the values of a type."""
    found: set[object] = set()
    for shape in model.shapes(type):
        if shape is JSON or isinstance(shape, model.Variable):
            found.update(_SHAPES.values())
        elif shape is FILE:
            found.update((FILE, Path, STRING))
        else:
            kinds = {List: List, model.Tuple: List, Record: Record, Map: Record, Text: STRING}
            found.add(NUMBER if shape is INT else kinds.get(shape.__class__, shape))
    return found


def _keep_most(checks: list[_Check], value: object, tried: _Tried) -> list[Json] | Misfit | None:
    """Return `[the result that keeps most]`, or else the only plausible alternative's misfit."""
    results = []
    misfits = []
    for check in checks:
        try:
            kept = check(value, tried)
        except Misfit as misfit:
            is_wrong_tag = isinstance(misfit.expected, Text) and len(misfit.path) == 1
            if (misfit.path and not is_wrong_tag) or isinstance(misfit, Unmet):
                misfits.append(misfit.with_traceback(None))
        else:
            if kept == value:
                return [kept]
            results.append(kept)
    if results:
        return [max(results, key=_size)]
    return misfits[0] if len(misfits) == 1 else None


def _size(value: Json) -> int:
    if isinstance(value, dict):
        return 1 + sum(map(_size, value.values()))
    return 1 + sum(map(_size, value)) if isinstance(value, list) else 1


def _dropped(type: Type, value: Any, kept: Json, path: _Path) -> Iterator[_Path]:
    """Yield the paths of the fields of `value` that `kept` lacks, except null optional ones."""
    if not isinstance(value, dict | list | tuple):
        value = to_plain(value)  # the check has read it so
    if isinstance(kept, list):
        inner = model.union(part for option in model.shapes(type) for part in model.parts(option))
        for index, item in enumerate(kept):
            if item != value[index]:
                yield from _dropped(inner, value[index], item, (*path, index))
    elif kept.__class__ is dict:  # not a file
        named = _named(type)
        rest = model.union(shape.value for shape in model.shapes(type) if isinstance(shape, Map))
        for name, part in value.items():
            if name not in kept:
                if part is not None or name not in named:
                    yield (*path, name)
            elif kept[name] != part:
                yield from _dropped(named.get(name, rest), part, kept[name], (*path, name))


@model.memoised
def _named(type: Type) -> dict[str, Type]:
    named: dict[str, Type] = {}
    for option in model.shapes(type):
        for field in option.fields if isinstance(option, Record) else ():
            named[field.name] = model.union((named.get(field.name, field.type), field.type))
    return named
