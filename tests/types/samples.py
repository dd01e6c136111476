"""Random types and values, over so few names that any two often relate."""

import json
import random

from hypothesis import strategies as st

from kernel._types.check import Misfit, checker
from kernel._types.model import (
    BOOL,
    INT,
    JSON,
    NUMBER,
    STRING,
    UNIT,
    Field,
    List,
    Record,
    Text,
    Tuple,
    Union,
    union,
)

randoms = st.integers(0, 2**32).map(random.Random)

LEAVES = [INT, INT, NUMBER, BOOL, STRING, UNIT, JSON, Text("x"), Text("y")]
SCALARS = {
    INT: [0, 1, 2, -3],
    NUMBER: [0, 1, 0.5, -2.5],
    BOOL: [True, False],
    STRING: ["", "x", "y", " É,z"],
    UNIT: [None],
}


def some_type(rng, depth=2):
    def inner():
        return some_type(rng, depth - 1)

    match rng.randrange(7) if depth else None:
        case 0:
            return List(inner())
        case 1:
            return Tuple((inner(), inner()))
        case 2 | 3:
            names = rng.sample("abc", rng.randint(1, 3))
            return Record(tuple(Field(name, inner(), rng.random() < 0.3) for name in names))
        case 4 | 5:
            return union([inner(), some_type(rng, depth)])
    return rng.choice(LEAVES)


def similar_type(rng, type):
    if rng.random() < 0.15:
        return union([similar_type(rng, type), similar_type(rng, type)])
    match type:
        case List(item):
            return List(similar_type(rng, item))
        case Tuple(items):
            items = tuple(similar_type(rng, item) for item in items)
            return Tuple(items) if rng.random() < 0.8 else List(union(items))
        case Record(fields):
            kept = [field for field in fields if rng.random() < 0.8]
            return Record(
                tuple(Field(f.name, similar_type(rng, f.type), rng.random() < 0.4) for f in kept)
            )
        case Union(options) if options:
            return union(similar_type(rng, o) for o in rng.choices(options, k=len(options) + 1))
    return type if rng.random() < 0.7 else some_type(rng, 1)


def some_value(rng, type):
    """A value as it is inside a program."""
    match type:
        case Text(value):
            return value
        case List(item):
            return [some_value(rng, item) for _ in range(rng.randrange(3))]
        case Tuple(items):
            return [some_value(rng, item) for item in items]
        case Record(fields):
            pairs = [(field, some_value(rng, field.reads_as)) for field in fields]
            return {f.name: value for f, value in pairs if value is not None or not f.optional}
        case Union(options):
            return some_value(rng, rng.choice(options))
    return some_value(rng, some_type(rng, 1)) if type is JSON else rng.choice(SCALARS[type])


def accepts(type, value):
    try:
        checker(type)(value)
    except Misfit:
        return False
    return True


def text(value):
    """Unlike `==`, this tells `true` from `1`, and `1` from `1.0`."""
    return json.dumps(value, sort_keys=True)
