"""A batch stores the outputs of its finished inputs, so that they need no replay."""

import frontend
from tests.kernel.journal.commands import ECHO, asked, contents, run, sql

SOME = """let a : !int -> !int = agent { ... }
let main : !int -> !int = plumb(i, o) { i ; a ; (filter(. > 1) * filter(. > 2)) ; merge ; o }"""


def test_a_resume_replays_no_finished_input_and_writes_nothing(program):
    program(SOME)
    first = run({"a": [ECHO]}, "--each", inputs=range(140))
    sql("UPDATE commits SET paths = 'unreadable'")
    before = contents()
    assert run({}, "--each", inputs=range(140)) == first
    assert contents() == before


def test_a_resume_runs_the_failed_input_between_finished_ones_and_refuses_a_changed_one(program):
    program(SOME)
    run({"a": [ECHO], "input[2]/a": [{"$fail": "error"}]}, "--each")
    assert (run({"a": [ECHO]}, "--each").values, asked()) == ([2, 3, 3], [2])
    changed = run({}, "--each", inputs=[1, 2, 4])
    assert (changed.code, "input 3 has changed" in changed.err) == (2, True)


def test_an_input_with_no_stored_outputs_is_replayed_and_then_has_them(program):
    program(SOME)
    first = run({"a": [ECHO]}, "--each")
    stored = sql("SELECT run, count, outputs, notices FROM runs")
    sql("UPDATE runs SET count = NULL, outputs = NULL, notices = NULL WHERE run = 1")
    assert frontend.Journal("j").why(2)[0]["value"] == 3
    assert (run({}, "--each"), sql("SELECT run, count, outputs, notices FROM runs")) == (
        first,
        stored,
    )


def test_a_resume_repeats_what_finished_inputs_said_on_standard_error(program):
    program("""let main : !int -> !json = plumb(i, o) {
      i ; (id * filter(. > 1)) ; barrier(matched) ; o }""")
    first = run({}, "--each")
    assert "dropped" in first.err
    assert run({}, "--each") == first


def test_why_reads_only_the_input_that_gave_its_output(program):
    program(SOME)
    run({"a": [ECHO]}, "--each", inputs=[1, 2, 3, 4])
    sql("UPDATE commits SET paths = 'unreadable' WHERE run != 2")
    for number in 2, 3:
        assert [step["value"] for step in frontend.Journal("j").why(number)] == [3, "3", 3]
