"""Values made up from a type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import TypeAlias

import attrs

from .check import Misfit, checker
from .model import JSON, STRING, Atom, Field, Json, List, Record, Text, Tuple, Type, Union

# A place in a value: fields and indexes. A last step of `LENGTH` stands for the length there.
Path: TypeAlias = tuple[str | int | None, ...]
Pins: TypeAlias = Mapping[Path, Json]
LENGTH = None

_WORDS = ("amber", "brook", "cedar", "dune", "ember", "fern", "glade", "heath")
_LONGEST_STRING = 200_000
_LONGEST_LIST = 2_000


def make_value(
    type: Type, rng: Random, pins: Pins | None = None, favourites: Sequence[Json] = ()
) -> Json:
    """Make a random value of `type`, with the values that `pins` fix at their paths.

    Other parts are often drawn from `favourites`. Raises `Misfit` if the type has no such value.
    """
    return _Maker(rng, favourites).make(type, pins or {}, 0)


@attrs.frozen
class _Maker:
    rng: Random
    favourites: Sequence[Json]

    def make(self, type: Type, pins: Pins, depth: int) -> Json:
        """Make a value. Lists get shorter with `depth`, so that values stay small."""
        rng = self.rng
        if pins.keys() == {()}:
            return checker(type)(pins[()])
        steps = [path[0] for path in pins if path]
        names = [step for step in dict.fromkeys(steps) if isinstance(step, str)]
        least = max((step + 1 for step in steps if isinstance(step, int)), default=0)
        match type:
            case Atom("json") if names:
                return self.make(Record(tuple(Field(name, JSON) for name in names)), pins, depth)
            case Atom("json") if steps:
                return self.make(List(JSON) if least or depth % 2 else STRING, pins, depth)
            case Atom("string") if steps == [LENGTH] and isinstance(text := pins.get((), ""), str):
                length = _length(pins, 0, 0, _LONGEST_STRING)
                return text.ljust(length, "a")[:length]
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
        raise Misfit(type, dict(pins))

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
    length = pins.get((LENGTH,), usual)
    if not isinstance(length, int) or not least <= length <= most:
        raise Misfit(f"a length from {least} to {most}", length)
    return length
