"""Values made up from a type."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import assert_never

import attrs

from . import model
from .check import Misfit, accepts, checker
from .file import FILE_FIELDS, BadFile, File, sample
from .model import JSON, Atom, Field, Json, List, Map, Pins, Record, Text, Tuple, Type, Union, Where
from .notation import printable

_WORDS = ("amber", "brook", "cedar", "dune", "ember", "fern", "glade", "heath")
_LONGEST_STRING = 200_000
_LONGEST_LIST = 2_000
_TRIES = 60  # at one condition
_THOROUGH_TRIES = 2_000
_SPARE_TRIES = 5_000  # for a whole value: nested conditions would multiply theirs


def make_value(
    type: Type, rng: Random, pins: Pins | None = None, favourites: Sequence[Json] = ()
) -> Json:
    """Make a random value of `type`, with the values that `pins` fix at their paths.

    Other parts are often drawn from `favourites`. Raises `Misfit` if it finds no such value.
    """
    return _Maker(rng, favourites).make(type, pins or {}, 0)


class _NotFound(Misfit):
    def __str__(self) -> str:
        assert isinstance(self.expected, Where)
        return f"no value was found that meets `{printable(self.expected.condition.explained)}`"


@model.memoised
def _example(type: Where) -> list[Json]:
    """A value alone in a list, or nothing. So whether a value is found does not hang on luck."""
    return _Maker(Random(0), ()).search(type, {}, 0, _THOROUGH_TRIES)


@attrs.define
class _Maker:
    rng: Random
    favourites: Sequence[Json]
    _spare: int = _SPARE_TRIES

    def make(self, type: Type, pins: Pins, depth: int) -> Json:
        """Make a value. Lists get shorter with `depth`, so that values stay small."""
        rng = self.rng
        if pins.keys() == {()}:
            return checker(type)(pins[()])
        steps, start = [path[0] for path in pins if path], pins.get((), "")
        names = [step for step in dict.fromkeys(steps) if isinstance(step, str)]
        least = max((step + 1 for step in steps if isinstance(step, int)), default=0)
        match type:
            case Atom("json") if names:
                return self.make(Record(tuple(Field(name, JSON) for name in names)), pins, depth)
            case Atom("json") if steps:
                return self.make(List(JSON) if least or depth % 2 else model.STRING, pins, depth)
            case Atom("string") if steps == [model.LENGTH] and isinstance(start, str):
                length = _length(pins, 0, 0, _LONGEST_STRING)
                return start.ljust(length, "a")[:length]
            case Atom("file"):
                return self._file(pins)
            case Atom() if not pins:
                return self._atom(type)
            case Text(value) if not pins:
                return value
            case List(item) if not names:
                usual = max(least, rng.randint(0, max(0, 3 - depth // 2)))
                length = _length(pins, usual, least, _LONGEST_LIST)
                return [self.make(item, _inside(pins, n), depth + 1) for n in range(length)]
            case Tuple(items) if not names and least <= len(items):
                return [self.make(t, _inside(pins, n), depth + 1) for n, t in enumerate(items)]
            case Record(fields) if type.by_name().keys() >= {*steps}:
                present = [f for f in fields if not f.optional or f.name in names or self._coin()]
                made = {f: self._field(f, _inside(pins, f.name), depth + 1) for f in present}
                return {f.name: v for f, v in made.items() if v is not None or not f.optional}
            case Union(options) if options:
                first = options.index(rng.choice(options))
                for option in options[first:] + options[:first]:
                    with suppress(Misfit):
                        return self.make(option, pins, depth)
            case Union() if not pins:
                return None
            case Map(item) if not least:
                count = _length(pins, rng.randint(0, max(0, 3 - depth // 2)), 0, _LONGEST_LIST)
                spare = [*rng.sample(_WORDS, len(_WORDS)), *map("key{}".format, range(count))]
                keys = [*dict.fromkeys(names + spare)][: max(count, len(names))]
                kept = [key for key in keys if pins.get((key,), "") is not None]
                return {key: self.make(item, _inside(pins, key), depth + 1) for key in kept}
            case Where():
                if found := self.search(type, pins, depth, _TRIES):
                    return found[0]
                if not pins and (found := _example(type)):
                    return checker(type)(found[0])
                raise _NotFound(type, dict(pins))
            case model.Known(base):
                return self.make(base, pins, depth)
            case model.Variable():
                return self.make(JSON, pins, depth)
            case Atom() | Text() | List() | Tuple() | Record() | Map() | Union():
                pass  # the pins ask for what it does not have
            case _:
                assert_never(type)
        raise Misfit(type, dict(pins))

    def search(self, type: Where, pins: Pins, depth: int, tries: int) -> list[Json]:
        """Try values until one meets the condition. Every other try follows a guess."""
        for number in range(tries):
            if number and self._spare <= 0:
                break
            self._spare -= bool(number)
            guess = type.condition.guess(self.rng) if number % 2 else {}
            with suppress(Misfit):
                if accepts(type, value := self.make(type.base, {**guess, **pins}, depth)):
                    return [value]
        return []

    def _file(self, pins: Pins) -> File:
        """A text, unless the pins ask for another media type."""
        made = self.make(FILE_FIELDS, pins, 0)
        kind = made["media_type"] if ("media_type",) in pins else "text/plain"
        with suppress(BadFile):
            return sample(made["name"], kind, made["size"])
        raise Misfit(model.FILE, dict(pins))

    def _field(self, field: Field, pins: Pins, depth: int) -> Json:
        return self.make(field.reads_as if pins else field.type, pins, depth)

    def _coin(self) -> bool:
        return self.rng.random() < 0.5

    def _atom(self, type: Atom) -> Json:
        rng = self.rng
        if self.favourites and self._coin():
            for favourite in rng.choices(self.favourites, k=3):
                with suppress(Misfit):
                    return checker(type)(favourite)
        match type.name:
            case "string":
                return " ".join(rng.choices(_WORDS, k=rng.randint(1, 3)))
            case "bool":
                return self._coin()
            case "int":
                return rng.randint(0, 100)
            case "number":
                return rng.randint(1, 99) / 100
            case "json":
                return rng.choice([None, True, rng.randint(0, 100), rng.choice(_WORDS), [], {}])
        return None


def _inside(pins: Pins, step: str | int) -> Pins:
    return {path[1:]: value for path, value in pins.items() if path[:1] == (step,)}


def _length(pins: Pins, usual: int, least: int, most: int) -> int:
    length = pins.get((model.LENGTH,), usual)
    if not isinstance(length, int) or not least <= length <= most:
        raise Misfit(f"a length from {least} to {most}", length)
    return length
