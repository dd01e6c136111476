"""Random types and values, over so few names that any two often relate."""

import json
import random
from functools import cache

from hypothesis import strategies as st

from frontend._compiler.expressions import Context
from frontend._compiler.values import compile_condition
from kernel._types import File, Known, Map, Misfit, Where, checker, fits, marked, where, widened
from kernel._types.model import (
    BOOL,
    FILE,
    INT,
    JSON,
    NEVER,
    NUMBER,
    STRING,
    UNIT,
    Field,
    List,
    Record,
    Text,
    Tuple,
    Union,
    options,
    union,
)
from tests.kernel.types.notation import E, resolve

randoms = st.integers(0, 2**32).map(random.Random)

LEAVES = [INT, INT, NUMBER, BOOL, STRING, UNIT, JSON, Text("x"), Text("y")]
SCALARS = {
    INT: [0, 1, 2, -3],
    NUMBER: [0, 1, 0.5, -2.5],
    BOOL: [True, False],
    STRING: ["", "x", "y", " É,z"],
    UNIT: [None],
    # The first two print alike.
    FILE: [
        File(*parts)
        for parts in [("x", "text/plain", b"a"), ("x", "text/plain", b"b"), ("y", "text/csv", b"")]
    ],
}


# Each with the widest type that it can test. The last two tell a trimmed value from a whole one.
CONDITIONS = [
    (NUMBER, ". > 0"),
    (STRING, 'matches(., "x|y")'),
    (FILE, ".size > 0"),
    (List(JSON), "length(.) != 1"),
    (Map(JSON), "length(keys(.)) != 2"),
    (JSON, "length(to_json(.)) % 2 = 1"),
]


@cache
def conditioned(type, source):
    return where(type, compile_condition(E(source), type, Context(resolve)))


def with_condition(rng, type):
    """The type with a condition that many of its values meet, or else the type itself."""
    narrow = conditioned(type, rng.choice([e for widest, e in CONDITIONS if fits(type, widest)]))
    shares = [
        sum(accepts(option, some_value(rng, option.base)) for _ in range(12))
        for option in options(narrow)
        if isinstance(option, Where)
    ]
    return narrow if shares and min(shares) >= 4 else type


def some_type(rng, depth=2, rich=False):
    """A `rich` type may have maps, files, conditions, descriptions and keys that need quotes."""

    def inner():
        return some_type(rng, depth - 1, rich)

    if rich and rng.random() < 0.12:
        return FILE
    match rng.randrange(8) if rich and depth else None:
        case 0:
            return Map(inner())
        case 1 | 2:
            return with_condition(rng, some_type(rng, rng.randint(0, depth), rich))
        case 3:
            return Record((Field("a", inner(), False, "said"), Field("b c", inner(), True)))
    match rng.randrange(7) if depth else None:
        case 0:
            return List(inner())
        case 1:
            return Tuple((inner(), inner()))
        case 2 | 3:
            names = rng.sample("abc", rng.randint(1, 3))
            return Record(tuple(Field(name, inner(), rng.random() < 0.3) for name in names))
        case 4 | 5:
            return union([inner(), some_type(rng, depth, rich)])
    return rng.choice(LEAVES)


def similar_type(rng, type, rich=False):
    def similar(type):
        return similar_type(rng, type, rich)

    if rng.random() < 0.15:
        return union([similar(type), similar(type)])
    match type:
        case Known(base):
            return with_condition(rng, widened(base)) if rng.random() < 0.5 else similar(base)
        case Where(base):
            return type if rng.random() < 0.5 else similar(base)
        case Map(value):
            return Map(similar(value))
        case Record(fields) if rich and rng.random() < 0.2:
            return Map(similar(union(field.type for field in fields)))
        case List(item):
            return List(similar(item))
        case Tuple(items):
            items = tuple(similar(item) for item in items)
            return Tuple(items) if rng.random() < 0.8 else List(union(items))
        case Record(fields):
            kept = [field for field in fields if rng.random() < 0.8]
            return Record(tuple(Field(f.name, similar(f.type), rng.random() < 0.4) for f in kept))
        case Union(options) if options:
            return union(similar(o) for o in rng.choices(options, k=len(options) + 1))
    return type if rng.random() < 0.7 else some_type(rng, 1)


def some_value(rng, type):
    """A value as it is inside a program."""
    match type:
        case Text(value):
            return value
        case Map(value):
            return {key: some_value(rng, value) for key in rng.sample("axy", rng.randrange(4))}
        case Where(base):
            while not accepts(type, value := some_value(rng, base)):
                pass
            return value
        case List(item):
            return [some_value(rng, item) for _ in range(rng.randrange(3) * (item is not NEVER))]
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
    return json.dumps(marked(value), sort_keys=True)
