import re

import pytest

from tests.frontend.tools.explore.test_findings import assert_reproduces

SHARE = """
type Count = int where CONDITION
let ask : !string -> !{ n: Count } = agent { ... }
let main : !string -> !number = plumb(input, output) { input ; ask ; map(12 / (n - 500)) ; output }
"""


def test_a_value_that_a_condition_excludes_is_never_tried(explore):
    result = explore(SHARE.replace("CONDITION", ". > 500"))
    assert (result.code, result.err) == (0, "No fault in 20 runs.\n")


def test_a_fault_within_the_condition_is_found(explore):
    result = explore(SHARE.replace("CONDITION", ". >= 500"))
    assert result.code == 3 and "division by zero" in result.out + result.err


def test_a_condition_that_nothing_meets_is_named(explore):
    result = explore(SHARE.replace("CONDITION", ". > 1 and . < 2"))
    assert result.code == 2 and "meets `. > 1 and . < 2`" in result.err


ENSURED = """
type Order = { id: int, city: string }
let ask : !Order -> !{ n: int, city: string } = agent { ensure: CONDITION }
let main : !Order -> !number = plumb(input, output) { input ; ask ; map(12 / (n - 500)) ; output }
"""


@pytest.mark.parametrize(
    "condition",
    ["output.city = input.city", "output.n = input.id and output.city = input.city"],
)
def test_a_fault_behind_an_ensure_is_found(explore, condition):
    result = explore(ENSURED.replace("CONDITION", condition))
    assert "division by zero" in result.err
    assert_reproduces(result)


def test_a_reply_that_ensure_excludes_is_no_fault_and_what_follows_is_explored(explore):
    source = ENSURED.replace("CONDITION", "output.n > 500 and output.city = input.city")
    assert explore(source).err == "No fault in 20 runs.\n"
    assert "gives no output" in explore(source.replace("; output", "; filter(. > 99) ; output")).err


@pytest.mark.parametrize("ask", ["ask", "try(ask) ; (id * map({n: 1, city: reason})) ; merge"])
def test_an_ensure_that_no_reply_meets_is_not_taken_for_no_fault(explore, ask):
    source = ENSURED.replace("CONDITION", "output.n * output.n = 2").replace("; ask", f"; {ask}")
    result = explore(source)
    assert result.code == 2 and "No fault" not in result.err
    assert re.search(r"the `ensure` of ask \(\w+.plumb:3\), so what follows", result.err)


def test_runs_that_an_ensure_cuts_short_are_counted(explore):
    result = explore(ENSURED.replace("CONDITION", "output.n = 1 and input.id % 2 = 0"))
    assert result.code == 0
    assert 0 < int(re.match(r"warning: (\d+) of the runs got no further", result.err)[1]) < 20
