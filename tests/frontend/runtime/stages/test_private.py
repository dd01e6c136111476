"""`each`, `race`, `with` and `try`, alone and inside each other."""

from itertools import product

import pytest

from kernel.errors import BudgetSpent, Stuck
from tests.frontend.runtime.stages.playing import ECHO, after, fail, play

AGENTS = """
let a : !int -> !int = agent { ... }
let b : !int -> !int = agent { ... }
let c : !int -> !int = agent { ... }
"""
TWICE = "let twice : !int -> !int = plumb(i, o) { i ; copy ; merge ; o }\n"
POSITIVE = "let positive : !int -> !int = filter(. > 0)\n"
TOTAL = """
let total : !int -> !int = plumb(i, o) {
  let sum : !int -> !int = id
  (i ⊗ sum ; initial(0)) ; barrier ; map(.[0] + .[1]) ; sum ; o
}
"""
PAIRS = """
let pairs : !int -> !int = plumb(i, o) {
  i ; (filter(. > 0) ⊗ filter(. < 0)) ; barrier(arrival) ; map(.[0] * .[1]) ; o
}
"""


def trying(process, type="int"):
    return f"""
    let main : !{type} -> !json = plumb(input, output) {{
      input ; try({process}) ; (id ⊗ map({{input, reason}})) ; merge ; output
    }}"""


def test_each_gives_all_outputs_in_element_order():
    source = """
    let slow : !int -> !int = plumb(i, o) {
      i ; filter(. = 1) ; a ; twice ; o
      i ; filter(. > 1) ; o
    }
    let main : ![int] -> ![int] = each(slow)"""
    run = play(AGENTS + TWICE + source, [[1, 0, 2], [], [0]], {"a": [after(5)]})
    assert run.values == [[1, 1, 2], [], []]


@pytest.mark.parametrize(("jobs", "seconds"), [("", 2), (", jobs: 3", 3), (", jobs: 1", 9)])
def test_each_runs_so_many_jobs_at_once(jobs, seconds):
    source = AGENTS + f"let main : ![int] -> ![int] = each(a{jobs})"
    run = play(source, [[*range(9)]], {"a": [after(1)]})
    assert (run.values, run.seconds) == ([[*range(9)]], seconds)
    assert run.calls("a", "history") == [0] * 9


def test_an_element_can_have_a_script_of_its_own():
    source = AGENTS + "let main : ![int] -> ![int] = each(a, jobs: 1)"
    paths = play(source, [[1, 2], [3]], {"a": ECHO}).calls("a", "path")
    assert len(set(paths)) == 3
    assert play(source, [[1, 2], [3]], {"a": ECHO, paths[2]: [9]}).values == [[1, 2], [9]]


def test_a_failed_element_cancels_the_others_at_once():
    source = """
    let p : !int -> !number = plumb(i, o) { i ; map(1 / .) ; map(1) ; a ; o }
    let main : ![int] -> ![number] = each(p)"""
    run = play(AGENTS + source, [[1], [1, 0, 2], [1]], {"a": [after(10)]})
    assert (run.outputs, run.seconds) == ([[1]], 10)
    assert "<source>:6" in str(run.error)


def test_values_stuck_in_an_element_fail_the_run():
    run = play(PAIRS + "let main : ![int] -> ![int] = each(pairs)", [[2]])
    assert isinstance(run.error, Stuck)
    assert "<source>:3" in str(run.error)


def test_the_losers_of_a_race_are_cancelled_and_forget():
    script = {
        "a": [after(1, 10), after(9, 11), after(1, 12)],
        "b": [after(9, 20), after(1, 21), after(9, 22)],
        "c": [{"$repeat": after(9)}],
    }
    run = play(AGENTS + "let main : !int -> !int = race(a, b, c)", [1, 2, 3], script)
    assert (run.values, run.seconds) == ([10, 21, 12], 3)
    assert [run.calls(name, "history") for name in "abc"] == [[0, 1, 1], [0, 0, 1], [0, 0, 0]]


