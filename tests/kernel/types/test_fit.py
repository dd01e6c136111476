import re

import pytest
from hypothesis import given

from kernel._types.check import checker
from kernel._types.fit import difference, fits, meet, overlaps, projection
from kernel._types.model import (
    INT,
    MAX_NESTING,
    NUMBER,
    STRING,
    UNIT,
    Field,
    List,
    Record,
    Tuple,
    options,
    union,
)
from kernel._types.notation import show
from tests.kernel.types.notation import T
from tests.kernel.types.samples import accepts, randoms, similar_type, some_type, some_value, text


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("int", "number"),
        ('"a" | "b"', "string"),
        ("[int]", "json"),
        ("(int, number)", "[number]"),
        ("{a: int, b: int}", "{a: int}"),
        ("{a: int}", "{a: int, b?: int} | unit"),
        ("{a: int | unit}", "{a?: int}"),
        ("[int] | [string]", "[int | string]"),
        ("(int | string, int)", "(int, int) | (string, number)"),
        ('{a: {k: "x" | "y"}}', '{a: {k: "x"}} | {a: {k: "y"}} | unit'),
        ("{a?: int, b: int}", "{a: int} | {a?: string}"),
        ("{[string]: int}", "{[string]: number}"),
        ("{a: int, b?: int}", "{[string]: int}"),
        ("int where . > 0", "int"),
        ("int where .>0", "number where (. > 0)"),
        ("(int where . > 0) where . < 9", "int where . < 9"),
        ("{a: int, b: int} where a < b", "{a: int}"),
        ('"ab"', "string where length(.) = 2"),
    ],
)
def test_the_narrow_type_fits_the_wide_one_and_not_the_reverse(narrow, wide):
    assert fits(T(narrow), T(wide))
    assert not fits(T(wide), T(narrow))


def test_a_grid_of_alternatives_covers_a_record_only_when_whole():
    names = [f'"{n}"' for n in range(6)]
    record = T(f"{{a: {'|'.join(names)}, b: {'|'.join(names)}}}")
    grid = [T(f"{{a: {a}, b: {b}}}") for a in names for b in names]
    assert fits(record, union(grid))
    assert not fits(record, union(grid[:20] + grid[21:]))


@pytest.mark.parametrize(
    ("a", "b", "hint"),
    [
        ("{a: int}", "{a: int, b: int}", "field .b is missing"),
        ("{a: {b?: int}}", "{a: {b: int}}", "field .a.b may be absent"),
        ("[{a: number | unit}]", "[{a?: int}]", "at [0].a: number does not fit int"),
        ("(int, bool)", "[int]", "at [1]: bool does not fit int"),
        ("int | string", "int", "string does not fit int"),
    ],
)
def test_the_difference_is_the_first_field_that_differs(a, b, hint):
    assert difference(T(a), T(b)) == hint


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("int", "number", True),
        ("int", "bool", False),
        ('"a"', '"b" | unit', False),
        ("{a: int}", "{a: int, b: int}", True),
        ("{a: int}", "{a: string}", False),
        ("(int, int)", "(int, int, int)", False),
    ],
)
def test_types_overlap_when_they_share_a_value(a, b, expected):
    assert overlaps(T(a), T(b)) == overlaps(T(b), T(a)) == expected


def test_a_port_that_would_change_nothing_has_no_projection():
    assert projection(T("[{a: int, b?: int}]"), T("[{b?: number, a: json, c?: int}] | int")) is None


def test_a_port_drops_what_is_hidden_in_narrowed_json():
    narrowed = meet(T("json"), T("{a: int}"))
    assert projection(narrowed, T("{a: int}"))({"a": 1, "secret": 2}) == {"a": 1}
    assert not fits(narrowed, T("{a: int, secret?: string}"))


def test_types_at_the_nesting_limit_that_double_at_each_level_are_cheap():
    def tower(type):
        for _ in range(MAX_NESTING):
            type = union([Record((Field("a", type), Field("b", type))), UNIT])
        return type

    assert tower(INT) == tower(INT)
    assert fits(tower(INT), tower(NUMBER))
    assert overlaps(tower(INT), tower(STRING))
    assert projection(tower(INT), tower(NUMBER)) is None
    assert difference(tower(NUMBER), tower(INT)).endswith("number does not fit int")
    assert checker(tower(INT))(None) is None


@given(randoms)
def test_the_algebra_agrees_with_the_checker(rng):
    for _ in range(20):
        rich = rng.random() < 0.5
        a = some_type(rng, rich=rich)
        b = similar_type(rng, a, rich)
        for value in [some_value(rng, a) for _ in range(8)]:
            if accepts(b, value):
                assert overlaps(a, b)
                assert accepts(meet(a, b), value)
            if fits(a, b):
                project = projection(a, b) or (lambda value: value)
                assert text(project(value)) == text(checker(b)(value))


def places(type, path):
    """The alternatives that a value of `type` may have at `path`, such as `.a[0]`."""
    found = list(options(type))
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        inner = []
        for option in found:
            if name and isinstance(option, Record):
                inner += [field.reads_as for field in option.fields if field.name == name]
            elif index and isinstance(option, List):
                inner.append(option.item)
            elif index and isinstance(option, Tuple):
                inner += option.items[int(index) :][:1]
        found = [option for part in inner for option in options(part)]
    return found


def presence(type, path, name):
    """How each record at `path` holds the field."""
    records = [option for option in places(type, path) if isinstance(option, Record)]
    fields = [record.by_name().get(name) for record in records]
    return {
        "is missing" if not f else "may be absent" if f.optional else "is there" for f in fields
    }


@given(randoms)
def test_the_difference_says_something_true_of_both_types(rng):
    for _ in range(20):
        a = some_type(rng)
        b = similar_type(rng, a)
        if fits(a, b):
            continue
        hint = difference(a, b)
        if match := re.fullmatch(r"field (.*)\.(\w+) (is missing|may be absent)", hint):
            path, name, how = match.groups()
            assert how in presence(a, path, name)
            assert "is there" in presence(b, path, name)
        else:
            pattern = r"(?:at (\S+): )?(.+) does not fit (.+)"
            path, left, right = re.fullmatch(pattern, hint).groups("")
            found = {show(option): option for option in places(a, path)}[left]
            if right.endswith("..."):  # too long to be shown whole
                assert not fits(found, union(places(b, path)))
            else:
                assert set(options(T(right))) <= set(places(b, path))
                assert not fits(found, T(right))
