"""Barriers that pair values of different inputs."""

import pytest

from tests.explore.test_findings import again, shown

ROUTED = """
let odd : !int -> !string = agent { ... }
let even : !int -> !string = agent { ... }
let main : !int -> !(int, string) = plumb(input, output) {
  let name : !string -> !string = id
  input ; filter(. % 2 = 1) ; odd ; name
  input ; filter(. % 2 != 1) ; even ; name
  (input * name) ; barrier ; output
}"""
DELAYED = """
let main : !int -> !(int, int) = plumb(input, output) {
  input ; (id * initial(0)) ; barrier ; output
}"""


def test_a_crossing_is_reported_with_a_small_run_that_shows_it(explore):
    result = explore(ROUTED)
    assert result.code == 0
    assert result.err.count("different inputs, from line 1 and line 2") == 1
    assert len(shown(result, "input:")) == 2
    assert "different inputs, from line 1 and line 2" in again(result).err


@pytest.mark.parametrize("source", [ROUTED.replace("barrier", "barrier(matched)"), DELAYED])
def test_a_matched_or_seeded_barrier_is_not_reported(explore, source):
    result = explore(source)
    assert (result.code, result.err) == (0, "No fault in 20 runs.\n")