def test_a_loser_forgets_the_turns_that_it_had_finished():
    source = """
    let both : !int -> !int = plumb(i, o) { i ; a ; o   a ; b ; discard }
    let main : !int -> !int = race(both, c)"""
    script = {"a": ECHO, "b": [after(9), 0], "c": [after(1, 7), after(1, 8)]}
    run = play(AGENTS + source, [1, 2], script)
    assert run.values == [7, 2]
    assert run.calls("a", "history") == [0, 0]


def test_a_racer_needs_an_output_to_win():
    source = AGENTS + POSITIVE + "let main : !int -> !int = race(positive, a)"
    assert play(source, [-1, 1], {"a": [{"$repeat": after(1, 7)}]}).values == [7, 1]


def test_a_race_in_which_nobody_has_an_output_gives_none():
    source = AGENTS + POSITIVE + "let main : !int -> !int = race(positive, a)"
    assert play(source, [-1, 1], {"a": [{"$repeat": fail()}]}).values == [1]


def test_a_failed_racer_loses():
    script = {"a": [fail(), 5], "b": [after(1), after(1)]}
    run = play(AGENTS + "let main : !int -> !int = race(a, b)", [1, 2], script)
    assert (run.values, run.calls("a", "history")) == ([1, 5], [0, 0])


@pytest.mark.parametrize(("other", "reason"), [("refused", "refused"), ("timeout", "error")])
def test_a_race_fails_if_all_its_racers_do(other, reason):
    script = {"a": [fail("refused")], "b": [fail(other)]}
    error = play(AGENTS + "let main : !int -> !int = race(a, b)", [1], script).error
    assert error.reason == reason
    assert "<source>:2" in str(error)
    assert "<source>:3" in str(error)


def test_a_process_can_race_itself():
    run = play(AGENTS + "let main : !int -> !int = race(a, a)", [1], {"a": [after(1)]})
    assert (run.values, len(set(run.calls("a", "path")))) == ([1], 2)


def test_a_racer_that_loops_for_ever_is_cancelled():
    source = """
    let spin : !int -> !int = plumb(i, o) { i ; a ; a   a ; filter(. < 0) ; o }
    let main : !int -> !int = race(spin, b)"""
    script = {"a": [{"$repeat": after(1)}], "b": [after(3.5, 7)]}
    assert play(AGENTS + source, [1], script).values == [7]


WITH = """
let p : !{n: int} -> !int = plumb(i, o) { i.n ; %s ; o }
let main : !{n: int, tag: string} -> !json = plumb(i, o) { i ; with(%s: p) ; o }"""


def test_with_keeps_one_instance_and_may_replace_a_field():
    run = play(TOTAL + WITH % ("total", "tag"), [{"n": n, "tag": "x"} for n in (1, 2, 3)])
    assert run.values == [{"n": 1, "tag": 1}, {"n": 2, "tag": 3}, {"n": 3, "tag": 6}]


@pytest.mark.parametrize(("process", "count"), [("positive", 0), ("twice", 2)])
def test_with_needs_exactly_one_answer(process, count):
    run = play(POSITIVE + TWICE + WITH % (process, "m"), [{"n": 0, "tag": "x"}])
    assert run.outputs == []
    assert f"exactly one answer for the field m, but got {count}" in str(run.error)


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        *[([fail(reason)], reason) for reason in ("refused", "invalid", "timeout", "limit")],
        (["no int"] * 4, "invalid"),
        ([after(601)], "timeout"),
        ([{"$tools": [{"name": "t"}] * 26}], "limit"),
    ],
)
def test_try_reports_the_reason_and_goes_on(replies, reason):
    run = play(AGENTS + trying("a"), [1, 2], {"a": [*replies, 7]})
    assert run.values == [{"input": 1, "reason": reason}, 7]
    assert run.calls("a", "history")[-1] == 0


def test_try_drops_the_outputs_of_a_failed_value_and_forgets_it():
    source = "let p : !int -> !int = plumb(i, o) { i ; total ; o   total ; a ; discard }"
    run = play(AGENTS + TOTAL + source + trying("p"), [1, 10, 100], {"a": [0, fail(), 0]})
    assert run.values == [1, {"input": 10, "reason": "error"}, 101]


def test_try_catches_a_failed_expression():
    run = play("let p : !int -> !number = map(4 / .)" + trying("p"), [0, 2])
    assert run.values == [{"input": 0, "reason": "error"}, 2]


