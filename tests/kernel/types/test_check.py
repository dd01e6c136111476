import enum
import pickle
from collections import OrderedDict

import attrs
import pytest
from hypothesis import given

from kernel._types import Misfit, checker
from kernel._types.model import INT, JSON, Field, Record, Tuple, union
from kernel._types.notation import preview, show
from tests.kernel.types.notation import T
from tests.kernel.types.samples import randoms, some_type, some_value, text


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("type", "value", "kept"),
    [
        ("int", 85.0, 85),
        ("[number]", (85.0, 0.5, 1e300), [85, 0.5, 1e300]),
        ("json", {"a": (1.0, True, None)}, {"a": [1, True, None]}),
        ("{a?: int, b: unit}", {"a": None, "b": None}, {"b": None}),
        ("{a?: json}", {"a": None}, {}),
        ("[{a: {b: int}}]", [{"a": {"b": 1, "c": 2}, "d": 3}], [{"a": {"b": 1}}]),
        ("{a: int} | {a: int, b: int}", {"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 2}),
        ("{a: {}} | {a: {b: int}}", {"a": {"b": 1, "c": 2}}, {"a": {"b": 1}}),
        ("int | bool", True, True),
        ('{c: "red" | "blue"}', OrderedDict(c=Colour.RED), {"c": "red"}),
    ],
)
def test_a_value_comes_back_in_normal_form(type, value, kept):
    assert repr(checker(T(type))(value)) == repr(kept)


@pytest.mark.parametrize(
    ("type", "value", "message"),
    [
        ("{r: [{n: int}]}", {"r": [{"n": 1}, {"n": True}]}, "at .r[1].n: expected int, found true"),
        ("int", 1.5, "expected int, found 1.5"),
        ("number", False, "expected number, found false"),
        ("number", float("nan"), "expected a finite number, found NaN"),
        ("json", {"a b": [float("inf")]}, 'at ["a b"][0]: expected a finite number'),
        ("json", {1: 2}, "expected a string as a key, found 1"),
        ("json", [{1}], "at [0]: expected json, found {1}"),
        ("string", "\ud800", r'no lone surrogate, found "\ud800"'),
        ("{a: int | unit}", {}, "at .a: expected int | null, found no such field"),
        ("(int, int)", [1], "expected (int, int), found [1]"),
        ('"a" | "b"', "c", 'expected "a" | "b", found "c"'),
        ('{k: "a", n: int} | {k: "b"}', {"k": "a", "n": ""}, 'at .n: expected int, found ""'),
        ('{k: "a"} | {k: "b"}', {"k": "c"}, 'expected {k: "a"} | {k: "b"}, found {"k": "c"}'),
    ],
)
def test_a_misfit_says_where_and_why(type, value, message):
    with pytest.raises(Misfit) as caught:
        checker(T(type))(value)
    assert message in str(caught.value)


def test_a_value_that_holds_itself_passes_the_nesting_limit():
    value = []
    value.append(value)
    with pytest.raises(Misfit, match=r"^expected json within the nesting limit of 100"):
        checker(JSON)(value)


def test_only_unnamed_fields_are_reported_as_dropped():
    dropped = []
    check = checker(T("{r: [{n?: int}], s: {a: int} | {a: int, b: int}}"), dropped.append)
    check({"r": [{"n": None}, {"x": None}], "s": {"a": 1, "b": 2}, "y": 1})
    assert dropped == [".r[1].x", ".y"]


def test_the_dropped_fields_of_an_object_are_reported():
    point = attrs.make_class("Point", ["x", "y"])(1, 2)
    dropped = []
    assert checker(T("{x: int}"), dropped.append)(point) == {"x": 1}
    assert checker(T("[{x: int}]"), dropped.append)([point]) == [{"x": 1}]
    assert dropped == [".y", "[0].y"]


def test_the_copy_shares_no_container():
    value = {"a": [[]], "b": [{}]}
    kept = checker(T("{a: [[int]], b: json}"))(value)
    value["a"][0].append(1)
    value["b"][0]["c"] = 1
    assert kept == {"a": [[]], "b": [{}]}


def test_sums_within_sums_do_not_multiply_the_work():
    type, value, kept = INT, 1, 1
    for _ in range(60):
        type = union(Record((Field("a", type), Field(name, INT, True))) for name in "xy")
        value, kept = {"a": value, "z": 0}, {"a": kept}
    assert checker(type)(value) == kept


@given(randoms)
def test_checking_twice_is_checking_once(rng):
    for _ in range(10):
        type = some_type(rng, 3)
        kept = checker(type)(some_value(rng, type))
        assert text(checker(type)(kept)) == text(kept)


@given(randoms)
def test_a_type_survives_being_shown_or_pickled(rng):
    type = some_type(rng)
    assert show(type).endswith("...") or T(show(type)) is type
    assert pickle.loads(pickle.dumps(type)) is type


def test_what_is_shown_is_short_and_safe_for_a_terminal():
    type = INT
    for _ in range(90):
        type = Tuple((type, type))
    assert len(show(type)) < 300
    assert len(preview(["x" * 1000] * 1000)) < 200
    assert preview("é\x1b\x9b\u202e") == r'"é\u001b\u009b\u202e"'
    assert preview(10**5000) == "a value too large to show"
