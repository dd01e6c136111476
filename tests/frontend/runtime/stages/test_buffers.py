import pytest

from kernel.errors import Stuck
from tests.frontend.runtime.stages.playing import ECHO, after, play

SLOW = {"slow": [{"$repeat": after(10)}], "quick": [{"$repeat": after(1)}]}
AGENTS = """
let quick : !int -> !int = agent { ... }
let slow : !int -> !int = agent { ... }
"""


def between(stages):
    return AGENTS + f"let main : !int -> !int = plumb(i, o) {{ i ; quick ; {stages} ; slow ; o }}"


@pytest.mark.parametrize(
    ("policy", "kept", "last_start"),
    [
        ("linear", [1, 2, 3, 4, 5, 6], 5),
        ("bounded: 2", [1, 2, 3, 4, 5, 6], 21),
        ("single", [1, 2, 3, 4, 5, 6], 31),
        ("newest: 2", [1, 5, 6], 5),
        ("swap", [1, 6], 5),
    ],
)
@pytest.mark.parametrize("then", ["", "; map(. + 0) ; filter(. > 0)"])
def test_a_policy_holds_the_writer_back_or_drops_the_oldest(policy, kept, last_start, then):
    run = play(between(f"buffer({policy}) {then}"), [1, 2, 3, 4, 5, 6], SLOW, seeds=2)
    assert (run.values, run.calls("quick", "time")[-1]) == (kept, last_start)


def test_the_buffer_nearest_to_a_queue_sets_its_policy():
    assert play(between("buffer(swap) ; buffer(linear)"), [1, 2, 3], SLOW).values == [1, 2, 3]


def test_a_named_buffer_works_as_one_in_place_does():
    source = "let last : !int -> !int = buffer(swap)" + between("last")
    assert play(source, [1, 2, 3], SLOW).values == [1, 3]


def test_a_buffer_before_the_output_loses_nothing():
    source = "let main : !int -> !int = buffer(single)"
    assert play(source, [1, 2, 3]).values == [1, 2, 3]


def test_a_lossy_side_of_a_barrier_pairs_its_newest_values():
    source = """let main : !int -> !(int, int) = plumb(i, o) {
      i ; (filter(. > 0) ; buffer(newest: 2) ⊗ filter(. < 0)) ; barrier(arrival) ; o
    }"""
    assert play(source, [1, 2, 3, -1, -2]).values == [[2, -1], [3, -2]]


def test_a_latest_side_is_never_left_over():
    source = """let main : !int -> !json = plumb(i, o) {
      i ; (filter(. > 0) ⊗ filter(. = 0) ; buffer(latest: 7) ⊗ filter(. < 0) ; buffer(latest: 8))
        ; barrier ; o
    }"""
    assert play(source, [1, -1, -2, 2, 0, -3]).values == [[1, 7, 8], [2, 7, -2]]


def test_a_loop_that_fills_its_bounded_queue_is_stuck():
    source = """let main : !int -> !int = plumb(i, o) {
      i ; quick ; o
      quick ; copy ; merge ; buffer(single) ; quick
    }"""
    run = play(AGENTS + source, [1], {"quick": ECHO})
    assert isinstance(run.error, Stuck)
    assert "full buffer" in str(run.error)
