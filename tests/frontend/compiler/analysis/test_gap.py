import json
import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontend._compiler.ir import Filter
from tests.frontend.compiler.analysis.support import diagnostics
from tests.frontend.compiler.support import graph, main


def split(type, conditions):
    chains = "\n".join(f"input ; filter({condition}) ; output" for condition in conditions)
    return main(chains, f"!({type}) -> !json", 'type A = {k: "a"}  type B = {k: "b", n: int}')


def lost(type, *conditions):
    """The values shown as passing no filter."""
    messages = [diagnostic.message for diagnostic in diagnostics(split(type, conditions))]
    return [json.loads(re.fullmatch("the value (.*) passes none .*", m)[1]) for m in messages]


@pytest.mark.parametrize(
    ("type", "conditions", "value"),
    [
        ("number", [". <= 84", ". >= 85"], 84.5),
        ("number", [". <= 0.1", ". >= 0.3"], 0.2),
        ("int", [". < -0.5", ". > 0.5"], 0),
        ("int", ["-3 > .", "min(-3, 2) < ."], -3),
        ("number", [". is int", ". < 0"], 0.5),
        ("number", [". < 1e308", ". > 1.7e308"], 1e308),
        ("string", ['. = "a"', '. = "b"'], "other"),
        ("string", ['. <= "a"', '. >= "a "'], "a\0"),
        ('"a" | "b" | "c"', ['. = "a"', '. = "b"'], "c"),
        ("{a: bool, b: bool}", ["a and b", "not a"], {"a": True, "b": False}),
        ("{r: {n: int}}", ["r.n < 5", ".r.n > 5"], {"r": {"n": 5}}),
        ("(int, bool)", [".[0] != 7", ".[1]"], [7, False]),
        ("{n?: int}", ["n is int and n < 1", "n is int and n >= 1"], {}),
        ("{n?: int}", ["(n ?? 0) < 3", "(n ?? 0) > 3"], {"n": 3}),
        ("int | string | unit", [". is int", ". is string"], None),
        ("A | B", [". is A", ". is B and n != 2"], {"k": "b", "n": 2}),
        ("[int | string]", [". is [int]", ". is [string]"], [0, "text"]),
        ("[int]", [". != [1, 2, 3]", ". = []"], [1, 2, 3]),
        ("int where . >= 0 and . <= 10", [". < 5", ". > 5"], 5),
        ("{n: int where . >= 0 and . <= 10}", ["n = 0", "n > 0 and n < 10"], {"n": 10}),
        ("{a: int, b: int} where a = b + 1", ["a < 0", "a > 0"], {"a": 0, "b": -1}),
        ("int", [". is (int where . > 7)", ". < 7"], 7),
        ("{[string]: int}", ['(.["a"] ?? 0) < 3', '(.["a"] ?? 0) > 3'], {"a": 3}),
        ("string", ["length(.) < 9", "length(.) > 9"], "x" * 9),
        ("{r: {xs: [int]}}", ["length(r.xs) < 3", "3 < length(r.xs)"], {"r": {"xs": [0, 0, 0]}}),
        ("json", ["not . is {n: int}", ". is {n: int} and n != 4"], {"n": 4}),
    ],
)
def test_a_gap_is_shown_by_a_value(type, conditions, value):
    assert lost(type, *conditions) == [value]


@pytest.mark.parametrize(
    ("type", "conditions"),
    [
        ("int", [". <= 84", ". >= 85"]),
        ("int", [". < 0.5", ". > 0.5"]),
        ("int where . >= 0 and . <= 10", [". >= 0 and . < 5", ". >= 5 and . <= 10"]),
        ("{n: int where . % 2 = 0}", ["n < 5", "n > 5"]),
        ("{a: int, b: int} where a > 0", ["a = 1", "a > 1"]),
        ("int", [f". <= {10**30}", f". > {10**30}"]),
        ("{ok?: bool}", ["ok = true", "ok = false", "ok = null"]),
        ("A | B", [". is A", 'k = "b"']),
        ("int", [". > 0"]),
        ("int", [". > 0", ".>0"]),
        ("int", [". % 3 = 0", ". % 3 = 1"]),
        ("{a: int, b: int}", ["a < b", "a > b"]),
        ("string", ["length(.) < 9", "length(.) >= 9"]),
        ("[int] where length(.) > 0", ["length(.) = 1", "length(.) > 1"]),
    ],
)
def test_no_gap_is_claimed_unless_one_is_proved(type, conditions):
    assert lost(type, *conditions) == []


def test_a_long_list_of_cases_is_searched_to_its_end():
    names = [f"b{n}" for n in range(40)]
    type = "{" + ", ".join(f"{name}: bool" for name in names) + "}"
    (warning,) = diagnostics(split(type, [f"not {name}" for name in names]))
    assert '{"b0": true, "b1": true' in warning.message


def test_a_search_that_would_never_end_is_given_up():
    names = [f"b{n}" for n in range(60)]
    type = "{" + ", ".join(f"{name}: bool" for name in names) + "}"
    assert lost(type, " or ".join(names), f"not ({' or '.join(names)})") == []


ORDER = st.sampled_from(["<", "<=", "=", "!=", ">=", ">"])
CONDITIONS = st.recursive(
    st.builds("{} {} {}".format, st.sampled_from(["n", "r.x"]), ORDER, st.sampled_from([0, 0.5, 2]))
    | st.sampled_from(["ok = true", "ok = null", "r.x is int", 'k = "a"', 'k != "b"']),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | st.builds("(not {})".format, inner)
    ),
    max_leaves=4,
)
VALUES = [
    {"n": n, "r": {"x": x}, "k": k, **ok}
    for n, x, k, ok in product(
        range(-1, 4),
        [-1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3],
        "abc",
        [{}, {"ok": True}, {"ok": False}],
    )
]


@given(st.lists(CONDITIONS, min_size=2, max_size=5, unique=True))
def test_gap_agrees_with_trying_every_value(conditions):
    type = '{n: int, r: {x: number}, k: "a" | "b" | "c", ok?: bool}'
    stages = [node.stage for node in graph(split(type, conditions)).nodes]
    tests = [stage.function for stage in stages if isinstance(stage, Filter)]

    def is_lost(value):
        return not any(test(value) for test in tests)

    assert [*map(is_lost, lost(type, *conditions))] == [True] * any(map(is_lost, VALUES))
