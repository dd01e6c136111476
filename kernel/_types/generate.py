"""Values made up from a type."""

from __future__ import annotations

from random import Random

from .model import Atom, Json, List, Record, Text, Tuple, Type, Union

_WORDS = ("amber", "brook", "cedar", "dune", "ember", "fern", "glade", "heath")


def make_value(type: Type, rng: Random, depth: int = 0) -> Json:
    """Lists and optional fields thin out with depth, so that values stay small."""
    match type:
        case Atom("string"):
            return " ".join(rng.choices(_WORDS, k=rng.randint(1, 3)))
        case Atom("bool"):
            return rng.random() < 0.5
        case Atom("int"):
            return rng.randint(0, 100)
        case Atom("number"):
            return rng.randint(1, 99) / 100
        case Atom("json"):
            return rng.choice([None, True, rng.randint(0, 100), rng.choice(_WORDS), [], {}])
        case Text(value):
            return value
        case List(item):
            length = rng.randint(0, max(0, 3 - depth // 2))
            return [make_value(item, rng, depth + 1) for _ in range(length)]
        case Tuple(items):
            return [make_value(item, rng, depth + 1) for item in items]
        case Record(fields):
            present = [field for field in fields if not field.optional or rng.random() < 0.5]
            made = {field: make_value(field.type, rng, depth + 1) for field in present}
            return {f.name: v for f, v in made.items() if v is not None or not f.optional}
        case Union(options):
            return make_value(rng.choice(options), rng, depth)
    return None
