import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel._providers import with_value
from kernel._providers.encoding import encoding
from kernel._types import Misfit, checker, json_schema
from kernel._types.model import (
    BOOL,
    INT,
    JSON,
    NUMBER,
    STRING,
    UNIT,
    Atom,
    Field,
    List,
    Map,
    Record,
    Text,
    Tuple,
    Union,
    options,
    union,
)
from kernel.door import Reply
from tests.support.server import check_schemas

WORDS = st.sampled_from(["a", "A", "1", "null", '"é"', "```"])
ATOMS = {
    "string": WORDS,
    "bool": st.booleans(),
    "int": st.integers(),
    "number": st.sampled_from([0.5, -2, 1e-9]),
    "unit": st.none(),
    "json": st.sampled_from([None, "1", "a", 1, [], {"value": "2"}, [{"item1": None}]]),
}


def read(type, text):
    return with_value(Reply(text), type, encoding(type).decode).text


LEAVES = st.sampled_from([STRING, BOOL, INT, NUMBER, UNIT, JSON]) | st.builds(Text, WORDS)
NAMES = st.lists(st.sampled_from(["a", "value", "item1", "_"]), max_size=3, unique=True)


@st.composite
def types(draw, depth=3):
    kind = draw(st.sampled_from([Record, Union, Tuple, List, Map, Atom])) if depth else Atom
    inner = types(depth - 1)
    if kind is Record:
        return Record(tuple(Field(name, draw(inner), draw(st.booleans())) for name in draw(NAMES)))
    if kind is Union:
        return union(draw(st.lists(inner, min_size=2, max_size=3)))
    if kind is Tuple:
        return Tuple(tuple(draw(st.lists(inner, max_size=3))))
    return kind(draw(inner)) if kind in (List, Map) else draw(LEAVES)


def values(type):
    match type:
        case Atom(name):
            return ATOMS[name]
        case Text(value):
            return st.just(value)
        case List(item):
            return st.lists(values(item), max_size=2)
        case Map(value):
            return st.dictionaries(st.sampled_from(["key", "value"]), values(value))
        case Tuple(items):
            return st.tuples(*map(values, items)).map(list)
        case Record(fields):
            return st.fixed_dictionaries(
                {f.name: values(f.type) for f in fields if not f.optional},
                optional={f.name: values(f.type) for f in fields if f.optional},
            )
        case Union(alternatives):
            return st.one_of(*map(values, alternatives))


def spellings(value, type, schema):
    """Ways in which a model that reads `schema` might write `value`."""
    hint = schema.get("description", "")
    if "JSON text" in hint:
        yield json.dumps(value)
    elif "One item" in hint:
        inner = union(option for option in options(type) if option != UNIT)
        yield [] if value is None else [write(value, inner, schema["items"])]
    elif "anyOf" in schema:
        others = [option for option in options(type) if not isinstance(option, Text)]
        for option, part in zip(others, schema["anyOf"], strict=False):
            if is_exactly(option, value):
                yield from spellings(value, option, part)
        yield value
    elif isinstance(type, List):
        yield [write(item, type.item, schema["items"]) for item in value]
    elif isinstance(type, Map):
        part = schema["items"]["properties"]["value"]
        yield [{"key": k, "value": write(v, type.value, part)} for k, v in value.items()]
    elif isinstance(type, Tuple):
        parts = zip(schema["properties"].items(), value, type.items, strict=False)
        yield {name: write(v, t, part) for (name, part), v, t in parts} or {"_": None}
    elif isinstance(type, Record):
        yield {
            f.name: write(
                value.get(f.name),
                union([f.type, UNIT]) if f.optional else f.type,
                schema["properties"][f.name],
            )
            for f in type.fields
        } or {"_": None}
    else:
        yield value


def write(value, type, schema):
    return next(spellings(value, type, schema))


def normal(type, value):
    return checker(type)(value)


def is_exactly(type, value):
    try:
        return normal(type, value) == value
    except Misfit:
        return False


def assert_round_trip(type, value):
    value, schema = normal(type, value), encoding(type).schema
    jsonschema.Draft202012Validator(json_schema(type)).validate(value)
    check_schemas("anthropic", [schema])
    check_schemas("openai", [schema])
    if isinstance(type, Record) and len(type.fields) <= 100:
        wire = write(value, type, schema)
    else:
        wire = {"value": write(value, type, schema["properties"]["value"])}
    jsonschema.Draft202012Validator(schema).validate(wire)
    assert normal(type, json.loads(read(type, json.dumps(wire)))) == value


@settings(max_examples=200)
@given(types(), st.data())
def test_any_value_survives_a_schema_that_both_vendors_accept(type, data):
    assert_round_trip(type, data.draw(values(type)))


def wide(count, type, optional=False):
    return Record(tuple(Field(f"f{i}", type, optional) for i in range(count)))


@pytest.mark.parametrize(
    "type",
    [
        wide(40, INT, optional=True),
        wide(20, List(STRING), optional=True),
        wide(20, union([INT, STRING])),
        wide(101, BOOL),
        wide(12, wide(12, BOOL)),
        wide(1, wide(1, List(List(Tuple((wide(1, List(INT)), JSON)))))),
        union(Text(f"w{i}") for i in range(501)),
        union([List(JSON), List(STRING)]),
        union([Tuple((INT,)), Record((Field("item1", INT),))]),
    ],
)
@settings(max_examples=5)
@given(data=st.data())
def test_types_past_the_limits_and_sums_that_look_alike_survive_too(type, data):
    assert_round_trip(type, data.draw(values(type)))


@pytest.mark.parametrize(
    ("type", "reply", "text"),
    [
        (INT, '{"value": 3}', "3"),
        (INT, "3", "3"),
        (INT, '```json\n{"value": 3}\n```', "3"),
        (INT, "Here it is:\r\n```\r\n3\r\n```\r\nEnjoy.", "3"),
        (INT, "```json 3```", "3"),
        (Tuple((INT, STRING)), '[1, "a"]', '[1,"a"]'),
        (JSON, '{"a": "1"}', '{"a":"1"}'),
        (wide(2, INT, optional=True), '{"f0": null, "f1": 1}', '{"f1":1}'),
        (union([Text("yes"), Text("no")]), '{"value": "Yes"}', '"yes"'),
    ],
)
def test_a_fence_or_a_plain_value_is_understood(type, reply, text):
    assert read(type, reply) == text


@pytest.mark.parametrize("reply", ["three", '{"value": NaN}', "[" * 100_000], ids=len)
def test_what_is_not_json_is_left_as_it_is(reply):
    assert read(NUMBER, reply) == reply
