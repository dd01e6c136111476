from random import Random

import pytest

from kernel._types import Misfit
from kernel._types.generate import make_value
from kernel._types.model import INT, JSON, LENGTH, STRING, Field, List, Record, Text, union

A = Record((Field("kind", Text("a")), Field("n", INT)))
B = Record((Field("kind", Text("b")), Field("n", INT, optional=True)))


@pytest.mark.parametrize(
    ("type", "pins", "value"),
    [
        (union([A, B]), {("n",): 7, ("kind",): "b"}, {"kind": "b", "n": 7}),
        (union([A, B]), {("n",): None}, {"kind": "b"}),
        (List(INT), {(LENGTH,): 1, (0,): 7}, [7]),
        (STRING, {(LENGTH,): 4, (): "ox"}, "oxaa"),
        (JSON, {("a", "b"): 7}, {"a": {"b": 7}}),
    ],
)
def test_a_value_has_what_is_pinned(type, pins, value):
    assert [make_value(type, Random(seed), pins) for seed in range(8)] == [value] * 8


@pytest.mark.parametrize(
    ("type", "pins"),
    [
        (INT, {(): 0.5}),
        (A, {("m",): 1}),
        (List(INT), {(LENGTH,): 1, (1,): 7}),
        (STRING, {(LENGTH,): 10**12}),
    ],
)
def test_pins_that_no_value_has_are_refused(type, pins):
    with pytest.raises(Misfit):
        make_value(type, Random(0), pins)
