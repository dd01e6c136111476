"""A value that a program makes stays within the limits for input."""

import json

import pytest

import frontend
from kernel.errors import RunError
from tests.frontend.cli.harness import plumb

LIMIT = 64 << 20
TOO_LARGE, TOO_DEEP = "limit of 64 MiB", "limit of 100 levels"


def looping(type, stages, lets=""):
    return f"""{lets}
let main : !{type} -> !int = plumb(input, output) {{
  let again : !{type} -> !{type} = id
  input ; again ; filter(true) ; {stages} ; again
  again ; filter(false) ; map(0) ; output
}}"""


def mapping(type, expression):
    return frontend.compile(f"let main : !{type} -> !json = map({expression})")


@pytest.mark.parametrize(
    ("type", "stages", "value", "limit"),
    [
        ("string", "map(. + .)", "é", TOO_LARGE),
        ("string", 'map(join([., ., .], ""))', "a", TOO_LARGE),
        ("string", "map(to_json(.))", '"', TOO_LARGE),
        ("[string]", "map(. + .)", ["a" * 9999], TOO_LARGE),
        ("json", "map([., .])", "a" * 9999, TOO_LARGE),
        ("json", "map({l: ., r: .})", "a" * 9999, TOO_LARGE),
        ("json", "(id * id) ; barrier", "a" * 9999, TOO_LARGE),
        ("json", "map([.])", 0, TOO_DEEP),
        ("json", "map({inner: .})", 0, TOO_DEEP),
        ("json", "map((., 1))", 0, TOO_DEEP),
        ("json", "(id * map(0)) ; barrier", 0, TOO_DEEP),
    ],
    ids=lambda given: str(given)[:24],
)
async def test_a_value_that_grows_in_a_loop_fails(type, stages, value, limit):
    with pytest.raises(RunError, match=limit):
        await frontend.compile(looping(type, stages)).call(value)


@pytest.mark.parametrize(
    "expression",
    ['join(split(., ""), .)', '[. for x in split(., "")]', '[. + x for x in split(., "")]'],
)
async def test_one_step_fails_before_it_makes_forty_gigabytes(expression):
    with pytest.raises(RunError, match=TOO_LARGE):
        await mapping("string", expression).call("a" * 200_000)


async def test_a_field_counts_each_time_beside_a_variable_of_its_name():
    with pytest.raises(RunError, match=TOO_LARGE):
        await mapping("{x: string}", "length([.x for x in range(400)])").call({"x": "a" * 200_000})


async def test_a_text_may_be_exactly_as_large_as_the_limit():
    half = "a" * (LIMIT // 2 - 1)
    assert await mapping("string", "length(. + .)").call(half) == [LIMIT - len('""')]
    with pytest.raises(RunError, match=TOO_LARGE):
        await mapping("string", 'length(. + . + "a")').call(half)


async def test_a_value_may_be_exactly_as_deep_as_the_limit():
    value = json.loads("[" * 99 + "]" * 99)
    assert await mapping("json", "[.]").call(value) == [[value]]
    with pytest.raises(RunError, match=TOO_DEEP):
        await mapping("json", "[[.]]").call(value)


def test_the_other_inputs_of_a_batch_go_on(tmp_path):
    path = tmp_path / "p.plumb"
    path.write_text("let main : !json -> !json = map([.])")
    result = plumb("run", path, "--each", stdin=f"1\n{'[' * 100}{']' * 100}\n3\n")
    assert (result.code, result.values) == (3, [[1], [3]])
    assert TOO_DEEP in result.err