@pytest.mark.parametrize("stage", ["try(pairs) ; (id ⊗ discard)", "race(pairs)"])
def test_a_private_barrier_keeps_values_between_inputs_and_reports_those_left(stage):
    source = PAIRS + f"let main : !int -> !int = plumb(i, o) {{ i ; {stage} ; o }}"
    assert play(source, [2, 3, -1, -10]).values == [-2, -30]
    run = play(source, [2, 3, 4, -1])
    assert (run.outputs, type(run.error)) == ([-2], Stuck)
    assert "2 unpaired values" in str(run.error)


def test_a_private_latest_side_keeps_its_value_between_inputs():
    source = """
    let p : !int -> !(int, int) = plumb(i, o) {
      i ; (filter(. >= 0) ⊗ filter(. < 0) ; buffer(latest: 0)) ; barrier ; o
    }"""
    run = play(source + trying("p"), [1, 2, -5, -6, 3, 4])
    assert run.values == [[1, 0], [2, 0], [3, -6], [4, -6]]


def test_a_private_agent_stays_paused_between_inputs():
    source = """
    let p : !int -> !int = plumb(i, o) {
      i ; filter(. > 0) ; a ; o
      i ; filter(. <= 0) ; map({pause: . < 0}) ; a@ctrl_in
    }"""
    source = AGENTS + source + trying("p")
    assert play(source, [-1, 1, 2, 0, 3], {"a": ECHO}).values == [1, 2, 3]
    assert "paused, with 2 values" in str(play(source, [-1, 1, 2], {"a": ECHO}).error)


def test_a_private_instance_may_give_more_outputs_than_a_run_holds_back():
    source = """
    let down : !int -> !int = plumb(i, o) {
      let n : !int -> !int = id
      i ; n ; o   n ; filter(. > 1) ; map(. - 1) ; n
    }
    let main : ![int] -> ![int] = each(down)"""
    assert play(source, [[300]], seeds=1).values == [[*range(300, 0, -1)]]


WRAPPERS = {
    "each": "i ; map([.]) ; each({}) ; map(.[0]) ; o",
    "race": "i ; race({}) ; o",
    "with": "let q : !{{n: int}} -> !int = plumb(x, y) {{ x.n ; {} ; y }}"
    " i ; map({{n: .}}) ; with(m: q).m ; o",
    "try": "i ; try({}) ; (id ⊗ discard) ; o",
}


def nest(*words):
    """The agent `a` inside each of these stages in turn, as the process `p`."""
    names = ["a", *(f"p{depth}" for depth in range(1, len(words))), "p"]
    return AGENTS + "\n".join(
        f"let {outer} : !int -> !int = plumb(i, o) {{ {WRAPPERS[word].format(inner)} }}"
        for word, inner, outer in zip(words, names, names[1:], strict=False)
    )


each_nesting = pytest.mark.parametrize("words", [*product(WRAPPERS, repeat=2)], ids="-".join)


@each_nesting
def test_a_try_forgets_what_any_nesting_inside_it_had_learnt(words):
    source = nest(*words) + "\nlet top : !int -> !int = plumb(i, o) { i ; p ; b ; o }"
    run = play(source + trying("top"), [1, 2, 3], {"a": ECHO, "b": [1, fail(), 3]}, seeds=2)
    assert run.values == [1, {"input": 2, "reason": "error"}, 3]
    assert run.calls("a", "history") == ([0, 0, 0] if "each" in words else [0, 1, 1])


@each_nesting
def test_a_race_cancels_any_nesting_inside_it(words):
    source = nest(*words) + "\nlet main : !int -> !int = race(p, b)"
    script = {"a": [{"$repeat": after(5)}], "b": [after(1, 7), after(9)]}
    run = play(source, [1, 2], script, seeds=2)
    assert (run.values, run.seconds, run.calls("a", "history")) == ([7, 2], 6, [0, 0])


@each_nesting
def test_no_nesting_catches_the_budget(words):
    run = play(nest(*words) + trying("p"), [1, 2, 3], {"a": ECHO}, max_calls=1, seeds=2)
    assert (run.outputs, type(run.error)) == ([1], BudgetSpent)
